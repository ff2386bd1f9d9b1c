"""rocke's own checkpoint format: safetensors, with one versioned metadata entry."""

import json
from pathlib import Path
from typing import NamedTuple

from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.stored import StoredTensor, checked_shape, corrupt, is_count, json_object
from rocke.dtypes import DType
from rocke.errors import InputError, RockeError
from rocke.formats.block import BlockFormat, tensor_format
from rocke.formats.tensor import ScaledTensor

METADATA_KEY = "rocke"
VERSION = 1


class Entry(NamedTuple):
    """One quantised tensor. `scales` and `tensor_scale` name the tensors that hold those."""

    format: BlockFormat | DType
    shape: tuple[int, ...]
    scales: str | None
    tensor_scale: str | None

    def read(self, name: str, stored: dict[str, StoredTensor]) -> ScaledTensor:
        scales, tensor_scale = (
            None if part is None else read_array(stored[part])
            for part in (self.scales, self.tensor_scale)
        )
        return ScaledTensor(
            read_array(stored[name]),
            scales,
            self.format,
            shape=self.shape,
            tensor_scale=tensor_scale,  # type: ignore[arg-type]
        )


def describe(entries: dict[str, Entry], rule: str) -> str:
    tensors = {name: e._asdict() | {"format": str(e.format)} for name, e in entries.items()}
    return json.dumps({"version": VERSION, "rule": rule, "tensors": tensors})


def parse(text: str, path: Path, stored: dict[str, StoredTensor]) -> dict[str, Entry]:
    table = json_object(text, path, "its rocke metadata")
    version, tensors = table.get("version"), table.get("tensors")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} is in version {version} of rocke's checkpoint format, "
            f"and this rocke reads up to version {VERSION}",
            fix="upgrade rocke",
        )
    if not is_count(version) or not version or not isinstance(tensors, dict):
        raise corrupt(path, "its rocke metadata lacks a version or a table of tensors")
    return {name: _entry(name, fields, path, stored) for name, fields in tensors.items()}


def _entry(name: str, fields: object, path: Path, stored: dict[str, StoredTensor]) -> Entry:
    # An unknown field might change what the bytes mean, so it is never ignored.
    if not isinstance(fields, dict) or set(fields) != set(Entry._fields):
        raise corrupt(path, f"the metadata of {name!r} must have just {', '.join(Entry._fields)}")
    for part in (name, fields["scales"], fields["tensor_scale"]):
        if part is not None and not (isinstance(part, str) and part in stored):
            raise corrupt(path, f"its metadata names the tensor {part!r}, which it does not hold")
    try:
        format = tensor_format(fields["format"])
    except RockeError as error:
        raise corrupt(path, f"tensor {name!r}: {error.fact}") from None
    shape = checked_shape(fields["shape"], path, name)
    return Entry(format, shape, fields["scales"], fields["tensor_scale"])
