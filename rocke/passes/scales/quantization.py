"""Quantising and dequantising tiles with elementwise operations, step for step as the host does."""

from __future__ import annotations

import math

from rocke.dtypes import DType, integer_range
from rocke.formats.block import BlockFormat, block_extents
from rocke.formats.minifloats import is_narrow_float
from rocke.ir.builder import IRBuilder
from rocke.ir.nodes import Value
from rocke.ir.ops import BYTE_SCALES, SCALED_TYPES, Cast, Fma, ScaleDown, ScaleUp
from rocke.ir.types import Shape, TileType
from rocke.passes.scales.arrays import or_zero
from rocke.passes.scales.block_scales import repeat
from rocke.passes.scales.memrefs import Scaled

_INFINITY_BITS = 0x7F800000
_BEYOND_CODES = 2.0**24


def dequantize(ir: IRBuilder, tile: Scaled, dtype: DType, packs_halves: bool) -> Value:
    """The exact product, rounded once. Only a factor of fp32 can make an fp32 product inexact."""
    if tile.inside:
        values = dequantize(ir, tile._replace(inside=None), dtype, packs_halves)
        return or_zero(ir, tile.inside, values)
    factors = [x for x in (tile.scales, tile.tensor_scale) if x]
    inexact = [x for x in factors if x.tile.dtype is DType.FP32]
    working = DType.FP64 if dtype is DType.FP64 or len(inexact) > 1 else DType.FP32
    values = tile.data
    has_byte_scales = tile.scales is not None and tile.scales.tile.dtype in BYTE_SCALES
    if has_byte_scales and is_narrow_float(values.tile.dtype) and working is DType.FP32:
        scales = repeat(ir, factors.pop(0), values.tile.shape)
        if dtype in SCALED_TYPES and not factors:
            return ir.value(ScaleUp(values, scales, dtype))
        values = ir.value(ScaleUp(values, scales, working))
    elif packs_halves and values.tile.dtype.is_integer and values.tile.dtype.bits == 4:
        if dtype.bits == 16 and [x.tile.dtype for x in factors] == [dtype]:
            working = dtype
        integers = _unscaled(ir, tile, working if working.bits == 16 else DType.BF16)
        values = ir.op("cast", integers, dtype=working)
    else:
        values = _unscaled(ir, tile, working)
    for factor in factors:
        wide, shape = ir.op("cast", factor, dtype=working), values.tile.shape
        wide = repeat(ir, wide, shape) if wide.is_tile else ir.expand(wide, shape)
        if factor in inexact and working is DType.FP32 and dtype is not DType.FP32:
            values = _product_rounded_to_odd(ir, values, wide)
        else:
            values = ir.op("mul", values, wide)
    return ir.op("cast", values, dtype=dtype)


def _unscaled(ir: IRBuilder, tile: Scaled, dtype: DType) -> Value:
    """The elements less their zero points, as a type that holds them."""
    values = ir.op("cast", tile.data, dtype=dtype)
    if tile.zero_points is None:
        return values
    zero_points = ir.op("cast", tile.zero_points, dtype=dtype)
    return ir.op("sub", values, repeat(ir, zero_points, values.tile.shape))


def _product_rounded_to_odd(ir: IRBuilder, a: Value, b: Value) -> Value:
    """So that rounding it to a narrower type gives what one rounding of the exact product would."""
    number, product = ir.with_number, ir.op("mul", a, b)
    error = ir.value(Fma(a, b, product, negated="addend"))
    bits, error_bits = (ir.op("bitcast", value, dtype=DType.I32) for value in (product, error))
    towards_zero = ir.op("add", bits, number("shr", ir.op("xor", bits, error_bits), 31))
    odd = ir.op("bitcast", number("or", towards_zero, 1), dtype=DType.FP32)
    return ir.op("where", number("gt", ir.op("abs", error), 0), odd, product)


def _magnitude_bits(ir: IRBuilder, values: Value) -> Value:
    """As integers, magnitudes keep their order and NaN is the largest."""
    return ir.with_number("and", ir.op("bitcast", values, dtype=DType.I32), 0x7FFFFFFF)


