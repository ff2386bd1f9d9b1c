"""Passes a tensor or a ScaledTensor to a torch operator, which takes no objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rocke.dtypes import normalize_dtype
from rocke.errors import ContractError
from rocke.formats import BlockFormat, ScaledTensor
from rocke.formats.arrays import is_torch
from rocke.ir.types import TensorType

_PLAIN = ""


class FlatOperand(NamedTuple):
    """An operand as five arguments of an operator."""

    data: Any
    scales: Any = None
    type: str = _PLAIN
    """The element type, the scale type and the scale layout; empty for a plain tensor."""
    sizes: Sequence[int] = ()
    """block_k, block_rows, the axis, then the shape. torch.compile may make them symbolic."""
    tensor_scale: float | None = None

    @staticmethod
    def schema(name: str) -> str:
        return (
            f"Tensor {name}, Tensor? {name}_scales, str {name}_type, SymInt[] {name}_sizes,"
            f" float? {name}_scale"
        )

    @property
    def is_plain(self) -> bool:
        return self.type == _PLAIN

    @property
    def shape(self) -> list[int]:
        if self.is_plain:
            return list(self.data.shape)
        _block_k, _block_rows, _axis, *shape = self.sizes
        return shape

    def summary_type(self) -> TensorType:
        """Enough of the operand's type to tell the accumulator's, to which all scales are alike."""
        if self.is_plain:
            return TensorType(normalize_dtype(self.data.dtype), self.data.ndim)
        element, _scale_dtype, _layout = self.type.split()
        is_scaled = self.scales is not None or self.tensor_scale is not None
        return TensorType(normalize_dtype(element), self.data.ndim, tensor_scale=is_scaled)

    def restored(self) -> Any:
        """The tensor or ScaledTensor that was flattened."""
        if self.is_plain:
            return self.data
        element, scale_dtype, layout = self.type.split()
        block_k, block_rows, axis, *shape = self.sizes
        format: str | BlockFormat = element
        if self.scales is not None:
            format = BlockFormat(element, scale_dtype, block_k, block_rows)
        return ScaledTensor(
            self.data,
            self.scales,
            format,
            shape=shape,
            axis=axis,
            tensor_scale=self.tensor_scale,
            scale_layout=layout,
        )


def flatten(name: str, operand: Any) -> FlatOperand:
    data = operand.data if isinstance(operand, ScaledTensor) else operand
    if not is_torch(data):
        raise ContractError(f"{name} is not torch's", fix="use rk.matmul for other arrays")
    if not isinstance(operand, ScaledTensor):
        return FlatOperand(data, sizes=[])
    format = operand.format
    layout = operand.scale_layout.value
    if isinstance(format, BlockFormat):
        type = f"{format.element.value} {format.scale.value} {layout}"
        block = [format.block_k, format.block_rows]
    else:
        type = f"{format.value} none {layout}"
        block = [0, 0]
    sizes = [*block, operand.axis, *operand.shape]
    return FlatOperand(data, operand.scales, type, sizes, operand.tensor_scale)
