"""A kernel that copies block scales into another layout or into finer blocks, on the device."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import rocke as rk
from rocke.dtypes import DType
from rocke.errors import ContractError, InputError
from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.block import check_swizzle_applies, compact_scale_shape, zero_point_dtype
from rocke.formats.codec import encode
from rocke.formats.scale_layouts import checked_row_multiple, digits, padded_shape, scale_layout_of
from rocke.integers import ceil_div
from rocke.ir.types import Shape, TensorType
from rocke.jit.built import BuiltKernel
from rocke.jit.internal import variant
from rocke.jit.target import resolve_target
from rocke.runtime.arguments import Spec, describe, spec
from rocke.runtime.arrays import empty_like_kind
from rocke.runtime.extents import dense_layout

# The tile of scales that one workgroup copies.
_ROWS, _COLUMNS = 32, 8


class ScaleStorage(NamedTuple):
    """How the source or the copy holds its scales."""

    layout: ScaleLayout
    block_k: int


def scale_indices(
    tensor: rk.Tensor, row: rk.Tile, column: rk.Tile, storage: ScaleStorage, transposed: bool
) -> tuple[rk.Tile, rk.Tile]:
    """The indices, in the last two axes of `tensor`, of the scale at (row, block column)."""
    if storage.layout is ScaleLayout.COMPACT:
        return (column, row) if transposed else (row, column)
    rows, columns = tensor.shape[-2:]
    offset: rk.Tile | None = None
    for digit in digits(storage.layout, storage.block_k):
        value = (row if digit.axis == "row" else column) // digit.step
        if digit.count is not None:
            value = value % digit.count
        if offset is None:
            offset = value.astype("i64")
        else:
            offset = offset * digit.radix(rows, columns) + value
    assert offset is not None
    inside = (row < rows) & (column < columns)
    return rk.where(inside, offset // columns, -1), offset % columns


@rk.kernel
def copy_scales(
    source: rk.Tensor,
    copy: rk.Tensor,
    rows: int,
    columns: int,
    *,
    old: rk.Const,
    new: rk.Const,
    transposed: rk.Const,
    padding: rk.Const,
) -> None:
    """Fill all of `copy`. `rows` and `columns` count its scales that are not padding."""
    is_transposed = transposed and new.layout is ScaleLayout.COMPACT
    down = rk.cdiv(copy.shape[-1 if is_transposed else -2], _ROWS)
    across = rk.cdiv(copy.shape[-2 if is_transposed else -1], _COLUMNS)
    workgroup = rk.program_id(0)
    row = workgroup // across % down * _ROWS + rk.arange(_ROWS)[:, None]
    column = workgroup % across * _COLUMNS + rk.arange(_COLUMNS)[None, :]
    matrix = workgroup // (across * down)
    batch: list[int] = []
    for size in copy.shape[-3::-1]:
        batch = [matrix % size, *batch]
        matrix = matrix // size
    # A block may be longer than i32 counts.
    old_column = column if new.block_k == old.block_k else column * new.block_k // old.block_k
    found = scale_indices(source, row, old_column, old, transposed)
    scales = rk.where(
        (row < rows) & (column < columns), rk.gather(source, (*batch, *found)), padding
    )
    rk.scatter(copy, (*batch, *scale_indices(copy, row, column, new, transposed)), scales)


class ScaleCopy:
    """The conversion of one operand, planned from its type and shape."""

    def __init__(
        self, operand: Any, layout: ScaleLayout, block_k: int, row_multiple: int = 1
    ) -> None:
        argument = describe("operand", operand)
        type = argument.type
        shape = tuple(size or 0 for size in argument.shape)
        assert isinstance(type, TensorType) and type.block and type.axis is not None
        old = type.block
        self.format = replace(old, block_k=block_k)
        self.layout = layout
        self._old = ScaleStorage(type.scale_layout, old.block_k)
        self.changes_blocks = block_k != old.block_k
        self._transposed = type.axis == type.rank - 2
        self._dtypes = {"scales": DType.U8 if old.scale.bits == 8 else old.scale}
        if old.zero_point:
            self._dtypes["zero_points"] = zero_point_dtype(old)
        self._axes = type.row_axis, type.axis
        self._row_multiple = row_multiple
        self._kernels: dict[str, BuiltKernel] = {}
        if layout is not ScaleLayout.COMPACT:
            check_swizzle_applies(layout, self.format, type.rank, type.axis)
        self._set_sizes(shape)

    def _set_sizes(self, shape: Shape) -> None:
        row_axis, axis = self._axes
        compact = compact_scale_shape(shape, self.format, axis)
        by_rows = (*compact[:-2], compact[row_axis], compact[axis])
        self._counts = by_rows[-2:]
        self._shape = compact
        if self.layout is not ScaleLayout.COMPACT:
            by_rows = padded_shape(by_rows, self.layout, self.format.block_k, self._row_multiple)
            self._shape = by_rows
        tiles = ceil_div(by_rows[-2], _ROWS) * ceil_div(by_rows[-1], _COLUMNS)
        self._grid = prod(by_rows[:-2]) * tiles
        sizes_bytes = [dtype.bits // 8 for dtype in self._dtypes.values()]
        self.dense_layout = tuple(dense_layout(by_rows, size) for size in sizes_bytes)
        self.size_bytes = prod(self._shape) * sum(sizes_bytes)

    def resized(self, shape: Shape) -> ScaleCopy:
        """The same kernel, for an operand with other rows or another batch."""
        other = copy(self)
        other._kernels = dict(self._kernels)
        other._set_sizes(shape)
        return other

    def __str__(self) -> str:
        old = f"{self._old.layout}, one for {self._old.block_k}"
        return f"scales are copied from {old} to {self.layout}, one for {self.format.block_k}"

    def result(self, operand: Any) -> Spec:
        """The spec of the converted operand."""
        argument = describe("operand", operand)
        type = argument.type
        shape = tuple(size or 0 for size in argument.shape)
        assert isinstance(type, TensorType) and type.axis is not None
        made = spec(
            self.format, shape, None, self.layout, axis=type.axis, tensor_scale=type.tensor_scale
        )._argument
        memrefs = {**made.memrefs, "data": argument.memrefs["data"]._replace(array=None)}
        return Spec(made._replace(memrefs=memrefs))

    def __call__(self, operand: ScaledTensor, target: object, device: str | None) -> ScaledTensor:
        copies = {part: self._copied(operand, part, target, device) for part in self._dtypes}
        return ScaledTensor(
            operand.data,
            format=self.format,
            shape=operand.shape,
            axis=operand.axis,
            tensor_scale=operand.tensor_scale,
            scale_layout=self.layout,
            **copies,
        )

    def _copied(self, operand: ScaledTensor, part: str, target: object, device: str | None) -> Any:
        shape = self._shape
        # K runs fastest in the copy, as the quantiser leaves it and as the spec says.
        is_transposed = self._transposed and self.layout is ScaleLayout.COMPACT
        stored = (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape
        array = empty_like_kind(operand.data, stored, self._dtypes[part])
        array = array.swapaxes(-1, -2) if is_transposed else array
        args = getattr(operand, part), array, *self._counts
        if part not in self._kernels:
            self._kernels[part] = self._built(args, target)
        self._kernels[part].run(self._grid, *args, device=device)
        return array

    def _built(self, args: tuple[Any, ...], target: object) -> BuiltKernel:
        scale = self.format.scale
        one = int(encode(1.0, scale)) if scale.bits == 8 else 1
        new = ScaleStorage(self.layout, self.format.block_k)
        constants = {"old": self._old, "new": new, "transposed": self._transposed, "padding": one}
        return variant(copy_scales, args, target=target, **constants)


def convert_scales(
    tensors: Any,
    layout: str,
    *,
    row_multiple: int | None = None,
    target: object = None,
    device: str | None = None,
) -> Any:
    """As `ScaledTensor.with_scale_layout`, but by a kernel, so that it serves tensors on a GPU.

    It takes one tensor, or a list of them in any mix of formats.
    """
    if isinstance(tensors, list | tuple):
        options: dict[str, Any] = {"row_multiple": row_multiple, "target": target, "device": device}
        return [convert_scales(tensor, layout, **options) for tensor in tensors]
    wanted = scale_layout_of(layout)
    tensor = tensors
    if not isinstance(tensor, ScaledTensor) or not isinstance(tensor.format, BlockFormat):
        raise ContractError(
            f"this {type(tensor).__name__} has no block scales to lay out as {wanted}",
            fix="pass a ScaledTensor of a block format",
        )
    multiple = checked_row_multiple(row_multiple)
    if wanted is ScaleLayout.COMPACT and row_multiple is not None:
        raise InputError("compact scales are never padded", fix="leave row_multiple out")
    if wanted is tensor.scale_layout and (multiple == 1 or tensor.scales.shape[-2] % multiple == 0):
        return tensor
    if wanted is not ScaleLayout.COMPACT:
        check_swizzle_applies(wanted, tensor.format, tensor.ndim, tensor.axis)
    chosen = resolve_target(target, {"tensor": describe("tensor", tensor)}, device)
    return ScaleCopy(tensor, wanted, tensor.format.block_k, multiple)(tensor, chosen, device)