def _block_maxima(ir: IRBuilder, magnitudes: Value, extents: tuple[int, ...]) -> Value:
    for axis, extent in enumerate(extents):
        if extent > 1:
            shape = magnitudes.tile.shape
            split = (*shape[:axis], shape[axis] // extent, extent, *shape[axis + 1 :])
            blocks = ir.op("reshape", magnitudes, shape=split)
            magnitudes = ir.op("reduce", blocks, kind="max", axis=axis + 1)
    return magnitudes


def quantize(
    ir: IRBuilder,
    values: Value,
    tensor_scale: Value | None = None,
    *,
    format: BlockFormat,
    axis: int,
    rule: str,
    packs_halves: bool,
) -> Scaled:
    """`packs_halves` says that the target computes with pairs of 16-bit floats."""
    from rocke.formats.quantizer import SMALLEST_SCALE, e8m0_rule, element_limit

    if format.zero_point:
        return _quantize_with_zero_points(ir, values, format, axis)
    shape, number = values.tile.shape, ir.with_number
    extents, source = block_extents(format, len(shape), axis), _unwidened(values)
    if packs_halves and source.tile.dtype.bits == 16:
        largest = _block_maxima(ir, ir.op("abs", source), extents)
        amax = _magnitude_bits(ir, ir.op("cast", largest, dtype=DType.FP32))
    else:
        amax = _block_maxima(ir, _magnitude_bits(ir, values), extents)
    finite = number("lt", amax, _INFINITY_BITS)
    whole = tensor_scale and ir.expand(tensor_scale, amax.tile.shape)
    if format.scale is DType.E8M0:
        carry, emax = e8m0_rule(format.element, rule)
        exponent = number("shr", number("add", number("minimum", amax, _INFINITY_BITS), carry), 23)
        codes = number("minimum", number("maximum", number("sub", exponent, emax), 0), 254)
        scales = _as_e8m0(ir, codes)
    else:
        wanted = number(
            "div", ir.op("bitcast", amax, dtype=DType.FP32), element_limit(format.element)
        )
        wanted = ir.op("div", wanted, whole) if whole else wanted
        scales = _encode(ir, number("maximum", wanted, SMALLEST_SCALE[format.scale]), format.scale)
    finite_scales = scales
    scales = ir.op("where", finite, scales, ir.full(scales.tile, float("nan")))
    if format.scale is DType.E8M0 and is_narrow_float(format.element):
        data = ir.value(ScaleDown(source, repeat(ir, scales, shape), format.element))
    elif format.scale is not DType.E8M0 and format.element.bits <= 8:
        divisor = _divisor(ir, finite_scales, whole)
        quotients = _quotients(ir, values, divisor, _may_saturate(format))
        data = _encode_if_finite(ir, quotients, finite, format.element)
    else:
        if format.scale is DType.E8M0:
            inverse = _as_e8m0(ir, ir.op("sub", ir.full(codes.tile, 254), codes))
            factor = ir.op("cast", inverse, dtype=DType.FP32)
            scaled = ir.op("mul", values, repeat(ir, factor, shape))
        else:
            scaled = ir.op("div", values, repeat(ir, _divisor(ir, finite_scales, whole), shape))
        scaled = ir.op("where", repeat(ir, finite, shape), scaled, ir.full(scaled.tile, 0))
        data = _encode(ir, scaled, format.element)
    scales = _for_each_row(ir, scales, shape, format, axis)
    return Scaled(data, scales, tensor_scale, whole_row_blocks=True)


def _quantize_with_zero_points(
    ir: IRBuilder, values: Value, format: BlockFormat, axis: int
) -> Scaled:
    from rocke.formats.quantizer import SMALLEST_SCALE

    shape, number = values.tile.shape, ir.with_number
    extents, elements = block_extents(format, len(shape), axis), integer_range(format.element)
    steps = len(elements) - 1
    # These maxima are NaN if any value is.
    above, below = (
        number("maximum", _block_maxima(ir, side, extents), 0)
        for side in (values, ir.op("neg", values))
    )
    wanted = ir.op("add", number("div", above, steps), number("div", below, steps))
    finite = number("lt", wanted, math.inf)
    scales = _encode(ir, number("maximum", wanted, SMALLEST_SCALE[format.scale]), format.scale)
    divisor = _divisor(ir, scales, None)
    shift = number("minimum", ir.op("arith.rint", ir.op("div", below, divisor)), steps)
    shift = number("add", shift, elements.start)
    quotients = ir.op("arith.rint", _quotients(ir, values, divisor, _may_saturate(format)))
    shifted = ir.op("add", quotients, repeat(ir, shift, shape))
    data, zero_points = (_encode_if_finite(ir, x, finite, format.element) for x in (shifted, shift))
    scales = ir.op("where", finite, scales, ir.full(scales.tile, math.nan))
    scales, zero_points = (_for_each_row(ir, x, shape, format, axis) for x in (scales, zero_points))
    return Scaled(data, scales, None, whole_row_blocks=True, zero_points=zero_points)


def _for_each_row(
    ir: IRBuilder, of_blocks: Value, shape: Shape, format: BlockFormat, axis: int
) -> Value:
    sizes = tuple(size // format.block_k if at == axis else size for at, size in enumerate(shape))
    return repeat(ir, of_blocks, sizes)


def _may_saturate(format: BlockFormat) -> bool:
    """Such a scale can leave quotients far beyond the elements' range."""
    return format.scale not in (DType.FP32, DType.BF16)


def _divisor(ir: IRBuilder, scales: Value, tensor_scale: Value | None) -> Value:
    divisor = ir.op("cast", scales, dtype=DType.FP32)
    return ir.op("mul", divisor, tensor_scale) if tensor_scale else divisor


def _quotients(ir: IRBuilder, values: Value, divisor: Value, may_overflow: bool) -> Value:
    """As a division gives them, wherever a type of up to 8 bits can tell, with one for each block.

    The product with the rounded reciprocal, corrected once by its remainder, is the rounded
    quotient. A power of two first brings the divisor near 1, so that no remainder underflows.
    """
    shape, number = values.tile.shape, ir.with_number
    exponent = number("and", ir.op("bitcast", divisor, dtype=DType.I32), _INFINITY_BITS)
    inverse = number("maximum", ir.op("sub", ir.full(exponent.tile, 254 << 23), exponent), 1 << 23)
    power = ir.op("bitcast", inverse, dtype=DType.FP32)
    divisor = ir.op("mul", divisor, power)
    reciprocal = repeat(ir, ir.op("div", ir.full(divisor.tile, 1), divisor), shape)
    values = ir.op("mul", values, repeat(ir, power, shape))
    if may_overflow:
        values = number("maximum", number("minimum", values, _BEYOND_CODES), -_BEYOND_CODES)
    estimate = ir.op("mul", values, reciprocal)
    # With these signs, a zero keeps its own.
    excess = ir.value(Fma(estimate, repeat(ir, divisor, shape), values, negated="addend"))
    return ir.value(Fma(excess, reciprocal, estimate, negated="product"))


def _encode_if_finite(ir: IRBuilder, quotients: Value, finite: Value, dtype: DType) -> Value:
    """A block that is not finite gets codes 0."""
    shape = quotients.tile.shape
    if is_narrow_float(dtype):  # The NaN scale clears whole words.
        one, nan = (ir.full(TileType(DType.E8M0, finite.tile.shape), n) for n in (1.0, math.nan))
        scales = repeat(ir, ir.op("where", finite, one, nan), shape)
        return ir.value(ScaleDown(quotients, scales, dtype))
    kept = ir.op("where", repeat(ir, finite, shape), quotients, ir.full(quotients.tile, 0))
    return _encode(ir, kept, dtype)


def _as_e8m0(ir: IRBuilder, codes: Value) -> Value:
    return ir.op("bitcast", ir.op("cast", codes, dtype=DType.U8), dtype=DType.E8M0)


def _unwidened(values: Value) -> Value:
    """The 16-bit floats from which fp32 values come, if they do."""
    op = values.op
    return op.source if isinstance(op, Cast) and op.source.tile.dtype in SCALED_TYPES else values


def _encode(ir: IRBuilder, values: Value, dtype: DType) -> Value:
    """Round to nearest even and saturate, which a cast does only for floats of up to 8 bits."""
    if dtype.is_float and dtype.bits == 16:
        top = dtype.largest
        values = ir.with_number("maximum", ir.with_number("minimum", values, top), -top)
    elif dtype.is_integer:
        values = ir.op("arith.rint", values)
    return ir.op("cast", values, dtype=dtype)
