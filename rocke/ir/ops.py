"""Each operation of the tile IR, declared once: its attributes and its typing rule.

Builder, verifier, parser and printer all follow from this table.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, NoReturn

from rocke.dtypes import DType
from rocke.errors import CompileError, did_you_mean
from rocke.formats.block import BlockFormat
from rocke.ir import limits
from rocke.ir.types import (
    FP32,
    I32,
    ScaledType,
    Shape,
    SharedType,
    TensorType,
    TileType,
    Type,
    has_arithmetic,
)

Rule = Callable[..., Type | None]


class Declaration(NamedTuple):
    """`rule` takes operand types and attributes, and returns the result's type or refuses."""

    rule: Rule
    operands: range
    required: Mapping[str, Any]
    optional: Mapping[str, Any]


OPS: dict[str, Declaration] = {}

ARITHMETIC = ("add", "sub", "mul", "minimum", "maximum")
INTEGER_ONLY = ("floordiv", "mod", "shl", "shr")
BITWISE = ("and", "or", "xor")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
FLOAT_FUNCTIONS = ("sqrt", "rsqrt", "floor", "exp", "exp2", "log", "log2", "tanh", "erf")
ELEMENTWISE = frozenset((*ARITHMETIC, *INTEGER_ONLY, *BITWISE, *COMPARISONS, *FLOAT_FUNCTIONS)) | {
    "div",
    "neg",
    "abs",
    "not",
    "where",
    "cast",
    "bitcast",
    "rint",
    "fma",
}  # Passes make "rint" and "fma".
VIEWS = frozenset(("broadcast", "reshape", "transpose", "slice"))
READS = frozenset(("load", "gather"))
WRITES = frozenset(("store", "scatter", "atomic_add", "scatter_add"))
CONTROL = frozenset(("for", "loop", "if"))
PURE = ELEMENTWISE | VIEWS | {"program_id", "size", "arange", "reduce", "mma", "memref"}

REDUCTIONS = ("sum", "max", "min")
ATOMIC_DTYPES = (DType.FP32, DType.FP64, DType.I32, DType.U32, DType.I64, DType.U64)


def _declare(
    names: str | Sequence[str], operands: int | range, **attrs: Any
) -> Callable[[Rule], Rule]:
    """Attributes are given as their Python types; a name ending in `_` is optional."""

    def register(rule: Rule) -> Rule:
        count = range(operands, operands + 1) if isinstance(operands, int) else operands
        required = {key: kind for key, kind in attrs.items() if not key.endswith("_")}
        optional = {key[:-1]: kind for key, kind in attrs.items() if key.endswith("_")}
        for name in [names] if isinstance(names, str) else names:
            OPS[name] = Declaration(rule, count, required, optional)
        return rule

    return register


def _refuse(fact: str, fix: str) -> NoReturn:
    raise CompileError(fact, fix=fix)


def result_type(name: str, operands: Sequence[Type], attrs: Mapping[str, Any]) -> Type | None:
    """Check one operation without blocks, and give the type of its result, if it has one."""
    declared = OPS.get(name)
    if declared is None:
        _refuse(f"unknown operation tile.{name}", did_you_mean(name, [*OPS, *sorted(CONTROL)]))
    if len(operands) not in declared.operands:
        low, high = declared.operands[0], declared.operands[-1]
        wanted = str(low) if low == high else f"{low} to {high}"
        _refuse(f"tile.{name} takes {wanted} operands, not {len(operands)}", "mend the list")
    kinds = {**declared.required, **declared.optional}
    for key, value in attrs.items():
        if key not in kinds:
            _refuse(f"tile.{name} has no attribute {key}", did_you_mean(key, kinds))
        if not isinstance(value, kinds[key]) or isinstance(value, bool):
            _refuse(f"{value!r} is no valid {key} for tile.{name}", "see the table of operations")
    for key in declared.required:
        if key not in attrs:
            _refuse(f"tile.{name} needs the attribute {key}", f"add {key}=...")
    return declared.rule(name, *operands, **attrs)


