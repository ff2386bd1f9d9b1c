"""Quantising and dequantising tiles with plain operations, step for step as the host does."""

from __future__ import annotations

from rocke.dtypes import DType
from rocke.formats.block import BlockFormat, block_extents
from rocke.ir.builder import IRBuilder
from rocke.ir.nodes import Value
from rocke.ir.ops import Fma
from rocke.passes.scales.memrefs import Scaled, repeat

_INFINITY_BITS = 0x7F800000


def dequantize(ir: IRBuilder, tile: Scaled, dtype: DType) -> Value:
    """The exact product, rounded once. Only a factor of fp32 can make an fp32 product inexact."""
    inexact = [x for x in (tile.scales, tile.tensor_scale) if x and x.tile.dtype is DType.FP32]
    working = DType.FP64 if dtype is DType.FP64 or len(inexact) > 1 else DType.FP32
    values = ir.op("cast", tile.data, dtype=working)
    for factor in filter(None, (tile.scales, tile.tensor_scale)):
        wide, shape = ir.op("cast", factor, dtype=working), values.tile.shape
        wide = repeat(ir, wide, shape) if wide.is_tile else ir.expand(wide, shape)
        if factor in inexact and working is DType.FP32 and dtype is not DType.FP32:
            values = _product_rounded_to_odd(ir, values, wide)
        else:
            values = ir.op("mul", values, wide)
    return ir.op("cast", values, dtype=dtype)


def _product_rounded_to_odd(ir: IRBuilder, a: Value, b: Value) -> Value:
    """So that rounding it to a narrower type gives what one rounding of the exact product would."""
    number, product = ir.with_number, ir.op("mul", a, b)
    error = ir.value(Fma(a, b, product, negated="addend"))
    bits, error_bits = (ir.op("bitcast", value, dtype=DType.I32) for value in (product, error))
    towards_zero = ir.op("add", bits, number("shr", ir.op("xor", bits, error_bits), 31))
    odd = ir.op("bitcast", number("or", towards_zero, 1), dtype=DType.FP32)
    return ir.op("where", number("gt", ir.op("abs", error), 0), odd, product)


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
) -> Scaled:
    from rocke.formats.quantizer import SMALLEST_SCALE, e8m0_rule, element_limit

    shape, number = values.tile.shape, ir.with_number
    # As integers, magnitudes keep their order and NaN is the largest.
    magnitudes = number("and", ir.op("bitcast", values, dtype=DType.I32), 0x7FFFFFFF)
    amax = _block_maxima(ir, magnitudes, block_extents(format, len(shape), axis))
    finite = number("lt", amax, _INFINITY_BITS)
    if format.scale is DType.E8M0:
        carry, emax = e8m0_rule(format.element, rule)
        exponent = number("shr", number("add", number("minimum", amax, _INFINITY_BITS), carry), 23)
        codes = number("minimum", number("maximum", number("sub", exponent, emax), 0), 254)
        inverse = ir.op("cast", ir.op("sub", ir.full(codes.tile, 254), codes), dtype=DType.U8)
        scales, factor = (
            ir.op("bitcast", byte, dtype=DType.E8M0)
            for byte in (ir.op("cast", codes, dtype=DType.U8), inverse)
        )
        scaled = ir.op("mul", values, repeat(ir, ir.op("cast", factor, dtype=DType.FP32), shape))
    else:
        whole = tensor_scale and ir.expand(tensor_scale, amax.tile.shape)
        wanted = number(
            "div", ir.op("bitcast", amax, dtype=DType.FP32), element_limit(format.element)
        )
        wanted = ir.op("div", wanted, whole) if whole else wanted
        scales = _encode(ir, number("maximum", wanted, SMALLEST_SCALE[format.scale]), format.scale)
        divisor = ir.op("cast", scales, dtype=DType.FP32)
        divisor = ir.op("mul", divisor, whole) if whole else divisor
        scaled = ir.op("div", values, repeat(ir, divisor, shape))
    scaled = ir.op("where", repeat(ir, finite, shape), scaled, ir.full(scaled.tile, 0))
    scales = ir.op("where", finite, scales, ir.full(scales.tile, float("nan")))
    for_each_row = tuple(
        size // format.block_k if at == axis else size for at, size in enumerate(shape)
    )
    data = _encode(ir, scaled, format.element)
    return Scaled(data, repeat(ir, scales, for_each_row), tensor_scale, whole_row_blocks=True)


def _encode(ir: IRBuilder, values: Value, dtype: DType) -> Value:
    """Round to nearest even and saturate, which a cast does only for floats of up to 8 bits."""
    if dtype.is_float and dtype.bits == 16:
        top = dtype.largest
        values = ir.with_number("maximum", ir.with_number("minimum", values, top), -top)
    elif dtype.is_integer:
        values = ir.op("arith.rint", values)
    return ir.op("cast", values, dtype=dtype)
