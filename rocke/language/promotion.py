"""The type and shape in which an operation on mixed operands is computed."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from math import inf

from rocke.dtypes import DType, integer_range, normalize_dtype
from rocke.errors import CompileError
from rocke.ir.nodes import Number
from rocke.ir.types import Shape, has_arithmetic


def number_dtype(number: Number) -> DType:
    """The type of a Python number that stands alone."""
    if isinstance(number, bool):
        return DType.BOOL
    if isinstance(number, float):
        return DType.FP32
    return DType.I32 if int(number) in integer_range(DType.I32) else DType.I64


def with_number(dtype: DType, number: Number) -> DType:
    """A Python number takes the other operand's type, unless it is of a higher kind."""
    if dtype is DType.BOOL or (isinstance(number, float) and not dtype.is_float):
        return number_dtype(number)
    return dtype


def promote(a: DType, b: DType) -> DType:
    if a is b or b is DType.BOOL:
        return a
    if a is DType.BOOL:
        return b
    for dtype in (a, b):
        if not has_arithmetic(dtype):
            raise CompileError(
                f"{a} and {b} do not mix: {dtype} has no arithmetic",
                fix='use .astype("fp32") first',
            )
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.kind == b.kind:
        return DType.FP32 if a.bits == b.bits else max(a, b, key=lambda dtype: dtype.bits)
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    if unsigned.bits == 64:
        raise CompileError(
            f"no integer type holds both {a} and {b}", fix="convert one with .astype"
        )
    return normalize_dtype(f"i{max(signed.bits, 2 * unsigned.bits)}")


def working_dtype(
    dtype: DType, operands: Sequence[DType], numbers: Sequence[Number], compares: bool
) -> DType:
    """The type to compute in: the result's `dtype`, unless an operand would be lost in it."""
    if not (dtype.is_float and has_arithmetic(dtype)):
        return dtype
    integer_bits = max((each.bits for each in operands if each.is_integer), default=0)
    if compares and integer_bits >= 32:
        return DType.FP64
    if integer_bits > 8 and dtype.bits < 32:
        dtype = DType.FP32
    for wider in (DType.FP32, DType.FP64):
        if not all(_is_in_range(number, dtype) for number in numbers):
            dtype = max(dtype, wider, key=lambda each: each.bits)
    return dtype


def _is_in_range(number: Number, dtype: DType) -> bool:
    """Whether a float type holds a number to its full precision."""
    size, smallest_normal = abs(number), 2.0 ** (1 - dtype.exponent_bias)
    return not (0 < size < smallest_normal or dtype.largest < size < inf)


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    given = list(shapes)
    result = []
    for sizes in zip_longest(*(reversed(shape) for shape in given), fillvalue=1):
        if len(set(sizes) - {1}) > 1:
            raise CompileError(
                f"shapes {' and '.join(str(list(shape)) for shape in given)} do not broadcast",
                fix="line their axes up: x[:, None] is a column, x[None, :] a row",
            )
        result.append(max(sizes))
    return tuple(reversed(result))