def plain(type: Type, use: str) -> TileType:
    if isinstance(type, TileType):
        return type
    if isinstance(type, ScaledType):
        _refuse(f"{use} would drop the scales of this {type}", "call .dequantize() on it first")
    _refuse(f"{use} needs a tile, not a {type}", "read a tile from it with rk.load")


def _alike(name: str, *types: Type) -> TileType:
    first, *others = (plain(type, name) for type in types)
    for other in others:
        if other != first:
            _refuse(f"{name} needs operands of one type, not {first} and {other}", "convert one")
    return first


def _numeric(name: str, type: TileType) -> TileType:
    if not has_arithmetic(type.dtype):
        wider = "fp32" if type.dtype.is_float else "i32"
        _refuse(f"{type.dtype} has no arithmetic, so no {name}", f'use .astype("{wider}") first')
    return type


def _axis(axis: int, rank: int) -> int:
    if not 0 <= axis < rank:
        _refuse(f"axis {axis} is outside a rank of {rank}", "count axes from 0")
    return axis


@_declare("program_id", 0, axis=int)
def _program_id(name: str, *, axis: int) -> Type:
    if axis not in (0, 1, 2):
        _refuse(f"the grid has no axis {axis}", "use 0, 1 or 2")
    return I32


@_declare("size", 1, axis=int)
def _size(name: str, tensor: Type, *, axis: int) -> Type:
    if not isinstance(tensor, TensorType):
        _refuse(f"only a tensor argument has run-time sizes, not a {tensor}", "use a constant")
    _axis(axis, tensor.rank)
    return I32


@_declare("arange", 0, size=int)
def _arange(name: str, *, size: int) -> Type:
    return TileType(DType.I32, limits.tile_shape((size,)))


@_declare(ARITHMETIC, 2)
@_declare(("neg", "abs"), 1)
def _arithmetic(name: str, *operands: Type) -> Type:
    return _numeric(name, _alike(name, *operands))


@_declare(INTEGER_ONLY + BITWISE, 2)
@_declare("not", 1)
def _integer(name: str, *operands: Type) -> Type:
    type = _alike(name, *operands)
    if type.dtype.is_float or (type.dtype is DType.BOOL and name in INTEGER_ONLY):
        _refuse(f"{name} needs integers, not {type.dtype}", 'use .astype("i32") or .view() first')
    return type


@_declare("div", 2)
@_declare(FLOAT_FUNCTIONS, 1)
def _float(name: str, *operands: Type) -> Type:
    type = _numeric(name, _alike(name, *operands))
    if not type.dtype.is_float:
        _refuse(f"{name} needs floats, not {type.dtype}", 'use .astype("fp32") first')
    if type.dtype is DType.FP64 and name not in ("div", "sqrt", "rsqrt", "floor"):
        _refuse(f"{name} has only fp32 accuracy, so it refuses fp64", 'use .astype("fp32") first')
    return type


@_declare(COMPARISONS, 2)
def _compare(name: str, *operands: Type) -> Type:
    type = _alike(name, *operands)
    if type.dtype is not DType.BOOL or name not in ("eq", "ne"):
        _numeric(name, type)
    return TileType(DType.BOOL, type.shape)


@_declare("where", 3)
def _where(name: str, condition: Type, *choices: Type) -> Type:
    type = _alike(name, *choices)
    if condition != TileType(DType.BOOL, type.shape):
        _refuse(
            f"where needs a bool condition for each of {type}, not {condition}", "compare first"
        )
    return type


@_declare("cast", 1, dtype=DType)
def _cast(name: str, source: Type, *, dtype: DType) -> Type:
    return TileType(dtype, plain(source, "astype").shape)


