"""The parameters of the narrow float types, for the host's codec and for kernels."""

from typing import NamedTuple

from rocke.dtypes import DType


class Minifloat(NamedTuple):
    """A float type with subnormals. `nan_code` is the NaN that `encode` writes."""

    mantissa_bits: int
    bias: int
    largest: float
    nan_code: int | None
    signed: bool = True
    negative_zero: bool = True


MINIFLOATS = {
    DType.FP8: Minifloat(3, 7, 448.0, 0x7F),
    DType.BF8: Minifloat(2, 15, 57344.0, 0x7F),
    DType.FP8_FNUZ: Minifloat(3, 8, 240.0, 0x80, negative_zero=False),
    DType.BF8_FNUZ: Minifloat(2, 16, 57344.0, 0x80, negative_zero=False),
    DType.FP6: Minifloat(3, 1, 7.5, None),
    DType.BF6: Minifloat(2, 3, 28.0, None),
    DType.FP4: Minifloat(1, 1, 6.0, None),
    DType.E5M3: Minifloat(3, 15, 114688.0, 0xFF, signed=False),
    DType.FP16: Minifloat(10, 15, 65504.0, 0x7E00),
    DType.BF16: Minifloat(7, 127, 255 * 2.0**120, 0x7FC0),
}
