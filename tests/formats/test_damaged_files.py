import json
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import pytest
from formats.witnesses import write_raw_safetensors, write_safetensors

from rocke.checkpoints.checkpoint import load_checkpoint
from rocke.errors import InputError, RockeError

SAMPLE = Path(__file__).with_name("version_1.safetensors")


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def gguf_bytes(version=3, value=b"\4\0\0\0abcd", key="k", shape=(32, 2), offset=0, copies=1):
    entry = text("w") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 39, offset)
    header = b"GGUF" + struct.pack("<IQQ", version, copies, 1) + text(key) + value + entry * copies
    return header + bytes(-len(header) % 32) + bytes(range(100, 134))


FILES = {"a.safetensors": SAMPLE.read_bytes, "a.gguf": gguf_bytes}


def read_all(path):
    return [getattr(t, "dequantize", lambda t=t: t)() for t in load_checkpoint(path).values()]


@pytest.mark.parametrize("name", FILES)
def test_every_truncation_is_named(tmp_path, name):
    content, path = FILES[name](), tmp_path / name
    for size in range(len(content)):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=f"is truncated: .* the file has {size} bytes"):
            load_checkpoint(path)


@pytest.mark.parametrize("name", FILES)
def test_random_damage_raises_only_rocke_errors(tmp_path, name):
    rng, path, outcomes = random.Random(0), tmp_path / name, set()
    for _ in range(1000):
        content = bytearray(FILES[name]())
        for _ in range(rng.choice([1, 1, 2])):
            byte = rng.choice([rng.randrange(256), rng.choice(b'0189-."\0\1\x09')])
            content[rng.randrange(len(content))] = byte
        path.write_bytes(content)
        try:
            read_all(path)
            outcomes.add("read")
        except RockeError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def entry(shape=(4,), offsets=(0, 4)):
    return {"dtype": "U8", "shape": shape, "data_offsets": offsets}


def ours(version=1, **changes):
    fields = {"format": "fp8", "shape": [4], "scales": None, "tensor_scale": None} | changes
    table = {"version": version, "tensors": {"a": fields}}
    return {"a": entry(), "__metadata__": {"rocke": json.dumps(table)}}


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"{oops", "not valid JSON"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
        (b'{"\\ud800": 1}', "not valid JSON"),
        (b"[]", "not a JSON object"),
        (b'{"a": 1, "a": 2}', "has 'a' twice"),
        ({"a": 1}, "lacks a valid dtype"),
        ({"a": entry(offsets=(4, 0))}, "lacks a valid dtype"),
        ({"a": entry(shape=(-4,))}, "impossible shape"),
        ({"a": entry(shape=(0, 2**62, 2**62), offsets=(0, 0))}, "impossible shape"),
        ({"a": entry(shape=(5,))}, "does not take the 4 bytes"),
        ({"a": entry(), "b": entry()}, "overlaps"),
        ({"a": entry((2,), (2, 4))}, "follows a gap"),
        ({"a": entry((2,), (0, 2))}, "2 bytes follow its last tensor"),
        ({"a": entry(), "__metadata__": {"rocke": 1}}, "not a table of strings"),
        (ours(version=3), r"(?s)a checkpoint of version 3, .* reads version 2.*upgrade"),
        (ours(version=2), "key 'zero_points' is missing"),
        (ours(version="1"), "version must be an integer"),
        (ours(scales="b"), "names the tensor 'b'"),
        (ours(format="mxfp3"), "unknown format 'mxfp3'"),
        (ours(axis=0), "corrupt.*unknown key 'axis'"),
        (ours(shape=[5]), r"stored as \(5,\)"),
    ],
)
def test_corrupt_safetensors(tmp_path, header, message):
    with pytest.raises(InputError, match=message):
        read_all(write_raw_safetensors(tmp_path / "a.safetensors", header, bytes(4)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"GGML" + bytes(60), "does not start with"),
        (gguf_bytes(version=4), "GGUF version 4"),
        (gguf_bytes(version=3 << 24), "big-endian"),
        (gguf_bytes(value=struct.pack("<I", 77)), "unknown type 77"),
        (gguf_bytes(value=struct.pack("<IIQ", 9, 8, 2**60)), "header would be over"),
        (gguf_bytes(value=b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 2000), "nests"),
        (gguf_bytes(key="general.alignment", value=struct.pack("<II", 4, 0)), "power of two"),
        (gguf_bytes(shape=(33,)), "not whole blocks"),
        (gguf_bytes(shape=(32,) * 17), "17 axes"),
        (gguf_bytes(shape=(32,), offset=3), "misaligned"),
        (gguf_bytes(copies=2), "two tensors named 'w'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_gguf(tmp_path, content, message):
    (tmp_path / "a.gguf").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "a.gguf")


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "model.bin").write_bytes(pickle.dumps(MakesAFile(), protocol=2))
    with pytest.raises(InputError, match="pickled checkpoints are never loaded"):
        load_checkpoint(tmp_path / "model.bin")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({}, "none.safetensors", "No such file"),
        ({}, ".", "no safetensors files"),
        ({"a": b"version 1\noid sha256:0\n"}, "a", "Git LFS pointer"),
        ({"a": b"PK\3\4" + bytes(range(9, 40))}, "a", "zip archive"),
        ({"a.json": b'{"weight_map": {"w": "../b"}}'}, "a.json", "not the name of a file"),
        ({"a.json": b'{"weight_map": {"w": "gone"}}'}, "a.json", "gone is missing"),
        ({"a.json": b'{"hidden": 1}'}, "a.json", "no weight_map"),
    ],
)
def test_other_files(tmp_path, files, name, message):
    for file, content in files.items():
        (tmp_path / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / name)


def test_two_files_with_one_name_and_a_file_that_changes(tmp_path):
    path = write_safetensors(tmp_path / "a.safetensors", {"w": np.float32([1])})
    checkpoint = load_checkpoint(tmp_path)
    write_safetensors(path, {"w": np.float32([1, 2, 3])})
    with pytest.raises(InputError, match="has changed"):
        checkpoint["w"]
    write_safetensors(tmp_path / "b.safetensors", {"w": np.float32([1])})
    with pytest.raises(InputError, match=r"both .* hold 'w'"):
        load_checkpoint(tmp_path)