@_declare("bitcast", 1, dtype=DType)
def _bitcast(name: str, source: Type, *, dtype: DType) -> Type:
    type = plain(source, "view")
    # Codes narrower than a byte view as u8, as they do in ml_dtypes.
    as_byte = DType.U8 in (dtype, type.dtype) and max(dtype.bits, type.dtype.bits) == 8
    if (dtype.bits != type.dtype.bits and not as_byte) or DType.BOOL in (dtype, type.dtype):
        _refuse(f"the bits of {type.dtype} are no {dtype}", "view a type of the same width")
    return TileType(dtype, type.shape)


@_declare("broadcast", 1, shape=tuple)
def _broadcast(name: str, source: Type, *, shape: Shape) -> Type:
    type, shape = plain(source, name), limits.tile_shape(shape)
    fits = len(type.shape) == len(shape) and all(
        old in (1, new) for old, new in zip(type.shape, shape, strict=True)
    )
    if type.shape and not fits:
        _refuse(f"{type} does not broadcast to {list(shape)}", "each size must match, or be 1")
    return TileType(type.dtype, shape)


@_declare("reshape", 1, shape=tuple)
def _reshape(name: str, source: Type, *, shape: Shape) -> Type:
    type = plain(source, name)
    if prod(limits.tile_shape(shape)) != type.size:
        _refuse(f"{type} has {type.size} elements, not {list(shape)}", "keep their number")
    return TileType(type.dtype, shape)


@_declare("transpose", 1, order=tuple)
def _transpose(name: str, source: Type, *, order: Shape) -> Type:
    type = source if isinstance(source, ScaledType) else plain(source, name)
    if sorted(order) != list(range(len(type.shape))):
        _refuse(f"{list(order)} is no order of the axes of {type}", "name each axis once")
    shape = tuple(type.shape[axis] for axis in order)
    if isinstance(type, ScaledType):
        return type._replace(shape=shape, axis=order.index(type.axis))
    return TileType(type.dtype, shape)


@_declare("slice", 1, axis=int, start=int, size=int)
def _slice(name: str, source: Type, *, axis: int, start: int, size: int) -> Type:
    type = source if isinstance(source, ScaledType) else plain(source, name)
    whole = type.shape[_axis(axis, len(type.shape))]
    if size < 1 or start < 0 or start + size > whole:
        _refuse(f"{start}:{start + size} is empty or outside a size of {whole}", "stay inside it")
    shape = (*type.shape[:axis], size, *type.shape[axis + 1 :])
    if isinstance(type, TileType):
        return TileType(type.dtype, shape)
    if (
        type.block
        and axis == type.axis
        and (start % type.block.block_k or size % type.block.block_k)
    ):
        _refuse(f"this slice cuts a block of {type.block.block_k}", "slice between blocks")
    return type._replace(shape=shape)


@_declare("reduce", 1, kind=str, axis=int)
def _reduce(name: str, source: Type, *, kind: str, axis: int) -> Type:
    if kind not in REDUCTIONS:
        _refuse(f"unknown reduction {kind!r}", did_you_mean(kind, REDUCTIONS))
    type = _numeric(kind, plain(source, kind))
    _axis(axis, len(type.shape))
    return TileType(type.dtype, type.shape[:axis] + type.shape[axis + 1 :])


@_declare("mma", 3, atom_=str | tuple, wave_grid_=tuple, dtype_=DType)
def _mma(name: str, a: Type, b: Type, acc: Type, **attrs: Any) -> Type:
    total = plain(acc, "the accumulator of mma")
    (m, k), (k_of_b, n) = _matrix(a, "first", k_axis=1), _matrix(b, "second", k_axis=0)
    if k != k_of_b:
        fix = "transpose the second operand with .T" if k == n else "load the same K from both"
        _refuse(f"mma cannot multiply {[m, k]} by {[k_of_b, n]}", fix)
    if total.shape != (m, n):
        _refuse(f"the product is {[m, n]}, but the accumulator is {total}", "give it that shape")
    for key, length in (("atom", 3), ("wave_grid", 2)):
        given = attrs.get(key)
        if isinstance(given, tuple) and (len(given) != length or min(given) < 1):
            _refuse(f"{key} is {given}", f"give {length} positive integers")
    return TileType(attrs.get("dtype", total.dtype), total.shape)


