import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors
from formats.witnesses import spread, write_safetensors
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from system_tools import ROOT

from rocke.checkpoints import convert
from rocke.checkpoints.checkpoint import load_checkpoint
from rocke.cli.main import main
from rocke.formats import FORMAT_NAMES, quantize

TENSORS = {
    "up.weight": spread((37, 75)).astype(bfloat16),
    "experts": spread((3, 5, 64), seed=1).astype(np.float16),
    "norm.weight": spread((75,)),
    "positions": np.arange(6).reshape(2, 3),
    "empty": np.zeros((0, 32), np.float32),
}


@pytest.fixture
def run(tmp_path):
    def quantize_command(*options, tensors=TENSORS, out="out put.safetensors"):
        save_file(tensors, tmp_path / "in.safetensors", {"format": "pt"})
        return main(["quantize", str(tmp_path / "in.safetensors"), str(tmp_path / out), *options])

    return quantize_command


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out put.safetensors"


@pytest.mark.parametrize(
    "format", [*FORMAT_NAMES, "fp8", "i4_bf16_4x16", "bf16_e5m3_32", "u4_fp16_16_zp"]
)
def test_streaming_gives_the_bytes_of_quantize(run, out, format, monkeypatch):
    monkeypatch.setattr(convert, "_PIECE_ELEMS", 300)
    monkeypatch.setattr(convert, "_COPY_BYTES", 7)
    assert run("--format", format) == 0
    checkpoint = load_checkpoint(out)
    assert set(checkpoint) == set(TENSORS)
    for name in ("up.weight", "experts"):
        found, wanted = checkpoint[name], quantize(TENSORS[name], format)
        assert_array_equal(found.data, wanted.data, strict=True)
        assert_array_equal(found.dequantize("fp64"), wanted.dequantize("fp64"), strict=True)
    for name in ("norm.weight", "positions", "empty"):
        assert_array_equal(checkpoint[name], TENSORS[name], strict=True)


def test_a_block_may_be_each_matrixs_row(run, out):
    assert run("--format", "i8_bf16_row") == 0
    checkpoint = load_checkpoint(out)
    assert [checkpoint[name].format for name in ("up.weight", "experts")] == [
        "i8_bf16_75",
        "i8_bf16_64",
    ]


def test_the_safetensors_package_reads_the_output(run, out):
    assert run("--format", "mxfp4", "--rule", "rceil", "--skip", "exp*") == 0
    wanted = quantize(TENSORS["up.weight"], "mxfp4", rule="rceil")
    with safetensors.safe_open(out, "numpy") as file:
        assert_array_equal(file.get_tensor("up.weight"), wanted.data)
        assert_array_equal(file.get_tensor("experts"), TENSORS["experts"])
        assert file.metadata()["format"] == "pt"
        described = json.loads(file.metadata()["rocke"])
    # Earlier releases read version 1, and refuse a key that they do not know.
    assert (described["version"], described["rule"]) == (1, "rceil")
    assert set(described["tensors"]["up.weight"]) == {"format", "shape", "scales", "tensor_scale"}
    for tensor in convert.read_shards(out).tensors.values():
        assert tensor.offset % {"I64": 8, "F32": 4, "F16": 2}.get(tensor.type, 1) == 0


def test_the_error_of_each_tensor_is_printed(run, capsys):
    tensors = {"a\x1b[2J": np.float32([[4, 3], [5, 0]]), "b": np.float32([[np.nan, 1], [1, 2]])}
    assert run("--format", "mxfp4", tensors=tensors) == 0
    printed = capsys.readouterr()
    assert [line.split() for line in printed.out.splitlines()[1:3]] == [
        ["'a\\x1b[2J'", "2x2", f"{1 / 50**0.5:.3e}", "1.000e+00"],
        ["b", "2x2", "0.000e+00", "0.000e+00"],
    ]
    assert (
        printed.err.strip() == "rocke: warning: b holds NaN or infinity, so 2 of its values are NaN"
    )


def test_progress_shows_on_a_terminal(run, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert run("--format", "mxfp4") == 0
    assert "100%" in capsys.readouterr().err


def test_an_interrupt_leaves_the_old_file_and_no_other(run, out, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    out.write_text("old")
    monkeypatch.setattr(convert, "quantize", interrupt)
    assert run("--format", "mxfp4") == 130
    assert out.read_text() == "old"
    assert {path.name for path in out.parent.iterdir()} == {"in.safetensors", out.name}


def test_the_file_is_written_although_nobody_reads_the_report(tmp_path, out):
    source = write_safetensors(tmp_path / "in.safetensors", TENSORS)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "rocke", "quantize", source, out, "--format", "mxfp4"]
    with open(writer, "wb") as closed_pipe:
        subprocess.run(command, stdout=closed_pipe, cwd=ROOT, check=True)
    assert set(load_checkpoint(out)) == set(TENSORS)


def test_memory_does_not_grow_with_the_tensor(tmp_path, out, monkeypatch):
    monkeypatch.setattr(convert, "_PIECE_ELEMS", 2**14)
    weight = np.ones((2048, 1024), np.float32)
    source = write_safetensors(tmp_path / "in.safetensors", {"w": weight})
    tracemalloc.start()
    convert.Conversion(source, "nvfp4", "floor").write(out, lambda _: None, lambda _: None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 4


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (["--format", "mxfp44"], {}, "did you mean mxfp4"),
        (["--skip", "up.wieght"], {}, "did you mean up.weight"),
        (["--skip", "*"], {}, "nothing to quantise"),
        ([], {"out": "in.safetensors"}, "is the input"),
        ([], {"out": "in.safetensors/x"}, "cannot write"),
        ([], {"tensors": TENSORS | {"experts_scale": spread((3,))}}, "would replace"),
        ([], {"tensors": {"w": np.uint8([[1]]), "w_scale": spread((1, 1))}}, "quantised already"),
        ([], {"tensors": TENSORS | {"m.qweight": np.int32([[1]])}}, "quantised already"),
        (["--convention", "gguf"], {}, "unknown convention 'gguf'"),
    ],
)
def test_refusals(run, out, capsys, options, settings, message):
    assert run("--format", "mxfp4", *options, **settings) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in out.parent.iterdir()] == ["in.safetensors"]


def test_a_stored_file_of_version_1_keeps_its_meaning():
    """The sample is never written again: files that users have must stay readable."""
    checkpoint = load_checkpoint(Path(__file__).with_name("version_1.safetensors"))
    assert list(checkpoint) == ["bias", "weight"]
    assert checkpoint["bias"].tolist() == [1.5, -2]
    weight = checkpoint["weight"]
    assert (weight.format.name, weight.tensor_scale) == ("nvfp4", 0.5)
    rows = [[1344, -672, 112, *[0] * 13, 3], [6, -1.5, 0.5, *[0] * 13, -48]]
    assert weight.dequantize().tolist() == rows
