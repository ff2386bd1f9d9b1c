"""Elementwise operations. 16-bit floats compute in f32 or in pairs, and round after each one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rocke.codegen import errata
from rocke.codegen.backends.nvidia import pair_arithmetic, prmt
from rocke.codegen.casts import convert_value, narrow, round_to_tf32, widen
from rocke.codegen.state import State
from rocke.codegen.tiles import (
    WORD_BITS,
    Element,
    LaneTile,
    node_of,
    pack,
    piece_of,
    register_type,
    unpack,
    vector_of,
)
from rocke.codegen.transcendentals import FUNCTIONS
from rocke.dtypes import DType
from rocke.integers import trailing_zeros
from rocke.ir.lane import Node, signed
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.nodes import Number
from rocke.ir.ops import COMPARISONS
from rocke.ir.types import TileType
from rocke.layout.thread import ThreadLayout

_FLOAT_OPS = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "neg": "fneg",
    "abs": "fabs",
    "round": "rint",
    **{name: name for name in ("sqrt", "floor", "rint", "minimum", "maximum")},
}
_PAIRED = ("add", "sub", "mul", "fma")
_HALVES = (DType.FP16, DType.BF16)
_ON_HALVES = ("add", "sub", "mul")
_TRIGONOMETRIC = ("sin", "cos")
_MAGNITUDES_OF_HALVES = 0x7FFF7FFF


def constant(b: LaneBuilder, number: Number, dtype: DType) -> Node:
    """A number as an element of `dtype`."""
    if not dtype.is_float:
        return b.bits(int(number) & ((1 << dtype.bits) - 1), register_type(dtype))
    if dtype is DType.TF32:
        return round_to_tf32(b, b.term(number, register_type(dtype)))
    if dtype.bits >= WORD_BITS:
        return b.term(number, register_type(dtype))
    import numpy as np

    from rocke.formats.codec import encode

    if dtype.bits < 16:
        return b.bits(int(encode(number, dtype)))
    with np.errstate(over="ignore"):
        return b.bits(int(np.array(number).astype(dtype.numpy).view(np.uint16)))


def elementwise(
    state: State,
    name: str,
    attrs: Mapping[str, Any],
    operands: Sequence[LaneTile],
    type: TileType,
    layout: ThreadLayout,
    is_exact: bool = False,
) -> LaneTile:
    """Lower one elementwise operation on tiles that all have `layout`.

    `is_exact` says that the result's type holds the results, so that they need no rounding.
    """
    b = state.b
    source = operands[-1].type.dtype
    if name == "where":
        chosen = [
            errata.when_cautious(state, each) if isinstance(each, Node) else each
            for each in _where(b, *operands)
        ]
        return LaneTile(type, layout, chosen)
    if name == "bitcast" or (name == "cast" and (source, type.dtype) == (DType.TF32, DType.FP32)):
        return LaneTile(
            type, layout, [_reinterpret(b, e, source, type.dtype) for e in operands[0].elements]
        )
    if name == "random_bits":
        from rocke.codegen.random import random_bits

        return LaneTile(type, layout, random_bits(state, *operands))
    if name in _TRIGONOMETRIC:
        return LaneTile(type, layout, _trigonometric(state, name, operands[0]))
    paired = name in _PAIRED and source is DType.FP32 and "packed_fp32" in state.target.features
    if name == "fma" and state.context.options.cautious:
        paired = False
    has_halves = source.is_float and source.bits == 16 and "packed_halves" in state.target.features
    clears_signs = name == "abs" and has_halves
    elements = list(operands[0].elements)
    for _, registers in layout.groups(type.shape, layout.packed[:1]):
        if paired and len(registers) == 2:
            pairs = [pack(b, [tile.elements[at] for at in registers], source) for tile in operands]
            results = unpack(apply(state, name, source, pairs, attrs), 2)
        elif clears_signs and len(registers) == 2:
            word = pack(b, [operands[0].elements[at] for at in registers], source)
            results = unpack(b.integer("and", word, _MAGNITUDES_OF_HALVES), 2)
        elif has_halves and name in _ON_HALVES and len(registers) == 2:
            halves = [tile.elements[at] for tile in operands for at in registers]
            results = unpack(_on_halves(state, name, source, halves), 2)
        elif name == "sub" and (numbers := _small_integers(state, operands, registers)):
            results = narrow(state, _differences(state, numbers), source, is_exact=True)
        else:
            rows_of_values = [
                [widen(b, tile.elements[at], source) for tile in operands] for at in registers
            ]
            results = narrow(
                state,
                [apply(state, name, source, row, attrs) for row in rows_of_values],
                type.dtype,
                is_exact,
            )
        for at, result in zip(registers, results, strict=True):
            elements[at] = result
    return LaneTile(type, layout, elements)


def _on_halves(state: State, name: str, dtype: DType, halves: list[Element]) -> Node:
    """One instruction for two pairs of 16-bit floats. It rounds as the way through f32 does."""
    if name == "sub":
        halves = _before_last_step(state, dtype, halves) or halves
    words = (_as_word(state.b, pair, dtype) for pair in (halves[:2], halves[2:]))
    return pair_arithmetic(state.b, name, dtype, *words)


def _before_last_step(state: State, dtype: DType, elements: Sequence[Element]) -> list[Element]:
    """If all are cast from one type of small integers, what they were on the way. Else nothing."""
    found = [*filter(None, (state.cast_integers.get((dtype, each)) for each in elements))]
    is_alike = len(found) == len(elements) and len({source for source, _ in found}) == 1
    return [earlier for _, earlier in found] if is_alike else []


def _small_integers(
    state: State, operands: Sequence[LaneTile], registers: Sequence[int]
) -> list[Node]:
    """These elements of each operand in f32, if they were cast from small integers through it."""
    dtype = operands[0].type.dtype
    if dtype not in _HALVES or "packed_halves" in state.target.features:
        return []
    elements = [tile.elements[at] for tile in operands for at in registers]
    return [vector_of(each) for each in _before_last_step(state, dtype, elements)]


def _differences(state: State, numbers: Sequence[Node]) -> list[Node]:
    """The first half of these f32 less the second."""
    b, count = state.b, len(numbers) // 2
    left, right = numbers[:count], numbers[count:]
    if count == 2 and "packed_fp32" in state.target.features:
        both = apply(state, "sub", DType.FP32, [b.concat(left), b.concat(right)], {})
        return [b.slice(both, at) for at in range(count)]
    return [apply(state, "sub", DType.FP32, pair, {}) for pair in zip(left, right, strict=True)]


def _as_word(b: LaneBuilder, pair: Sequence[Element], dtype: DType) -> Node:
    first, second = pair
    if isinstance(first, Node) or first != second:
        return pack(b, pair, dtype)
    source, index = first
    return prmt(b, 0, piece_of(b, source, index // 2, 4), 0x3232 if index % 2 else 0x1010)


def _trigonometric(state: State, name: str, angles: LaneTile) -> list[Element]:
    from rocke.codegen.trigonometry import sines_and_cosines

    layout, (dtype, shape) = angles.layout, angles.type
    pairs = sines_and_cosines(state, [widen(state.b, each, dtype) for each in angles.elements])
    results = [pair[_TRIGONOMETRIC.index(name)] for pair in pairs]
    elements: dict[int, Element] = {}
    for _, registers in layout.groups(shape, layout.packed[:1]):
        narrowed = narrow(state, [results[at] for at in registers], dtype)
        elements.update(zip(registers, narrowed, strict=True))
    return [elements[at] for at in range(len(results))]


def _where(b: LaneBuilder, mask: LaneTile, *choices: LaneTile) -> list[Element]:
    """Choose each element from one of two tiles.

    Selects that share a condition go side by side, so that its registers are soon free.
    """
    conditions = [node_of(b, condition, DType.BOOL) for condition in mask.elements]
    cleared = _clear_bytes(b, conditions, *choices) | _shift_bytes(b, conditions, *choices)
    sharing: dict[Node, list[int]] = {}
    for at, condition in enumerate(conditions):
        if at not in cleared:
            sharing.setdefault(condition, []).append(at)
    chosen = [cleared.get(at, condition) for at, condition in enumerate(conditions)]
    for node, registers in sharing.items():
        for at in registers:
            chosen[at] = b.select(
                node, *(node_of(b, c.elements[at], c.type.dtype) for c in choices)
            )
    return chosen


def _clear_bytes(
    b: LaneBuilder, conditions: Sequence[Node], kept: LaneTile, other: LaneTile
) -> dict[int, Element]:
    """Choose between bytes and zero with one mask for each word, which they then stay in.

    The result has the chosen elements by register, for those to which this applies.
    """
    if kept.type.dtype.bits != 8:
        return {}
    # For each word of a source, its bytes: their registers, and their indices in the word.
    words: dict[tuple[Node, int], list[tuple[int, int]]] = {}
    for at, (element, zero) in enumerate(zip(kept.elements, other.elements, strict=True)):
        if isinstance(element, tuple) and isinstance(zero, Node) and zero.constant == 0:
            source, position = element
            index, byte = divmod(position, 4)
            words.setdefault((source, index), []).append((at, byte))
    cleared: dict[int, Element] = {}
    for (source, index), members in words.items():
        # A byte that was broadcast may meet two conditions.
        if len({byte for _, byte in members}) < len(members):
            continue
        bits: dict[Node, int] = {}
        for at, byte in members:
            bits[conditions[at]] = bits.get(conditions[at], 0) | (0xFF << (8 * byte))
        mask = b.bits(0)
        for condition, ones in bits.items():
            mask = b.integer("or", mask, b.select(condition, ones, 0))
        word = b.slice(b.bitcast(source, "i32"), index)
        if word.op == "and":  # Two masks merge, outside the loop if both are invariant.
            word, earlier_mask = word.args
            mask = b.integer("and", earlier_mask, mask)
        word = b.integer("and", word, mask)
        cleared |= {at: (word, byte) for at, byte in members}
    return cleared


def _shift_bytes(
    b: LaneBuilder, conditions: Sequence[Node], high: LaneTile, low: LaneTile
) -> dict[int, Element]:
    """Choose between two bytes of one word by shifting it, which serves its other bytes too."""
    if high.type.dtype.bits != 8:
        return {}
    shifted: dict[int, Element] = {}
    for at, (first, second) in enumerate(zip(high.elements, low.elements, strict=True)):
        if isinstance(first, tuple) and isinstance(second, tuple) and first[0] is second[0]:
            (source, position), (index, byte) = first, divmod(second[1], 4)
            distance = position - second[1]
            if 0 < distance < 4 - byte:
                word = b.slice(b.bitcast(source, "i32"), index)
                count = b.select(conditions[at], 8 * distance, 0)
                shifted[at] = b.integer("lshr", word, count), byte
    return shifted


def _reinterpret(b: LaneBuilder, element: Element, source: DType, target: DType) -> Element:
    if isinstance(element, tuple) and source.bits == target.bits:
        return element
    node = node_of(b, element, source)
    if target.bits < source.bits:
        return b.integer("and", node, (1 << target.bits) - 1)
    return b.bitcast(node, register_type(target).element)


def apply(
    state: State, name: str, dtype: DType, values: Sequence[Node], attrs: Mapping[str, Any]
) -> Node:
    """One operation on widened values of `dtype`."""
    b = state.b
    if values[0].type.length == 2 and state.unpacks_pairs:
        halves = ([b.slice(value, at) for value in values] for at in range(2))
        return b.concat([apply(state, name, dtype, half, attrs) for half in halves])
    if name == "cast":
        return convert_value(b, values[0], dtype, attrs["dtype"])
    if name in COMPARISONS:
        return b.compare(_predicate(name, dtype), *values)
    if not dtype.is_float:
        if name in ("floordiv", "mod") and dtype.bits > 16 and values[1].op != "const":
            values = [errata.dividend(state, values[0]), values[1]]
        return errata.when_cautious(state, _integer(b, name, dtype.kind == "int", values))
    if name in ("add", "sub"):
        values = [errata.addend(state, value) for value in values]
    if name == "fma":
        x, y, addend = values
        x = errata.factor(state, x)
        y = errata.factor(state, y)
        addend = errata.addend(state, addend)
        if attrs["negated"] == "product":
            y = b.real("fneg", y)
        elif attrs["negated"] == "addend":
            addend = b.real("fneg", addend)
        return b.real("fma", x, y, addend)
    if name == "ceil":
        return b.real("fneg", b.real("floor", b.real("fneg", values[0])))
    if name in FUNCTIONS:
        return FUNCTIONS[name](state, values[0])
    return b.real(_FLOAT_OPS[name], *values)


def _predicate(comparison: str, dtype: DType) -> str:
    """LLVM's name for a comparison. Only "ne" holds for NaN."""
    if dtype.is_float:
        return "une" if comparison == "ne" else f"o{comparison}"
    if comparison in ("eq", "ne"):
        return comparison
    return f"s{comparison}" if dtype.kind == "int" else f"u{comparison}"


