"""Spells a call's arguments in those that a torch operator takes, which include no objects.

`torch.compile` traces `fits` and `flatten`, so they keep to plain Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache
from typing import Any

import numpy as np
import torch

from rocke.catalog import ArchTarget
from rocke.dtypes import DType, normalize_dtype
from rocke.errors import RockeError
from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.arrays import to_torch
from rocke.formats.block import ZERO_POINT_SUFFIX, tensor_format
from rocke.formats.scale_layouts import scale_layout_of
from rocke.formats.tensor import assembled
from rocke.runtime.arrays import torch_dtype
from rocke.runtime.launch_cache import LaunchCache
from rocke.runtime.signatures import signature

_PLAIN = ""
_ZERO_POINT = "zero_point"
_checked = LaunchCache[bool]()


def constant_when_traced(function: Any) -> Any:
    """Have dynamo call a function of constants, instead of tracing it.

    This is `torch.compiler.assume_constant_result`, without the slow import of dynamo.
    """
    function._dynamo_marked_constant = True
    return function


def fixed(number: Any) -> Any:
    """A number as a constant of the graph, even if the compiler had made it symbolic."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar  # which is slow to import

    return None if number is None else guard_scalar(number)


class Kind:
    """A parameter that an operator takes as it is. None stands for the library's default."""

    width = 1
    """How many of the operator's arguments it takes."""

    def __init__(self, schema_type: str, *classes: type) -> None:
        self._schema_type = schema_type
        self._classes = classes

    def schema(self, name: str) -> str:
        return f"{self._schema_type}? {name}=None"

    def fits(self, value: Any) -> bool:
        """Whether the operator can take it. Any other value goes to the library, unseen."""
        if isinstance(value, bool):
            return bool in self._classes
        return value is None or isinstance(value, self._classes)

    def flatten(self, value: Any) -> list[Any]:
        return [value.value if isinstance(value, Enum) else value]

    def restore(self, flat: Sequence[Any]) -> Any:
        return flat[0]


class _Tensor(Kind):
    def flatten(self, value: Any) -> list[Any]:
        return [as_tensor(value)]


class _Float(Kind):
    def flatten(self, value: Any) -> list[Any]:
        return [fixed(value)]  # An operator's float is never symbolic.


class _Written(Kind):
    def schema(self, name: str) -> str:
        return f"Tensor(a!) {name}"


class _Offsets(_Tensor):
    def fits(self, value: Any) -> bool:
        if isinstance(value, (list, tuple)):
            return all(isinstance(n, int) and 0 <= n < 2**31 for n in value)
        return super().fits(value)


class _Target(Kind):
    def fits(self, value: Any) -> bool:
        if isinstance(value, ArchTarget):
            return not value.extra_catalogs
        return super().fits(value)

    def flatten(self, value: Any) -> list[Any]:
        return [value.target_id if isinstance(value, ArchTarget) else value]


class _Format(Kind):
    def flatten(self, value: Any) -> list[Any]:
        return [format_name(value)]


class _Split(Kind):
    def fits(self, value: Any) -> bool:
        return super().fits(value) and (not isinstance(value, str) or value == "stream")

    def flatten(self, value: Any) -> list[Any]:
        return [None if value is None else f"{value if isinstance(value, str) else fixed(value)}"]

    def restore(self, flat: Sequence[Any]) -> Any:
        return flat[0] if flat[0] in (None, "stream") else int(flat[0])


class _DType(Kind):
    def fits(self, value: Any) -> bool:
        return value is None or self.flatten(value)[0] is not None

    def flatten(self, value: Any) -> list[Any]:
        if value is None or isinstance(value, torch.dtype):
            return [value]
        value = value.value if isinstance(value, DType) else value
        name = _torch_name(value) if isinstance(value, (str, type)) else None
        return [None if name is None else getattr(torch, name)]


@constant_when_traced
def _torch_name(dtype: object) -> str | None:
    try:
        return str(torch_dtype(normalize_dtype(dtype))).removeprefix("torch.")
    except RockeError:
        return None


