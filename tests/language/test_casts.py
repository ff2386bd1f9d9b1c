"""astype between all types, against ml_dtypes, the host's codec and exact arithmetic."""

from fractions import Fraction
from functools import partial
from itertools import cycle

import ml_dtypes
import numpy as np
import pytest
from language.support import TARGETS, assert_same_floats
from numpy.testing import assert_array_equal
from system_tools import llvm_tool

import rocke as rk
from rocke.dtypes import DType
from rocke.formats.codec import decode, encode

SIZE = 256
FRACTION_BITS = {DType.FP64: 52, DType.FP32: 23, DType.TF32: 10, DType.FP16: 10, DType.BF16: 7}


def storage(dtype):
    """How a test passes a type: its codes, for the floats that numpy does not have."""
    return np.dtype(np.uint8) if dtype.is_float and dtype.bits <= 8 else dtype.numpy


def exact(array, dtype):
    if dtype.is_float and dtype.bits <= 8:
        return decode(array, dtype).tolist()
    with np.errstate(invalid="ignore"):
        return array.astype(
            float if dtype.is_float else "u8" if dtype.kind == "uint" else "i8"
        ).tolist()


def limits(dtype):
    low = -(1 << dtype.bits - 1) if dtype.kind == "int" else 0
    return low, low + (1 << dtype.bits) - 1


def samples(dtype):
    """Every code of a narrow type. For the others: limits, ties, and the neighbours of ties."""
    if dtype is DType.BOOL:
        return np.arange(SIZE) % 3 == 0
    if dtype.bits <= 8:
        return (np.arange(SIZE) % 2**dtype.bits).astype(np.uint8).view(storage(dtype))
    if dtype.is_integer:
        ties = [
            (1 << top) + (1 << top - bits)
            for top in (8, 14, 30, 62)
            for bits in (4, 8, 11, 24)
            if bits < top
        ]
        edges = [0, 1, 3, 7, 8, 127, 128, 255, 448, 464, 65504, 65520, 2**31, 2**63, *ties]
        values = [sign * edge + step for edge in edges for sign in (1, -1) for step in (-1, 0, 1)]
        return np.resize(np.array([v % 2**64 for v in values], np.uint64), SIZE).astype(dtype.numpy)
    ties = [1 + odd * 2.0**-bits for bits in (1, 2, 3, 4, 8, 11, 24) for odd in (1, 3)]
    small = [2.0**-n for n in (2, 4, 10, 17, 18, 25, 127, 134, 150)]
    edges = [0, 0.5, 7.5, 127.5, 248, 255.5, 464, 61440, 65520, 2**31, 2**32, 2**63, 2**64, 3.4e38]
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.array([*ties, *small, *edges, 1.5 * 2.0**-127, np.inf], float).astype(
            dtype.numpy
        )
        bits, unit = values.view(f"u{dtype.bits // 8}"), 1 << 13 * (dtype is DType.TF32)
        bits = bits // unit * unit
        values = np.concatenate([bits, bits + unit, np.maximum(bits, unit) - unit]).view(
            dtype.numpy
        )
        return np.resize(np.concatenate([values, -values]), SIZE)


def rounded(value, dtype):
    """To nearest even, with one rounding."""
    if not np.isfinite(float(value)) or value == 0:
        return float(value)
    lowest, highest = {DType.FP64: (-1022, 1024), DType.FP16: (-14, 16)}.get(dtype, (-126, 128))
    top = abs(value).bit_length() if isinstance(value, int) else int(np.frexp(value)[1])
    step = Fraction(2) ** (max(top - 1, lowest) - FRACTION_BITS[dtype])
    result = abs(round(Fraction(value) / step) * step)
    return np.copysign(float(result) if result < 2**highest else np.inf, float(value))


def converted(values, source, dtype):
    if dtype is DType.BOOL:
        return [value != 0 for value in values]
    if dtype in FRACTION_BITS:
        return [rounded(value, dtype) for value in values]
    if dtype.is_float:
        return decode(encode(np.array(values, float), dtype), dtype)
    low, high = limits(dtype)
    if source.is_float:
        return [0 if value != value else int(min(max(value, low), high)) for value in values]
    return [(value - low) % 2**dtype.bits + low for value in values]


