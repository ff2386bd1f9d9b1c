"""Element types, their ranges and their spellings. numpy loads only for `DType.numpy`."""

from __future__ import annotations

from enum import StrEnum
from functools import cache
from math import gcd
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from rocke.errors import InputError, did_you_mean

if TYPE_CHECKING:
    import numpy as np

Kind = Literal["float", "int", "uint", "bool"]


class DType(StrEnum):
    """An element type. It equals each of its spellings, and hashes as its canonical name."""

    bits: int
    kind: Kind
    numpy_name: str

    def __new__(cls, name: str, bits: int = 0, kind: Kind = "float", numpy_name: str = "") -> DType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.bits = bits
        member.kind = kind
        member.numpy_name = numpy_name
        return member

    FP64 = "fp64", 64, "float", "float64"
    FP32 = "fp32", 32, "float", "float32"
    TF32 = "tf32", 32, "float", "float32"
    FP16 = "fp16", 16, "float", "float16"
    BF16 = "bf16", 16, "float", "bfloat16"
    FP8 = "fp8e4m3", 8, "float", "float8_e4m3fn"
    BF8 = "bf8e5m2", 8, "float", "float8_e5m2"
    FP8_FNUZ = "fp8e4m3fnuz", 8, "float", "float8_e4m3fnuz"
    BF8_FNUZ = "bf8e5m2fnuz", 8, "float", "float8_e5m2fnuz"
    FP6 = "fp6e2m3", 6, "float", "float6_e2m3fn"
    BF6 = "fp6e3m2", 6, "float", "float6_e3m2fn"
    FP4 = "fp4e2m1", 4, "float", "float4_e2m1fn"
    E8M0 = "e8m0", 8, "float", "float8_e8m0fnu"
    E5M3 = "e5m3", 8, "float", "uint8"  # No array library has it, so arrays hold its codes.
    I64 = "i64", 64, "int", "int64"
    I32 = "i32", 32, "int", "int32"
    I16 = "i16", 16, "int", "int16"
    I8 = "i8", 8, "int", "int8"
    I4 = "i4", 4, "int", "int4"
    U64 = "u64", 64, "uint", "uint64"
    U32 = "u32", 32, "uint", "uint32"
    U16 = "u16", 16, "uint", "uint16"
    U8 = "u8", 8, "uint", "uint8"
    U4 = "u4", 4, "uint", "uint4"
    BOOL = "bool", 8, "bool", "bool"

    def __repr__(self) -> str:
        return repr(self.value)

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        if isinstance(other, str | type) or "dtype" in type(other).__name__.lower():
            return find_dtype(other) is self
        return NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def mantissa_bits(self) -> int:
        """The significant bits after the leading one. An integer type has them too: 6 for i8."""
        if self.is_float:
            return _FLOAT_RANGES[self].mantissa_bits
        return integer_range(self)[-1].bit_length() - 1

    @property
    def exponent_bias(self) -> int:
        """For a float type only."""
        return _FLOAT_RANGES[self].bias

    @property
    def largest(self) -> float:
        """The largest finite value."""
        if self.is_float:
            return _FLOAT_RANGES[self].largest
        return float(integer_range(self)[-1])

    @property
    def smallest(self) -> float:
        """The smallest value above zero, which is subnormal if the type has a mantissa."""
        if not self.is_float:
            return 1.0
        if self is DType.E8M0:
            return 2.0**-self.exponent_bias
        return 2.0 ** (1 - self.exponent_bias - self.mantissa_bits)

    @property
    def numpy(self) -> np.dtype[Any]:
        """The array type that holds one element, unpacked."""
        import ml_dtypes
        import numpy as np

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.numpy_name, self.numpy_name))
        return dtype


class _FloatRange(NamedTuple):
    mantissa_bits: int
    bias: int
    largest: float