def _integer(b: LaneBuilder, name: str, is_signed: bool, values: Sequence[Node]) -> Node:
    x = values[0]
    if name == "not":
        return b.integer("xor", x, -1)
    if name == "neg":
        return b.integer("sub", 0, x)
    if name == "abs":
        negative = b.integer("sub", 0, x)
        return b.integer("smax", x, negative) if is_signed else x
    y = values[1]
    if name == "minimum":
        return b.integer("smin" if is_signed else "umin", x, y)
    if name == "maximum":
        return b.integer("smax" if is_signed else "umax", x, y)
    if name == "shl":
        return _shift(b, "shl", x, y)
    if name == "shr":
        return _shift(b, "ashr" if is_signed else "lshr", x, y)
    if name in ("floordiv", "mod"):
        quotient, remainder = _divide(b, x, y, is_signed)
        return remainder if name == "mod" else quotient
    return b.integer(name, x, y)


def _shift(b: LaneBuilder, op: str, x: Node, count: Node) -> Node:
    """Shift as numpy does: by the width or more, every bit moves out."""
    max_count = x.type.bits - 1
    shifted = b.integer(op, x, b.integer("umin", count, max_count))
    return shifted if op == "ashr" else b.select(b.compare("ule", count, max_count), shifted, 0)


def _divide(b: LaneBuilder, x: Node, y: Node, is_signed: bool) -> tuple[Node, Node]:
    """Quotient and remainder as in numpy: rounded down, and both zero for a zero divisor."""
    divisor = y.constant and (signed(y.constant, y.type) if is_signed else y.constant)
    if divisor and divisor > 0 and divisor.bit_count() == 1:
        quotient = b.integer("ashr" if is_signed else "lshr", x, trailing_zeros(divisor))
        return quotient, b.integer("and", x, divisor - 1)
    is_zero = b.compare("eq", y, 0)
    if not is_signed:
        safe = b.select(is_zero, 1, y)
        return b.select(is_zero, 0, b.integer("udiv", x, safe)), b.integer("urem", x, safe)
    # Dividing the lowest integer by -1 is as undefined in LLVM as dividing by zero.
    is_special = b.compare("ule", b.add(y, 1), 1)
    safe = b.select(is_special, 1, y)
    truncated = b.integer("sdiv", x, safe)
    remainder = b.integer("sub", x, b.mul(truncated, safe))
    is_inexact = b.compare("ne", remainder, 0)
    signs_differ = b.compare("slt", b.integer("xor", remainder, safe), 0)
    rounded_up = b.all([is_inexact, signs_differ])
    special_quotient = b.mul(x, y)
    floor = b.select(rounded_up, b.add(truncated, -1), truncated)
    quotient = b.select(is_special, special_quotient, floor)
    return quotient, b.select(rounded_up, b.add(remainder, safe), remainder)
