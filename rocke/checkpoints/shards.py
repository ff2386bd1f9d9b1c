"""Finds the files of a safetensors checkpoint, and which of them holds each tensor."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rocke.checkpoints import native, safetensors_file
from rocke.checkpoints.stored import FETCH_AGAIN, StoredTensor, corrupt, is_folder, read_json
from rocke.errors import InputError

_INDEX = "*.safetensors.index.json"
_NUMBERED = re.compile(r"(?P<stem>.*-)(?P<number>\d{1,6})(?P<end>-of-(?P<count>\d{1,6})\.\w+)")


class Shards(NamedTuple):
    """The headers of a safetensors checkpoint, merged."""

    folder: Path
    tensors: dict[str, StoredTensor]
    metadata: dict[str, str]
    entries: dict[str, native.QuantizedEntry]
    elsewhere: dict[str, str]
    """If one shard was opened alone: the tensors of the others, each with its file's name."""


def read_shards(path: Path) -> Shards:
    """`path` is a folder, an index or one file."""
    if not is_folder(path):
        if path.suffix == ".json":
            return _read_indexed(path)
        alone = _merge(path.parent, [path], {})
        others = _tensors_beside(path).items()
        return alone._replace(elsewhere={n: file for n, file in others if n not in alone.tensors})
    indexes = _visible_files(path, _INDEX)
    if len(indexes) > 1:
        names = ", ".join(index.name for index in indexes)
        raise InputError(f"{path} has several checkpoints", fix=f"name one of {names}")
    if indexes:
        return _read_indexed(indexes[0])
    files = _visible_files(path, "*.safetensors")
    if not files:
        raise InputError(
            f"{path} has no safetensors files",
            fix="name the checkpoint's file, or the folder that holds it",
        )
    _check_numbers(files)
    return _merge(path, files, {})


def numbered_series(path: Path) -> list[Path]:
    """All the files that a name such as `x-00002-of-00003.gguf` implies; none for another name."""
    found = _NUMBERED.fullmatch(path.name)
    if not found:
        return []

    def numbered(number: int) -> Path:
        return path.with_name(f"{found['stem']}{number:0{len(found['number'])}}{found['end']}")

    # Some writers count from 0.
    first = 0 if os.path.exists(numbered(0)) else 1
    return [numbered(first + step) for step in range(int(found["count"]))]


def missing_shard(path: Path, reason: str) -> InputError:
    return InputError(
        f"the shard {path} is missing, and {reason}", fix="download the rest of the checkpoint"
    )


def _visible_files(folder: Path, pattern: str) -> list[Path]:
    """What matches, less hidden litter such as macOS's `._` files and editors' locks."""
    found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("._"))
    return [path for path in found if not path.name.startswith(".")] or found


def _check_numbers(files: list[Path]) -> None:
    present, checked = set(files), set()
    for file in files:
        if file not in checked:
            series = numbered_series(file)
            if absent := [shard for shard in series if shard not in present]:
                raise missing_shard(absent[0], f"{file.name} is one of {len(series)}")
            checked.update(series)


def _weight_map(index: Path) -> dict[str, str]:
    shard_of = read_json(index).get("weight_map")
    if not isinstance(shard_of, dict):
        raise InputError(f"{index} has no weight_map", fix="name a *.safetensors.index.json file")
    for name in shard_of.values():
        if not isinstance(name, str) or not name.isprintable() or Path(name).name != name:
            raise corrupt(index, f"the shard {name!r} is not the name of a file in its folder")
    return shard_of


def _read_indexed(index: Path) -> Shards:
    shard_of = _weight_map(index)
    files = [index.parent / name for name in sorted(set(shard_of.values()))]
    if absent := [file for file in files if not os.path.exists(file)]:
        raise missing_shard(absent[0], f"{index.name} names it")
    shards = _merge(index.parent, files, shard_of)
    if name := min(shard_of.keys() - shards.tensors.keys(), default=None):
        raise InputError(
            f"{index} places {name!r} in {shard_of[name]}, which does not hold it",
            fix=f"the index and the shards are of different saves; {FETCH_AGAIN}",
        )
    return shards


def _merge(folder: Path, files: list[Path], shard_of: dict[str, str]) -> Shards:
    """A tensor counts only in the file that `shard_of` gives it, if it gives one."""
    merged = Shards(folder, tensors={}, metadata={}, entries={}, elsewhere={})
    for file in files:
        held, metadata = safetensors_file.read_header(file)
        tensors = {n: t for n, t in held.items() if shard_of.get(n, file.name) == file.name}
        if twice := min(tensors.keys() & merged.tensors.keys(), default=None):
            raise InputError(
                f"both {merged.tensors[twice].file.path} and {file} hold {twice!r}",
                fix="add it to the index" if shard_of else "name one file, or remove the other",
            )
        merged.tensors.update(tensors)
        # torchao describes a weight under its name, and a stale copy has a stale description.
        stale = {name.rpartition(".")[0] for name in held.keys() - tensors.keys()} - {""}
        for key, text in metadata.items():
            if key not in merged.metadata or key.rpartition(".")[0] not in stale:
                merged.metadata[key] = text
        if native.METADATA_KEY in metadata:
            entries = native.parse(metadata[native.METADATA_KEY], file, held)
            merged.entries.update({n: entry for n, entry in entries.items() if n in tensors})
    return merged


def _tensors_beside(shard: Path) -> dict[str, str]:
    """The file of each tensor of the checkpoint that `shard` is part of, as far as is known."""
    for index in _visible_files(shard.parent, _INDEX):
        with suppress(InputError):
            if shard.name in (shard_of := _weight_map(index)).values():
                return shard_of
    found = {}
    for file in numbered_series(shard):
        with suppress(InputError):  # The others may still be downloading.
            found.update(dict.fromkeys(safetensors_file.read_header(file)[0], file.name))
    return found
