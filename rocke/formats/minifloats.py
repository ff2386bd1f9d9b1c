"""How the narrow float types are encoded, for the host's codec and for kernels."""

from typing import NamedTuple

from rocke.dtypes import DType


class Minifloat(NamedTuple):
    """A float type with subnormals. `nan_code` is the NaN that `encode` writes."""

    dtype: DType
    nan_code: int | None
    signed: bool = True
    negative_zero: bool = True

    @property
    def mantissa_bits(self) -> int:
        return self.dtype.mantissa_bits

    @property
    def bias(self) -> int:
        return self.dtype.exponent_bias

    @property
    def largest(self) -> float:
        return self.dtype.largest


MINIFLOATS = {
    minifloat.dtype: minifloat
    for minifloat in (
        Minifloat(DType.FP8, nan_code=0x7F),
        Minifloat(DType.BF8, nan_code=0x7F),
        Minifloat(DType.FP8_FNUZ, nan_code=0x80, negative_zero=False),
        Minifloat(DType.BF8_FNUZ, nan_code=0x80, negative_zero=False),
        Minifloat(DType.FP6, nan_code=None),
        Minifloat(DType.BF6, nan_code=None),
        Minifloat(DType.FP4, nan_code=None),
        Minifloat(DType.E5M3, nan_code=0xFF, signed=False),
        Minifloat(DType.FP16, nan_code=0x7E00),
        Minifloat(DType.BF16, nan_code=0x7FC0),
    )
}


def is_narrow_float(dtype: DType) -> bool:
    """Whether it is a float of up to 8 bits with a mantissa, which E8M0 is not."""
    return dtype.bits <= 8 and dtype in MINIFLOATS
