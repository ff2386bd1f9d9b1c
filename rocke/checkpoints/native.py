"""rocke's own checkpoint format: safetensors, with one versioned metadata entry."""

import json
from pathlib import Path
from typing import NamedTuple

from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.stored import FETCH_AGAIN, StoredTensor, checked_shape, json_object
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.block import BlockFormat, tensor_format
from rocke.formats.tensor import ScaledTensor
from rocke.validation import Table, check_version, located

METADATA_KEY = "rocke"
VERSION = 2
"""It adds zero points. A file that has none is written as version 1, for earlier releases."""


class QuantizedEntry(NamedTuple):
    """One quantised tensor. The last three fields name the tensors that hold its parts."""

    format: BlockFormat | DType
    shape: tuple[int, ...]
    scales: str | None
    tensor_scale: str | None
    zero_points: str | None

    @property
    def parts(self) -> tuple[str | None, ...]:
        return self.scales, self.tensor_scale, self.zero_points

    def read(self, name: str, stored: dict[str, StoredTensor]) -> ScaledTensor:
        scales, tensor_scale, zero_points = (
            None if part is None else read_array(stored[part]) for part in self.parts
        )
        return ScaledTensor(
            read_array(stored[name]),
            scales,
            self.format,
            shape=self.shape,
            tensor_scale=tensor_scale,  # type: ignore[arg-type]
            zero_points=zero_points,
        )


def _keys(version: int) -> list[str]:
    return [key for key in QuantizedEntry._fields if version > 1 or key != "zero_points"]


def describe(entries: dict[str, QuantizedEntry], rule: str) -> str:
    """The text of the metadata entry."""
    version = VERSION if any(entry.zero_points for entry in entries.values()) else 1
    tensors = {
        name: {key: getattr(entry, key) for key in _keys(version)} | {"format": str(entry.format)}
        for name, entry in entries.items()
    }
    return json.dumps({"version": version, "rule": rule, "tensors": tensors})


def parse(text: str, path: Path, stored: dict[str, StoredTensor]) -> dict[str, QuantizedEntry]:
    """Read the metadata entry of the file at `path`, which holds the tensors `stored`."""
    document = json_object(text, path, "its rocke metadata")
    with located(f"{path}: its rocke metadata"):
        version = 1 if document.get("version") == 1 else VERSION
        check_version(document, "version", version, "a checkpoint")
    with located(f"{path} is corrupt: its rocke metadata", fix=FETCH_AGAIN):
        tensors = Table(document).get("tensors", dict)
    return {name: _entry(name, fields, version, path, stored) for name, fields in tensors.items()}


def _entry(
    name: str, fields: object, version: int, path: Path, stored: dict[str, StoredTensor]
) -> QuantizedEntry:
    with located(f"{path} is corrupt: the metadata of {name!r}", fix=FETCH_AGAIN):
        # An unknown field might change what the bytes mean, so it is never ignored.
        table = Table(fields, _keys(version))
        table.require(*_keys(version))
        format = tensor_format(table.get("format", str))
        sizes = table.get("shape", list)
        parts = [table.optional(key, str) for key in ("scales", "tensor_scale", "zero_points")]
        for part in (name, *parts):
            if part is not None and part not in stored:
                raise InputError(f"it names the tensor {part!r}, which the file does not hold")
    return QuantizedEntry(format, checked_shape(sizes, path, name), *parts)