_FLOAT_RANGES = {
    DType.FP64: _FloatRange(mantissa_bits=52, bias=1023, largest=(2 - 2.0**-52) * 2.0**1023),
    DType.FP32: _FloatRange(mantissa_bits=23, bias=127, largest=(2 - 2.0**-23) * 2.0**127),
    DType.TF32: _FloatRange(mantissa_bits=10, bias=127, largest=(2 - 2.0**-10) * 2.0**127),
    DType.FP16: _FloatRange(mantissa_bits=10, bias=15, largest=65504.0),
    DType.BF16: _FloatRange(mantissa_bits=7, bias=127, largest=(2 - 2.0**-7) * 2.0**127),
    DType.FP8: _FloatRange(mantissa_bits=3, bias=7, largest=448.0),
    DType.BF8: _FloatRange(mantissa_bits=2, bias=15, largest=57344.0),
    DType.FP8_FNUZ: _FloatRange(mantissa_bits=3, bias=8, largest=240.0),
    DType.BF8_FNUZ: _FloatRange(mantissa_bits=2, bias=16, largest=57344.0),
    DType.FP6: _FloatRange(mantissa_bits=3, bias=1, largest=7.5),
    DType.BF6: _FloatRange(mantissa_bits=2, bias=3, largest=28.0),
    DType.FP4: _FloatRange(mantissa_bits=1, bias=1, largest=6.0),
    DType.E8M0: _FloatRange(mantissa_bits=0, bias=127, largest=2.0**127),
    DType.E5M3: _FloatRange(mantissa_bits=3, bias=15, largest=114688.0),
}


def integer_range(dtype: DType) -> range:
    """The values of an integer type."""
    lowest = -(1 << (dtype.bits - 1)) if dtype.kind == "int" else 0
    return range(lowest, lowest + (1 << dtype.bits))


def elements_per_byte_group(dtype: DType) -> int:
    """The fewest packed elements that fill whole bytes: 2 of 4 bits, 4 of 6 bits, or else 1."""
    return 8 // gcd(dtype.bits, 8)


_OTHER_SPELLINGS = {
    DType.FP64: "f64 double",
    DType.FP32: "f32 float single",
    DType.TF32: "xf32 tfloat32",
    DType.FP16: "f16 half",
    DType.FP8: "fp8 f8 e4m3 e4m3fn fp8e4m3fn f8e4m3 f8e4m3fn fp8e4nv",
    DType.BF8: "bf8 e5m2 fp8e5m2 f8e5m2 fp8e5",
    DType.FP8_FNUZ: "fp8fnuz e4m3fnuz f8e4m3fnuz fp8e4b8",
    DType.BF8_FNUZ: "bf8fnuz e5m2fnuz fp8e5m2fnuz f8e5m2fnuz fp8e5b16",
    DType.FP6: "fp6 f6 e2m3 f6e2m3 f6e2m3fn",
    DType.BF6: "bf6 e3m2 bf6e3m2 f6e3m2 f6e3m2fn",
    DType.FP4: "fp4 f4 e2m1 f4e2m1 f4e2m1fn float4e2m1fnx2",
    DType.E8M0: "ue8m0 e8m0fnu f8e8m0 f8e8m0fnu",
    DType.E5M3: "ue5m3",
    DType.I32: "int s32",
    DType.I8: "s8",
    DType.I4: "s4",
    DType.BOOL: "i1",
}


@cache
def _spellings() -> dict[str, DType]:
    # Reversed, so that fp32 wins "float32" from tf32; u8 takes its name back from e5m3.
    table = {d.numpy_name.replace("_", ""): d for d in reversed(DType)} | {"uint8": DType.U8}
    table |= {word: d for d, words in _OTHER_SPELLINGS.items() for word in words.split()}
    return table | {d.value: d for d in DType}


def dtype_spelling(dtype: object) -> str:
    """The name of a string, numpy, ml_dtypes or torch dtype, without case or punctuation."""
    if isinstance(dtype, str):
        name = str(dtype)
    elif isinstance(dtype, type):
        name = dtype.__name__
    else:
        name = str(getattr(dtype, "name", dtype))
    return name.strip().lower().removeprefix("torch.").replace("_", "").replace("-", "")


def find_dtype(dtype: object) -> DType | None:
    return dtype if isinstance(dtype, DType) else _spellings().get(dtype_spelling(dtype))


def normalize_dtype(dtype: object) -> DType:
    """The canonical name of a dtype, given in any usual spelling. It never depends on a target."""
    found = find_dtype(dtype)
    if found is None:
        advice = did_you_mean(dtype_spelling(dtype), map(str, DType))
        raise InputError(f"unknown dtype {dtype!r}", fix=advice)
    return found
