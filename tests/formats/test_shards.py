"""A checkpoint in several files loads whole, or not at all."""

import json

import gguf
import numpy as np
import pytest
from formats.witnesses import write_safetensors

from rocke.checkpoints.checkpoint import load_checkpoint
from rocke.errors import InputError


def write(folder, shards, index=None):
    for file, values in shards.items():
        tensors = {name: np.float32([value]) for name, value in values.items()}
        write_safetensors(folder / f"{file}.safetensors", tensors)
    if index:
        weight_map = {name: f"{file}.safetensors" for name, file in index.items()}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


def values(path):
    return {name: array.item() for name, array in load_checkpoint(path).items()}


def test_the_index_decides_which_copy_counts(tmp_path):
    shards = {"s1": {"a": 1, "b": 9}, "s2": {"a": 9, "b": 2, "unlisted": 3}}
    assert values(write(tmp_path, shards, {"a": "s1", "b": "s2"})) == {
        "a": 1,
        "b": 2,
        "unlisted": 3,
    }


@pytest.mark.parametrize(
    ("shards", "index", "message"),
    [
        ({"m-01-of-02": {"a": 1}}, None, r"m-02-of-02\.safetensors is missing"),
        ({"m-02-of-02": {"a": 1}}, None, r"m-01-of-02\.safetensors is missing"),
        ({"m-00-of-02": {"a": 1}}, None, r"m-01-of-02\.safetensors is missing"),
        ({"s1": {"a": 1}}, {"a": "s1", "b": "s2"}, r"s2\.safetensors is missing"),
        ({"s1": {"a": 1, "b": 9}, "s2": {"c": 3}}, {"a": "s1", "b": "s2"}, "places 'b' in s2"),
    ],
)
def test_a_part_is_not_taken_for_the_whole(tmp_path, shards, index, message):
    with pytest.raises(InputError, match=message):
        load_checkpoint(write(tmp_path, shards, index))
    file, held = next(iter(shards.items()))
    assert values(tmp_path / f"{file}.safetensors") == held


@pytest.mark.parametrize("numbers", [(0, 1), (0, 1, 2), (1, 2)])
def test_shards_may_count_from_zero(tmp_path, numbers):
    write(tmp_path, {f"m-0000{n}-of-000002": {str(n): n} for n in numbers})
    assert values(tmp_path) == {str(n): n for n in numbers}


@pytest.fixture
def parts(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=1)
    for value, name in enumerate("abc"):
        writer.add_tensor(name, np.float32([value]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(tmp_path.iterdir())


def test_a_split_gguf_loads_whole_from_any_part(parts):
    assert [values(part) for part in parts] == [{"a": 0, "b": 1, "c": 2}] * 3


def test_a_split_gguf_needs_all_of_its_own_parts(parts):
    parts[2].write_bytes(parts[1].read_bytes())
    with pytest.raises(InputError, match="it is not part 3"):
        load_checkpoint(parts[0])
    parts[2].unlink()
    with pytest.raises(InputError, match=r"00003-of-00003\.gguf is missing"):
        load_checkpoint(parts[0])
    with pytest.raises(InputError, match="one of 3 parts, and its name"):
        load_checkpoint(parts[0].rename(parts[0].with_name("m.gguf")))