def _matrix(operand: Type, which: str, k_axis: int) -> Shape:
    type = operand if isinstance(operand, ScaledType) else plain(operand, "mma")
    if len(type.shape) != 2:
        _refuse(f"the {which} operand of mma is {type}, not a matrix", "load a tile of rank 2")
    if isinstance(type, ScaledType) and type.block and type.axis != k_axis:
        _refuse(
            f"the blocks of mma's {which} operand do not run along K",
            "transpose it with .T, or quantise along the other axis with rk.quantize(axis=)",
        )
    return type.shape


def _memory(name: str, type: Type) -> TensorType | SharedType:
    if not isinstance(type, TensorType | SharedType):
        _refuse(f"{name} needs a tensor, not a {type}", "pass an array argument of the kernel")
    return type


def _window(name: str, memory: Type, origin: Sequence[Type], shape: Shape) -> Type:
    """The type of the tile of `shape` that lies in a tensor's last axes."""
    tensor = _memory(name, memory)
    if len(origin) != tensor.rank:
        _refuse(
            f"the origin has {len(origin)} coordinates, but the tensor has rank {tensor.rank}",
            "give one coordinate for each axis",
        )
    for coordinate in origin:
        if coordinate != I32:
            is_tile = getattr(coordinate, "shape", ())
            fix = "index by tiles with rk.gather or rk.scatter" if is_tile else "divide with //"
            _refuse(f"an origin holds i32 scalars, not {coordinate}", fix)
    if len(limits.tile_shape(shape)) > tensor.rank:
        _refuse(f"a tile of {list(shape)} has more axes than its tensor", "reshape the tile")
    if isinstance(tensor, SharedType) or tensor.axis is None:
        return TileType(tensor.dtype, shape)
    axis = tensor.axis - (tensor.rank - len(shape))
    unit = tensor.block.block_k if tensor.block else {4: 2, 6: 4}.get(tensor.dtype.bits, 1)
    if axis < 0 or shape[axis] % unit:
        _refuse(
            f"a tile of {list(shape)} holds no whole blocks of {unit} along axis {tensor.axis}",
            f"make that size a multiple of {unit}",
        )
    if not (tensor.block or tensor.tensor_scale):
        return TileType(tensor.dtype, shape)
    return ScaledType(tensor.dtype, shape, tensor.block, axis, tensor.tensor_scale)


@_declare("load", range(1, limits.MAX_RANK + 2), shape=tuple)
def _load(name: str, tensor: Type, *origin: Type, shape: Shape) -> Type:
    return _window(name, tensor, origin, shape)


@_declare(("store", "atomic_add"), range(2, limits.MAX_RANK + 3))
def _store(name: str, tensor: Type, value: Type, *origin: Type) -> None:
    given = value if isinstance(value, ScaledType) else plain(value, name)
    _check_written(name, tensor, given, _window(name, tensor, origin, given.shape))


def _check_written(name: str, tensor: Type, given: Type, wanted: Type) -> None:
    if name.endswith("add") and not (
        isinstance(tensor, TensorType) and tensor.axis is None and tensor.dtype in ATOMIC_DTYPES
    ):
        _refuse(f"a {tensor} has no atomic add", f"use an argument of {', '.join(ATOMIC_DTYPES)}")
    if given == wanted:
        return
    fix = "convert it with .astype(tensor.dtype)"
    if isinstance(wanted, ScaledType) and isinstance(given, ScaledType):
        fix = "quantise it in the tensor's format, along its axis and with its tensor scale"
    elif isinstance(wanted, ScaledType):
        fix = "quantise it with rk.quantize(tile, tensor.format)"
    elif isinstance(given, ScaledType):
        fix = "call .dequantize() on it first"
    _refuse(f"this tensor holds {wanted}, but the value is {given}", fix)


