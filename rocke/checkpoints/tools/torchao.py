"""torchao, which describes each tensor in the metadata of its safetensors files."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rocke.checkpoints.description import Description, read_codes, read_factors, table
from rocke.checkpoints.packing import packed, read_typed
from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import WHOLE, Arrays, Scheme, integer_scheme, unsupported
from rocke.checkpoints.stored import StoredTensor
from rocke.checkpoints.weights import Role, Weight
from rocke.dtypes import DType, find_dtype
from rocke.errors import InputError
from rocke.formats.block import ELEMENT_DTYPES
from rocke.formats.codec import Array, pack
from rocke.integers import align_up, ceil_div
from rocke.validation import Table, brief, positive_integer

_SWIZZLED = "swizzled"


def entries_in(metadata: Mapping[str, str]) -> dict[str, Any]:
    """The entries of the tensors that are not plain, by name."""
    entries = {}
    for name, text in metadata.items() if "tensor_names" in metadata else ():
        with suppress(ValueError, RecursionError):
            entry = json.loads(text)
            if isinstance(entry, dict) and isinstance(entry.get("_tensor_data_names"), list):
                entries[name] = entry
    return entries


class TorchAo(Description):
    tool = "torchao"

    def named_weights(self, stored: Mapping[str, StoredTensor]) -> list[Weight]:
        weights = []
        for name in self.config.table:
            found = {part: stored[at] for part, at in self._places(name).items() if at in stored}
            if "qdata" in found and name not in stored:
                weights.append(Weight(name, found.pop("qdata"), found, stored))
        return weights

    def _places(self, name: str) -> dict[str, str]:
        """The stored name of each tensor of an entry, but for those of the layer's inputs."""
        layer, _, attribute = name.rpartition(".")
        parts = map(str, self.config.table[name]["_tensor_data_names"])
        return {
            part: f"{layer}._{attribute}_{part}"
            for part in parts
            if not part.startswith("act_") or (part == "act_pre_scale" and attribute != "weight")
        }

    def schemes(self, weight: Weight) -> list[Scheme]:
        if weight.name not in self.config:
            return []
        entry = table(self.config, weight.name)
        # `check_no_terms` has judged a pre-scale that is there.
        needed = list(self._places(weight.name).values())
        if "act_pre_scale" in entry.get("_tensor_data_names", list):
            needed.append(weight.in_layer("_weight_act_pre_scale"))
        if absent := [name for name in needed if name not in weight.stored]:
            raise InputError(
                f"it needs {absent[0]}, which is not in this checkpoint",
                fix="check that no shard is left out",
            )
        settings = table(entry, "_data")
        match kind := entry.get("_type", str):
            case "Float8Tensor":
                return [Scheme(DType.FP8, _block(settings, weight.data))]
            case "Int8Tensor":
                return [Scheme(DType.I8, _block(settings, weight.data))]
            case "IntxUnpackedToInt8Tensor":
                name = _dtype_name(settings, "target_dtype")
                bits = {f"int{bits}": bits for bits in range(1, 9)}.get(name, 8)
                return [integer_scheme(bits, _block(settings, weight.data), signed=True)]
            case "MXTensor":
                name = _dtype_name(settings, "elem_dtype")
                element = find_dtype(name)
                if element is None or element not in ELEMENT_DTYPES or element.bits > 8:
                    raise unsupported(f"an MXTensor of {name}")
                return [_microscaled(element, DType.E8M0, settings)]
            case "NVFP4Tensor":
                scheme = _microscaled(DType.FP4, DType.FP8, settings)
                return [replace(scheme, has_tensor_scale="per_tensor_scale" in weight.parts)]
        raise unsupported(f"torchao's {kind}, with its own packing or with float zero points")

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        parts = weight.by_role(Role.SCALES, optional=[Role.ZERO_POINTS, Role.SCALES_2])
        element, shape = scheme.element, weight.data.shape
        if not shape:
            raise InputError("its data has no axes")
        columns = shape[-1]
        if element.is_integer:
            data = packed(read_typed(weight.data, "I8"), element)
        elif element.bits == 6:
            data = pack(read_typed(weight.data, "U8"), 6)
        else:
            data = read_codes(weight.data, element)
            columns = data.shape[-1] * 8 // element.bits
        scales = read_array(parts[Role.SCALES])
        if scheme.packing == _SWIZZLED:
            scales = _unswizzled(scales, (*shape[:-1], ceil_div(columns, scheme.block[1])))
        zero_points = read_array(parts[Role.ZERO_POINTS]) if Role.ZERO_POINTS in parts else None
        factors = read_factors(parts[Role.SCALES_2]) if Role.SCALES_2 in parts else None
        return Arrays(data, scales, zero_points, factors, columns)


def _dtype_name(settings: Table, key: str) -> str:
    """torch's types are tables, and those that torch lacks are strings."""
    value = settings.table.get(key)
    return str(value.get("_data") if isinstance(value, dict) else value)


def _microscaled(element: DType, scale: DType, settings: Table) -> Scheme:
    packing = _SWIZZLED if settings.optional("is_swizzled_scales", bool) else ""
    return Scheme(element, (1, settings.positive("block_size")), scale, packing=packing)


def _block(settings: Table, data: StoredTensor) -> tuple[int, int]:
    sizes = [positive_integer(size, "block_size") for size in settings.get("block_size", list)]
    if len(sizes) != len(data.shape) or not sizes:
        raise InputError(f"a block_size of {brief(sizes)} does not suit {data}")
    if set(sizes[:-2]) - {1} and tuple(sizes) != data.shape:
        raise unsupported(f"blocks of {sizes}, which span matrices")
    extents = [WHOLE if size == n else size for size, n in zip(sizes, data.shape, strict=True)]
    rows, columns = [WHOLE, *extents][-2:]
    return rows, columns


def _unswizzled(scales: Array, grid: tuple[int, ...]) -> Array:
    """Undo cuBLAS's order: tiles of 128 rows by 4 scales, each as [row % 32, row // 32, scale]."""
    rows, columns = math.prod(grid[:-1]), grid[-1]
    height, width = align_up(rows, 128), align_up(columns, 4)
    if scales.size != height * width:
        raise InputError(
            f"swizzled scales of {list(grid)} take {height * width}, not {scales.size}"
        )
    tiles = scales.reshape(height // 128, width // 4, 32, 4, 4)
    return tiles.transpose(0, 3, 2, 1, 4).reshape(height, width)[:rows, :columns].reshape(grid)