class _Operand(Kind):
    """A tensor or a ScaledTensor, as its data, scales, zero points, type, sizes and tensor scale.

    The type names the element, the scale, the layout and any zero point; it is empty for a plain
    tensor. The sizes are block_k, block_rows, the axis and then the shape, which a compiler may
    make symbolic.
    """

    width = 6

    def schema(self, name: str) -> str:
        return (
            f"Tensor {name}, Tensor? {name}_scales, Tensor? {name}_zero_points,"
            f" str {name}_type, SymInt[] {name}_sizes, float? {name}_scale"
        )

    def fits(self, value: Any) -> bool:
        return isinstance(data_of(value), self._classes)

    def flatten(self, value: Any) -> list[Any]:
        if not isinstance(value, ScaledTensor):
            return [as_tensor(value), None, None, _PLAIN, [], None]
        format = value.format
        layout = value.scale_layout.value
        if isinstance(format, BlockFormat):
            type = f"{format.element.value} {format.scale.value} {layout}"
            type += f" {_ZERO_POINT}" if format.zero_point else ""
            block = [format.block_k, format.block_rows]
        else:
            type = f"{format.value} none {layout}"
            block = [0, 0]
        sizes = [*block, value.axis, *value.shape]
        scale = fixed(value.tensor_scale)
        arrays = [as_tensor(array) for array in (value.data, value.scales, value.zero_points)]
        return [*arrays, type, sizes, scale]

    def restore(self, flat: Sequence[Any]) -> Any:
        data, scales, zero_points, type, sizes, tensor_scale = flat
        if type == _PLAIN:
            return data
        block_k, block_rows, axis, *shape = sizes
        format, layout = _parsed(type, int(block_k), int(block_rows))
        # The constructor's checks would fix symbolic sizes.
        return assembled(
            data, scales, format, tuple(shape), tensor_scale, layout, int(axis), zero_points
        )


@cache
def _parsed(type: str, block_k: int, block_rows: int) -> tuple[BlockFormat | DType, ScaleLayout]:
    element, scale, layout, *flags = type.split()
    if scale == "none":
        return tensor_format(element), scale_layout_of(layout)
    format = BlockFormat(element, scale, block_k, block_rows, _ZERO_POINT in flags)
    return format, scale_layout_of(layout)


def format_name(format: Any) -> Any:
    if isinstance(format, BlockFormat):
        rows, block_k = fixed(format.block_rows), fixed(format.block_k)
        suffix = ZERO_POINT_SUFFIX if format.zero_point else ""
        return f"{format.element.value}_{format.scale.value}_{rows}x{block_k}{suffix}"
    return format.value if isinstance(format, DType) else format


def data_of(operand: Any) -> Any:
    return operand.data if isinstance(operand, ScaledTensor) else operand


def as_tensor(array: Any) -> Any:
    """On the simulator a call may mix numpy's arrays and lists with torch's."""
    if isinstance(array, (list, tuple)):
        return torch.tensor(array, dtype=torch.int32)
    if not isinstance(array, np.ndarray):
        return array
    # from_numpy is what dynamo can trace, but it takes neither bf16 nor negative strides.
    is_traced = torch.compiler.is_dynamo_compiling()
    return torch.from_numpy(array) if is_traced else to_torch(array, "cpu")


def map_arrays(function: Callable[[Any], Any], x: ScaledTensor) -> ScaledTensor:
    """The same tensor, without an origin, in what the function makes of each of its arrays."""
    data, scales, zero_points = [
        None if array is None else function(array) for array in (x.data, x.scales, x.zero_points)
    ]
    return assembled(
        data, scales, x.format, x.shape, x.tensor_scale, x.scale_layout, x.axis, zero_points
    )


def checked(x: ScaledTensor) -> ScaledTensor:
    """Make up for the checks that `restore` left out, once for each signature."""
    entry = _checked.entry(signature(x))
    if entry.value:
        return x
    result = x._with(x.data, x.scales)
    entry.value = result.data is x.data and result.scales is x.scales
    return result


OPERAND = _Operand("Tensor", torch.Tensor, np.ndarray)
TENSOR = _Tensor("Tensor", torch.Tensor, np.ndarray)
OFFSETS = _Offsets("Tensor", torch.Tensor, np.ndarray)
WRITTEN = _Written("Tensor", torch.Tensor)
FLOAT = _Float("float", float, int, torch.SymFloat)
INT = Kind("SymInt", int, torch.SymInt)
BOOL = Kind("bool", bool)
TEXT = Kind("str", str)
TARGET = _Target("str", str)
FORMAT = _Format("str", str, BlockFormat)
SPLIT = _Split("str", str, int)
DTYPE = _DType("ScalarType")