def convert_to_all(source, target):
    given = samples(source)
    outputs = {dtype: np.zeros(SIZE, storage(dtype)) for dtype in DType}
    with rk.Builder("casts", {"x": given, **outputs}) as builder:
        x, *tensors = builder.parameters
        tile = rk.load(x, 0, SIZE)
        tile = tile if tile.dtype is source else tile.view(source)
        for dtype, tensor in zip(DType, tensors, strict=True):
            result = tile.astype(dtype)
            rk.store(tensor, 0, result if tensor.dtype is dtype else result.view(tensor.dtype))
    return (
        builder.kernel().compile(given, *outputs.values(), target=target, waves=2),
        given,
        outputs,
    )


# The sources take turns on the targets. bf16 is made in software on gfx942, but not on gfx950.
CASES = [*zip(DType, cycle(TARGETS)), *((source, "sm_90") for source in (DType.FP32, DType.FP4))]


@pytest.mark.parametrize(("source", "target"), [*CASES, (DType.FP32, "gfx942")])
def test_every_type_converts_to_every_other(source, target, device):
    built, given, outputs = convert_to_all(source, target)
    arguments, values = (given, *outputs.values()), exact(given, source)
    runs = [partial(built.run, device=device), partial(built.simulate, optimize=True)]
    if source in (DType.FP64, DType.I64, DType.FP4) and target != "sm_90":
        llvm_tool("clang")
        runs.append(partial(built.run, device=device, emitter="hip"))
    for run in runs:
        for out in outputs.values():
            out.view(np.uint8)[:] = 1
        run(1, *arguments)
        for dtype, out in outputs.items():
            print(dtype, run.keywords)
            expected = values if dtype is source else converted(values, source, dtype)
            if dtype.is_float:
                assert_same_floats(exact(out, dtype), expected)
            else:
                assert exact(out, dtype) == expected


@rk.kernel
def cast(x, out, SIZE: rk.Const):
    rk.store(out, 0, rk.load(x, 0, SIZE).astype(out.dtype))


@pytest.mark.parametrize("name", ["bf16", "fp8", "bf8", "fp8fnuz", "bf8fnuz", "fp6", "bf6", "fp4"])
def test_values_in_range_round_as_in_ml_dtypes(name):
    dtype = rk.normalize_dtype(name).numpy
    top = min(float(ml_dtypes.finfo(dtype).max), 1e5)
    # Five significant bits, so that ties are common.
    x = (
        (np.arange(-32, 32) * np.exp2(np.arange(-22, 10))[:, None])
        .astype("f4")
        .ravel()
        .clip(-top, top)
    )
    out = np.zeros(x.shape, dtype)
    cast[1](x, out, x.size, target="gfx1100")
    assert_array_equal(out.view(np.uint8), x.astype(dtype).view(np.uint8))


@pytest.mark.parametrize(("dtype", "most"), [("bf16", 19), ("fp16", 17)])
def test_packed_fp4_widens_a_word_at_a_time(dtype, most):
    codes = np.random.default_rng(0).integers(0, 256, 1024, np.uint8)
    x, out = rk.ScaledTensor(codes, None, "fp4"), np.zeros(2048, rk.normalize_dtype(dtype).numpy)
    built = cast[1](x, out, 2048, target="gfx942", waves=1)
    assert_same_floats(out, x.dequantize())
    addressing, words = 10, 4
    assert built.isa.count("\tv_") <= addressing + words * most


@rk.kernel
def unpack_integers(x, out, F: rk.Const):
    rk.store(out, 0, F(rk.load(x, 0, 1024)).astype(out.dtype))


SHORT_INTEGERS = [
    lambda x: ((x >> 4) & 15) - 8,  # wraps if it is unsigned
    lambda x: (x & 511) + (x >> 23),
    lambda x: x & 4095,
    lambda x: (x >> 7) + 1,
]


@pytest.mark.parametrize("function", SHORT_INTEGERS)
@pytest.mark.parametrize(
    ("source", "dtype"), [("int32", "bf16"), ("uint32", "bf16"), ("int32", "fp16")]
)
def test_integers_of_a_known_range_still_round_once(function, source, dtype):
    dtype = rk.normalize_dtype(dtype)
    x = np.random.default_rng(0).integers(0, 2**32, 1024).astype(source)
    out = np.zeros(1024, dtype.numpy)
    built = unpack_integers[1](x, out, function, target="gfx942")
    assert_same_floats(out, [rounded(value, dtype) for value in function(x).tolist()])
    assert "f64" not in built.isa
