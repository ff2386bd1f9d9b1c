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
VERSION = 1


class QuantizedEntry(NamedTuple):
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


def describe(entries: dict[str, QuantizedEntry], rule: str) -> str:
    """The text of the metadata entry."""
    tensors = {
        name: entry._asdict() | {"format": str(entry.format)} for name, entry in entries.items()
    }
    return json.dumps({"version": VERSION, "rule": rule, "tensors": tensors})


def parse(text: str, path: Path, stored: dict[str, StoredTensor]) -> dict[str, QuantizedEntry]:
    """Read the metadata entry of the file at `path`, which holds the tensors `stored`."""
    document = json_object(text, path, "its rocke metadata")
    with located(f"{path}: its rocke metadata"):
        check_version(document, "version", VERSION, "a checkpoint")
    with located(f"{path} is corrupt: its rocke metadata", fix=FETCH_AGAIN):
        tensors = Table(document).get("tensors", dict)
    return {name: _entry(name, fields, path, stored) for name, fields in tensors.items()}


def _entry(
    name: str, fields: object, path: Path, stored: dict[str, StoredTensor]
) -> QuantizedEntry:
    with located(f"{path} is corrupt: the metadata of {name!r}", fix=FETCH_AGAIN):
        # An unknown field might change what the bytes mean, so it is never ignored.
        table = Table(fields, QuantizedEntry._fields)
        table.require(*QuantizedEntry._fields)
        format = tensor_format(table.get("format", str))
        sizes = table.get("shape", list)
        scales = table.optional("scales", str)
        tensor_scale = table.optional("tensor_scale", str)
        for part in (name, scales, tensor_scale):
            if part is not None and part not in stored:
                raise InputError(f"it names the tensor {part!r}, which the file does not hold")
    return QuantizedEntry(format, checked_shape(sizes, path, name), scales, tensor_scale)