def _indexed(name: str, memory: Type, indices: Sequence[Type]) -> TileType:
    tensor = _memory(name, memory)
    if isinstance(tensor, TensorType) and tensor.axis is not None:
        _refuse(f"{name} would part elements from their scales", "use rk.load or rk.store")
    if not indices or len(indices) != tensor.rank:
        _refuse(
            f"there are {len(indices)} indices, but the tensor has rank {tensor.rank}",
            "give one index for each axis",
        )
    index = _alike(name, *indices)
    if index.dtype is not DType.I32:
        _refuse(f"indices are i32, not {index.dtype}", 'use .astype("i32")')
    return TileType(tensor.dtype, index.shape)


@_declare("gather", range(1, limits.MAX_RANK + 2))
def _gather(name: str, tensor: Type, *indices: Type) -> Type:
    return _indexed(name, tensor, indices)


@_declare(("scatter", "scatter_add"), range(2, limits.MAX_RANK + 3))
def _scatter(name: str, tensor: Type, value: Type, *indices: Type) -> None:
    _check_written(name, tensor, value, _indexed(name, tensor, indices))


@_declare("shared", 0, dtype=DType, shape=tuple)
def _shared(name: str, *, dtype: DType, shape: Shape) -> Type:
    return SharedType(dtype, limits.tile_shape(shape))


@_declare("barrier", 0)
def _barrier(name: str) -> None:
    return None


@_declare("quantize", range(1, 3), format=BlockFormat, axis=int, rule=str)
def _quantize(
    name: str, source: Type, *whole: Type, format: BlockFormat, axis: int, rule: str
) -> Type:
    from rocke.formats.quantizer import checked_format, needs_tensor_scale

    checked_format(format, rule)
    type = plain(source, name)
    if type.dtype is not DType.FP32 or any(scale != FP32 for scale in whole):
        given = " and ".join(map(str, (type.dtype, *whole)))
        _refuse(f"quantize takes fp32, not {given}", 'use .astype("fp32") first')
    if needs_tensor_scale(format) and not whole:
        _refuse(f"{format} needs a tensor scale", "pass tensor_scale=out.tensor_scale")
    if whole and format.scale not in (DType.FP8, DType.E5M3):
        _refuse(f"{format} takes no tensor scale", "leave it out")
    rank = len(type.shape)
    rows = type.shape[rank - 2 if axis == rank - 1 else rank - 1] if rank > 1 else 1
    if format.block_rows > 1 and not 0 <= rank - 2 <= axis:
        _refuse(f"the blocks of {format} lie in a tile's last two axes", "transpose the tile")
    if type.shape[_axis(axis, rank)] % format.block_k or rows % format.block_rows:
        _refuse(f"{type} does not hold whole blocks of {format}", "use a multiple of the block")
    return ScaledType(format.element, type.shape, format, axis, bool(whole))


def _scaled(name: str, type: Type) -> ScaledType:
    if not isinstance(type, ScaledType):
        _refuse(f"{name} needs a scaled tile, not a {type}", "load one from a ScaledTensor")
    return type


@_declare("dequantize", 1, dtype=DType)
def _dequantize(name: str, source: Type, *, dtype: DType) -> Type:
    return TileType(dtype, _scaled(name, source).shape)


@_declare("data", 1)
def _data(name: str, source: Type) -> Type:
    type = _scaled(name, source)
    return TileType(type.dtype, type.shape)


@_declare("scales", 1)
def _scales(name: str, source: Type) -> Type:
    type = _scaled(name, source)
    if type.block is None:
        _refuse(f"a {type} has no block scales", "use .tensor_scale")
    return type.scales


@_declare("without_tensor_scale", 1)
def _without_tensor_scale(name: str, source: Type) -> Type:
    type = _scaled(name, source)
    return type._replace(tensor_scale=False) if type.block else TileType(type.dtype, type.shape)


@_declare("tensor_scale", 1)
def _tensor_scale(name: str, source: Type) -> Type:
    if not (isinstance(source, TensorType | ScaledType) and source.tensor_scale):
        _refuse(f"a {source} has no tensor scale", "leave it out")
    return FP32
