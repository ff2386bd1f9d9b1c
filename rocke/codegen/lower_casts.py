"""Lowers conversions of tiles: by the target's instructions if it has them, or else in software."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from rocke.catalog.conversions import Conversion, conversions_of
from rocke.codegen import casts
from rocke.codegen.arithmetic import elementwise
from rocke.codegen.backends.amdgcn import median, saturate_conversions
from rocke.codegen.conversions import HALF_WAVE_BIT, Block, Converter, cheapest
from rocke.codegen.expand_fp4 import expand_fp4
from rocke.codegen.narrow_codes import BYTE_TYPE_OF, to_fp4, to_six_bits
from rocke.codegen.shift_fp4 import as_pair, e8m0_as_pair, scale_mxfp4, shift_fp4
from rocke.codegen.state import State
from rocke.codegen.tiles import Element, LaneTile, node_of, pack, unpack
from rocke.codegen.values import Values
from rocke.codegen.widen_int4 import widen_int4
from rocke.dtypes import DType
from rocke.formats.minifloats import MINIFLOATS, is_narrow_float
from rocke.ir import ops
from rocke.ir.lane import F32, Node
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.scan_ops import Combining
from rocke.ir.types import TileType

_HALVES = (DType.FP16, DType.BF16)
_NAN_SCALE = 255
_ABOVE_ZERO_BYTES = (0x01040004, 0x03040204)


def choose_overflow_mode(state: State, function: Function) -> None:
    """Let conversions to 8 bits saturate by themselves, if the mode for that changes nothing else.

    It also changes what overflows in 16 bits, and in matrix instructions. LLVM would move those
    across a switch, so the mode holds for the whole kernel or not at all.
    """
    all_ops = list(function.body.walk())
    gains = any(
        instruction.overflow in _saturating_modes(is_finite=isinstance(op, ops.ScaleDown))
        for op in all_ops
        if isinstance(op, ops.Cast | ops.ScaleDown) and op.result.is_tile
        for instruction in _instructions(state, "narrow", op.dtype)
    )
    if gains and not any(map(_depends_on_overflow_mode, all_ops)):
        saturate_conversions(state.b)
        state.has_saturating_mode = True


def _saturating_modes(is_finite: bool) -> tuple[str, ...]:
    return ("mode", "finite-mode") if is_finite else ("mode",)


def _depends_on_overflow_mode(op: Op) -> bool:
    if isinstance(op, Combining):
        return any(map(_depends_on_overflow_mode, op.combine.ops))
    if isinstance(op, ops.Elementwise | ops.Reduce) and not isinstance(op, ops.Where | ops.Bitcast):
        return op.result.tile.dtype in _HALVES
    return isinstance(op, ops.AnyMma)


def lower_cast(values: Values, op: ops.Cast | ops.ScaleUp | ops.ScaleDown) -> None:
    state, layout = values.state, values.layout(op.result)
    source, *scales = (values.tile(value)._replace(layout=layout) for value in op.operands)
    if isinstance(op, ops.ScaleUp):
        result = _scale_up(state, source, scales[0], op.dtype, _halves_agree(op.scale))
    elif isinstance(op, ops.ScaleDown):
        result = _scale_down(state, source, scales[0], op.dtype)
    else:
        result = _cast(state, source, op.dtype)
    values[op.result] = result


def _halves_agree(scale: Value) -> bool:
    """Whether both halves of a wave of 32 hold the same scales."""
    while scale.op and scale.op.name in ("reshape", "broadcast"):
        scale = scale.op.operands[0]
    return scale.layout is None or scale.layout.threads[HALF_WAVE_BIT] is None


def _instructions(state: State, direction: str, dtype: DType) -> list[Conversion]:
    # A cautious build may be one whose conversions the verifier refused.
    if not is_narrow_float(dtype) or state.context.options.cautious:
        return []
    return conversions_of(state.target, direction, dtype, state.context.llvm_version)


def _of_type(instructions: Iterable[Conversion], wide: DType) -> list[Conversion]:
    return [each for each in instructions if each.wide is wide]


def _retyped(tile: LaneTile, dtype: DType, elements: list[Element]) -> LaneTile:
    return LaneTile(TileType(dtype, tile.type.shape), tile.layout, elements)


def _remark(state: State, tile: LaneTile, dtype: DType) -> None:
    if not tile.type.shape:
        return
    advice = f"use fp16 or fp32, for which {state.target.gfx} has instructions"
    if is_narrow_float(tile.type.dtype) or is_narrow_float(dtype):
        advice = "convert once outside of loops, or give the narrow tile to mma as it is"
    cause = f"{tile.type.dtype} becomes {dtype} by a software conversion, of several instructions"
    state.remark(cause, advice)


def _cast(state: State, tile: LaneTile, dtype: DType, is_exact: bool = False) -> LaneTile:
    """`is_exact` says that `dtype` holds the values, so that they need no rounding."""
    source = tile.type.dtype
    if source is dtype:
        return tile
    if is_narrow_float(source):
        is_exact = dtype in _HALVES and source.largest <= dtype.largest
        return _cast(state, _widened(state, tile, dtype), dtype, is_exact)
    if is_narrow_float(dtype):
        return _narrowed(state, tile, dtype)
    if source.is_integer and dtype in _HALVES:
        has_pairs = "packed_halves" in state.target.features
        if source.bits == 4 and has_pairs and _is_worth_instructions(tile):
            return _retyped(tile, dtype, widen_int4(state, tile.elements, source, dtype))
        if source.bits <= 8 and not has_pairs:
            return _through_fp32(state, tile, dtype)
        numbers = (casts.widen(state.b, element, source) for element in tile.elements)
        digits = max(casts.integer_digits(number, source.kind == "int") for number in numbers)
        is_exact = min(digits, source.bits) <= dtype.mantissa_bits + 1
    is_exact = is_exact or source is DType.BOOL or (source, dtype) == (DType.E8M0, DType.BF16)
    lacks_bf16 = dtype is DType.BF16 and "bf16_convert" not in state.target.features
    if (lacks_bf16 and not is_exact) or dtype is DType.TF32:
        _remark(state, tile, dtype)
    return _by_element(state, tile, dtype, is_exact)


def _through_fp32(state: State, integers: LaneTile, dtype: DType) -> LaneTile:
    """Integers of up to a byte, which either 16-bit float holds."""
    numbers = _by_element(state, integers, DType.FP32)
    result = _by_element(state, numbers, dtype, is_exact=True)
    for element, number in zip(result.elements, numbers.elements, strict=True):
        state.cast_integers[dtype, element] = integers.type.dtype, number
    return result


def _by_element(state: State, tile: LaneTile, dtype: DType, is_exact: bool = False) -> LaneTile:
    type = TileType(dtype, tile.type.shape)
    return elementwise(state, "cast", {"dtype": dtype}, [tile], type, tile.layout, is_exact)


def _is_worth_instructions(tile: LaneTile) -> bool:
    """A scalar stays in scalar registers, and LLVM folds constants, only in software."""
    return bool(tile.type.shape) and any(
        isinstance(element, tuple) or element.op != "const" for element in tile.elements
    )


def _blocks(tile: LaneTile, scales: LaneTile | None = None) -> list[Block]:
    """A tile's elements by scale: codes in the order in which they lie, and values in the order
    in which their codes are best kept."""
    elements = tile.elements
    if is_narrow_float(tile.type.dtype):
        places = [each if isinstance(each, tuple) else (each, 0) for each in elements]
        ranks = {source: rank for rank, source in enumerate(dict(places))}
        order = sorted(range(len(places)), key=lambda at: (ranks[places[at][0]], places[at][1]))
    else:
        groups = tile.layout.groups(tile.type.shape, tile.layout.packed)
        order = [at for group in groups for at in group.registers]
    members: dict[Element | None, dict[Element, None]] = {}
    for at in order:
        members.setdefault(scales.elements[at] if scales else None, {})[elements[at]] = None
    return [Block(scale, list(distinct)) for scale, distinct in members.items()]


def _in_place(
    tile: LaneTile,
    scales: LaneTile | None,
    dtype: DType,
    blocks: Sequence[Block],
    results: Iterable[list[Element]],
) -> LaneTile:
    """The tile with each element replaced by the result for it in its block."""
    converted = {
        block.scale: dict(zip(block.elements, new, strict=True))
        for block, new in zip(blocks, results, strict=True)
    }
    keys = scales.elements if scales else [None] * len(tile.elements)
    pairs = zip(keys, tile.elements, strict=True)
    return _retyped(tile, dtype, [converted[scale][element] for scale, element in pairs])


def _widened(state: State, tile: LaneTile, wanted: DType) -> LaneTile:
    """Narrow floats as a type that holds them all: `wanted`, or one on the way to it."""
    source = tile.type.dtype
    instructions = _instructions(state, "widen", source)
    if instructions and _is_worth_instructions(tile):
        blocks = _blocks(tile)
        for wide in (wanted, DType.FP32, DType.FP16):
            if instruction := cheapest(_of_type(instructions, wide), blocks):
                results = map(Converter(state, instruction).widen, blocks)
                return _in_place(tile, None, wide, blocks, results)
    if source is DType.BF8 and tile.type.shape:
        blocks = _blocks(tile)
        halves = (_as_high_bytes(state, block.elements) for block in blocks)
        return _in_place(tile, None, DType.FP16, blocks, halves)
    _remark(state, tile, wanted)
    if source is DType.FP4:
        half = DType.FP16 if wanted is DType.FP16 else DType.BF16
        expand = shift_fp4 if "packed_halves" in state.target.features else expand_fp4
        return _retyped(tile, half, expand(state, tile.elements, half))
    return _by_element(state, tile, DType.FP32)


def _as_high_bytes(state: State, codes: Sequence[Element]) -> list[Element]:
    """The fp16 of each bf8, which is its high byte."""
    halves: list[Element] = []
    for start in range(0, len(codes), 4):
        word = pack(state.b, codes[start : start + 4], DType.BF8)
        for selectors in _ABOVE_ZERO_BYTES:
            halves += unpack(state.backend.permute_bytes(0, word, selectors), 2)
    return halves[: len(codes)]


def _saturates(state: State, instruction: Conversion, is_finite: bool) -> bool:
    by_mode = state.has_saturating_mode and instruction.overflow in _saturating_modes(is_finite)
    return by_mode or instruction.overflow == "saturates"


def _narrowed(state: State, tile: LaneTile, dtype: DType) -> LaneTile:
    b, source = state.b, tile.type.dtype
    instructions = _instructions(state, "narrow", dtype) if _is_worth_instructions(tile) else []
    blocks = _blocks(tile) if instructions else []
    has_nan = MINIFLOATS[dtype].nan_code is not None
    exact = [each for each in instructions if has_nan and _saturates(state, each, is_finite=False)]
    instruction = cheapest(_of_type(exact, source), blocks)
    if instruction:
        return _in_place(
            tile, None, dtype, blocks, map(Converter(state, instruction).narrow, blocks)
        )

    def in_fp32(element: Element) -> Node:
        value = casts.convert_value(b, casts.widen(b, element, source), source, dtype)
        if not has_nan and source.is_float:  # No manual says what an instruction makes of NaN.
            value = b.select(b.compare("uno", value, value), 0.0, value)
        return value

    instruction = cheapest(_of_type(instructions, DType.FP32), blocks)
    if instruction is None:
        _remark(state, tile, dtype)
        if dtype is not DType.FP4 or not _is_worth_instructions(tile):
            return _by_element(state, tile, dtype)
        blocks = _blocks(tile)
        codes = (to_fp4(state, [*map(in_fp32, each.elements)], DType.FP32) for each in blocks)
        return _in_place(tile, None, dtype, blocks, codes)

    def prepared(element: Element) -> Node:
        value = in_fp32(element)
        if _saturates(state, instruction, is_finite=not source.is_float):
            return value
        return _clamped(state, value, dtype.largest, keeps_nan=source.is_float)

    converter = Converter(state, instruction)
    results = (converter.narrow(Block(None, [*map(prepared, each.elements)])) for each in blocks)
    return _in_place(tile, None, dtype, blocks, results)


def _clamped(state: State, value: Node, largest: float, keeps_nan: bool) -> Node:
    b = state.b
    if keeps_nan and "nan_maximum" in state.target.features:
        return b.real("minimum", b.real("maximum", value, -largest), largest)
    clamped = median(b, value, b.term(-largest, F32), b.term(largest, F32))
    return b.select(b.compare("uno", value, value), value, clamped) if keeps_nan else clamped


def _product(state: State, values: LaneTile, factors: LaneTile) -> LaneTile:
    tiles = [_cast(state, tile, DType.FP32) for tile in (values, factors)]
    return elementwise(state, "mul", {}, tiles, tiles[0].type, values.layout)


def _scale_up(
    state: State, codes: LaneTile, scales: LaneTile, dtype: DType, halves_agree: bool
) -> LaneTile:
    source, scale_type = codes.type.dtype, scales.type.dtype
    instructions = _instructions(state, "widen", source)
    scaled = [
        each
        for each in _of_type(instructions, dtype)
        if each.is_scaled and (halves_agree or source.bits < 8 or "e8m0" not in each.arguments)
    ]
    if scaled and scale_type is DType.E8M0:
        blocks = _blocks(codes, scales)
        if instruction := cheapest(scaled, blocks):
            results = map(Converter(state, instruction, halves_agree).widen, blocks)
            return _in_place(codes, scales, dtype, blocks, results)
    is_exact = dtype is DType.BF16 and _fits_bf16(source, scale_type)
    if source is DType.FP4 and dtype in _HALVES and not instructions:
        _remark(state, codes, dtype)
        is_mxfp4 = (scale_type, dtype) == (DType.E8M0, DType.BF16)
        # A branch would keep asynchronous mmas from starting until all is widened.
        if is_mxfp4 and "packed_halves" in state.target.features and not state.has_async_mmas:
            return _retyped(codes, dtype, scale_mxfp4(state, codes.elements, scales.elements))
        if pairs := _as_pairs(state, scales, dtype):
            return _retyped(codes, dtype, shift_fp4(state, codes.elements, dtype, pairs))
        factors = _cast(state, scales, DType.FP32).elements
        return _retyped(codes, dtype, expand_fp4(state, codes.elements, dtype, factors, is_exact))
    return _cast(state, _product(state, codes, scales), dtype, is_exact)


def _as_pairs(state: State, scales: LaneTile, dtype: DType) -> list[Node]:
    """Each scale twice in `dtype`, if that holds it and the target multiplies such pairs."""
    scale = scales.type.dtype
    holds = scale.largest <= dtype.largest and scale.smallest >= dtype.smallest
    if not (holds and "packed_halves" in state.target.features):
        return []
    if scale is DType.E8M0:
        return [e8m0_as_pair(state, element) for element in scales.elements]
    return [as_pair(state, each, dtype) for each in _cast(state, scales, DType.FP32).elements]


def _fits_bf16(element: DType, scale: DType) -> bool:
    """Whether bf16 holds each product that fp32 holds."""
    digits = element.mantissa_bits + scale.mantissa_bits + 2
    has_digits = digits <= DType.BF16.mantissa_bits + 1
    return has_digits and element.smallest * scale.smallest >= DType.BF16.smallest


def _packing_encoder(
    state: State, source: DType, dtype: DType
) -> Callable[..., list[Element]] | None:
    """A way to make several codes at once, for a type that has no instruction of its own."""
    if dtype is DType.FP4:
        return partial(to_fp4, state, source=source)
    if dtype in BYTE_TYPE_OF:
        for each in _of_type(_instructions(state, "narrow", BYTE_TYPE_OF[dtype]), DType.FP32):
            if each.overflow == "saturates":
                return partial(to_six_bits, Converter(state, each), source=source, dtype=dtype)
    return None


def _scale_down(state: State, tile: LaneTile, scales: LaneTile, dtype: DType) -> LaneTile:
    b, source = state.b, tile.type.dtype
    instructions = _instructions(state, "narrow", dtype)
    blocks = _blocks(tile, scales) if instructions else []

    def code_of(scale: Element | None) -> Node:
        assert scale is not None
        return node_of(b, scale, DType.E8M0)

    def is_nan(scale: Element | None) -> Node:
        return b.compare("eq", code_of(scale), _NAN_SCALE)

    exact = [
        each for each in instructions if each.is_scaled and _saturates(state, each, is_finite=True)
    ]
    if instruction := cheapest(_of_type(exact, source), blocks):
        converter = Converter(state, instruction)
        results = (converter.narrow(block, is_nan(block.scale)) for block in blocks)
        return _in_place(tile, scales, dtype, blocks, results)

    if not instructions and (encode := _packing_encoder(state, source, dtype)):
        _remark(state, _retyped(tile, DType.FP32, []), dtype)
        blocks = _blocks(tile, scales)
        results = (
            encode(block.elements, scale=code_of(block.scale), is_zero=is_nan(block.scale))
            for block in blocks
        )
        return _in_place(tile, scales, dtype, blocks, results)

    inverses: list[Element] = [
        casts.inverse_of_e8m0(b, node_of(b, scale, DType.E8M0)) for scale in scales.elements
    ]
    quotients = _product(state, tile, _retyped(scales, DType.FP32, inverses))
    instruction = cheapest(_of_type(instructions, DType.FP32), blocks)
    if instruction is None:
        kept: list[Element] = [
            b.select(is_nan(scale), 0.0, node_of(b, quotient, DType.FP32))
            for scale, quotient in zip(scales.elements, quotients.elements, strict=True)
        ]
        return _narrowed(state, quotients._replace(elements=kept), dtype)

    def prepared(element: Element) -> Element:
        if _saturates(state, instruction, is_finite=True):
            return element
        return _clamped(state, node_of(b, element, DType.FP32), dtype.largest, keeps_nan=False)

    converter, blocks = Converter(state, instruction), _blocks(quotients, scales)
    results = (
        converter.narrow(Block(None, [*map(prepared, block.elements)]), is_nan(block.scale))
        for block in blocks
    )
    return _in_place(quotients, scales, dtype, blocks, results)
