"""The operations of a kernel's source that access tensors and arrays in LDS."""

from __future__ import annotations

from collections.abc import Sequence
from math import lcm

from rocke.dtypes import DType, elements_per_byte_group
from rocke.ir import limits
from rocke.ir.nodes import Effect, Op, Value
from rocke.ir.ops import alike, plain, refuse
from rocke.ir.types import I32, ScaledType, Shape, SharedType, TensorType, TileType, Type

ATOMIC_DTYPES = (DType.FP32, DType.FP64, DType.I32, DType.U32, DType.I64, DType.U64)


def access_unit(tensor: TensorType) -> int:
    """The fewest elements along a tensor's block axis that are whole blocks and whole bytes."""
    return lcm(tensor.block.block_k if tensor.block else 1, elements_per_byte_group(tensor.dtype))


class TensorAccess(Op):
    tensor: Value

    @property
    def tensor_type(self) -> TensorType | SharedType:
        type = self.tensor.type
        if not isinstance(type, TensorType | SharedType):
            refuse(
                f"{self.name} needs a tensor, not a {type}", "pass an array argument of the kernel"
            )
        return type

    def _check_streaming(self, streaming: bool) -> None:
        if streaming and (self.name.endswith("add") or isinstance(self.tensor_type, SharedType)):
            refuse("only loads and stores of array arguments can stream", "leave streaming out")

    def _tile_at(self, origin: Sequence[Value], shape: Shape) -> Type:
        """The type of the tile of `shape` that lies in the tensor's last axes."""
        tensor = self.tensor_type
        if len(origin) != tensor.rank:
            refuse(
                f"the origin has {len(origin)} coordinates, but the tensor has rank {tensor.rank}",
                "give one coordinate for each axis",
            )
        for coordinate in origin:
            if coordinate.type != I32:
                is_tile = getattr(coordinate.type, "shape", ())
                fix = "index by tiles with rk.gather or rk.scatter" if is_tile else "divide with //"
                refuse(f"an origin holds i32 scalars, not {coordinate.type}", fix)
        if len(limits.tile_shape(shape)) > tensor.rank:
            refuse(f"a tile of {list(shape)} has more axes than its tensor", "reshape the tile")
        if isinstance(tensor, SharedType) or tensor.axis is None:
            return TileType(tensor.dtype, shape)
        axis = tensor.axis - (tensor.rank - len(shape))
        block_k, unit = tensor.block.block_k if tensor.block else 1, access_unit(tensor)
        if axis < 0 or shape[axis] % unit:
            whole = "bytes" if axis >= 0 and shape[axis] % block_k == 0 else f"blocks of {block_k}"
            refuse(
                f"a tile of {list(shape)} holds no whole {whole} along axis {tensor.axis}",
                f"make that size a multiple of {unit}",
            )
        if not (tensor.block or tensor.tensor_scale):
            return TileType(tensor.dtype, shape)
        return ScaledType(tensor.dtype, shape, tensor.block, axis, tensor.tensor_scale)

    def _elements_at(self, indices: list[Value]) -> TileType:
        tensor = self.tensor_type
        if isinstance(tensor, TensorType) and tensor.axis is not None:
            refuse(f"{self.name} would part elements from their scales", "use rk.load or rk.store")
        if not indices or len(indices) != tensor.rank:
            refuse(
                f"there are {len(indices)} indices, but the tensor has rank {tensor.rank}",
                "give one index for each axis",
            )
        index = alike(self.name, indices)
        if index.dtype is not DType.I32:
            refuse(f"indices are i32, not {index.dtype}", 'use .astype("i32")')
        return TileType(tensor.dtype, index.shape)


class TensorLoad(TensorAccess, names="load", effects=Effect.READ):
    origin: list[Value]
    shape: Shape
    streaming: bool = False

    def infer(self) -> Type:
        self._check_streaming(self.streaming)
        return self._tile_at(self.origin, self.shape)


class TensorGather(TensorAccess, names="gather", effects=Effect.READ):
    indices: list[Value]

    def infer(self) -> Type:
        return self._elements_at(self.indices)


class TensorWrite(TensorAccess, effects=Effect.WRITE):
    value: Value

    @property
    def is_atomic(self) -> bool:
        """Whether it updates each element atomically, and gives the old values."""
        return self.name.endswith("add")

    def _check_value(self, wanted: Type) -> None:
        tensor, given = self.tensor_type, self.value.type
        is_plain_argument = isinstance(tensor, TensorType) and tensor.axis is None
        if self.is_atomic and not (is_plain_argument and tensor.dtype in ATOMIC_DTYPES):
            refuse(
                f"a {tensor} has no atomic add", f"use an argument of {', '.join(ATOMIC_DTYPES)}"
            )
        if given == wanted:
            return
        fix = "convert it with .astype(tensor.dtype)"
        if isinstance(wanted, ScaledType) and isinstance(given, ScaledType):
            fix = "quantise it in the tensor's format, along its axis and with its tensor scale"
        elif isinstance(wanted, ScaledType):
            fix = "quantise it with rk.quantize(tile, tensor.format)"
        elif isinstance(given, ScaledType):
            fix = "call .dequantize() on it first"
        refuse(f"this tensor holds {wanted}, but the value is {given}", fix)


class TensorStore(TensorWrite, names=("store", "atomic_add")):
    origin: list[Value]
    streaming: bool = False

    def infer(self) -> Type | None:
        self._check_streaming(self.streaming)
        type = self.value.type
        given = type if isinstance(type, ScaledType) else plain(type, self.name)
        self._check_value(self._tile_at(self.origin, given.shape))
        return type if self.is_atomic else None


class TensorScatter(TensorWrite, names=("scatter", "scatter_add")):
    indices: list[Value]

    def infer(self) -> Type | None:
        self._check_value(self._elements_at(self.indices))
        return self.value.type if self.is_atomic else None


class Shared(Op, names="shared", effects=Effect.ALLOCATE):
    dtype: DType
    shape: Shape

    def infer(self) -> Type:
        return SharedType(self.dtype, limits.tile_shape(self.shape))


class Barrier(Op, names="barrier", effects=Effect.ORDERED):
    """Orders all of the workgroup's accesses, to LDS and to global memory."""


class TensorOrderedAdd(TensorStore, names="ordered_add"):
    """An atomic add of an i32 that is also a barrier, and orders accesses across workgroups.

    What the workgroup did before it is visible to every workgroup whose add to that element comes
    later, from that add onwards.
    """

    def infer(self) -> Type | None:
        require_count(self, self.value)
        return super().infer()


def require_count(op: Op, value: Value) -> None:
    if value.type != I32:
        refuse(f"{op.label} takes an i32 scalar, not {value.type}", "use atomic_add for others")
