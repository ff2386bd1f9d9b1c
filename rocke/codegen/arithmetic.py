"""Elementwise operations. 16-bit floats compute in f32, and round after each operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rocke.codegen import errata
from rocke.codegen.casts import convert_value, expand_fp4, narrow, round_to_tf32, widen
from rocke.codegen.state import State
from rocke.codegen.tiles import (
    WORD_BITS,
    Element,
    LaneTile,
    node_of,
    pack,
    register_type,
    unpack,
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
    **{name: name for name in ("sqrt", "floor", "rint", "minimum", "maximum")},
}
_PAIRED = ("add", "sub", "mul", "fma")


def constant(b: LaneBuilder, number: Number, dtype: DType) -> Node:
    if not dtype.is_float:
        return b.bits(int(number) & (1 << dtype.bits) - 1, register_type(dtype))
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
) -> LaneTile:
    b, source = state.b, operands[-1].type.dtype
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
    if name == "cast" and source is DType.FP4:
        half = DType.FP16 if type.dtype is DType.FP16 else DType.BF16
        halves = expand_fp4(state, operands[0].elements, half)
        if type.dtype is half:
            return LaneTile(type, layout, halves)
        source, operands = half, [LaneTile(TileType(half, type.shape), layout, halves)]
    paired = name in _PAIRED and source is DType.FP32 and "packed_fp32" in state.target.features
    if name == "fma" and state.context.options.cautious:
        paired = False
    elements = list(operands[0].elements)
    for _, registers in layout.groups(type.shape, layout.packed[:1]):
        if paired and len(registers) == 2:
            pairs = [pack(b, [tile.elements[at] for at in registers], source) for tile in operands]
            results = unpack(apply(state, name, source, pairs, attrs), 2)
        else:
            rows_of_values = [
                [widen(b, tile.elements[at], source) for tile in operands] for at in registers
            ]
            results = narrow(
                state,
                [apply(state, name, source, row, attrs) for row in rows_of_values],
                type.dtype,
                fit_bf16=name == "cast" and source.bits <= 8,
            )
        for at, result in zip(registers, results, strict=True):
            elements[at] = result
    return LaneTile(type, layout, elements)


def _where(b: LaneBuilder, mask: LaneTile, *choices: LaneTile) -> list[Element]:
    """Selects that share a condition go side by side, so that its registers are soon free."""
    conditions = [node_of(b, condition, DType.BOOL) for condition in mask.elements]
    cleared = _clear_bytes(b, conditions, *choices)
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
    """Bytes that share a word and are chosen against zero stay in that word, under one mask."""
    if kept.type.dtype.bits != 8:
        return {}
    words: dict[tuple[Node, int], list[tuple[int, int]]] = {}
    for at, (element, zero) in enumerate(zip(kept.elements, other.elements, strict=True)):
        if isinstance(element, tuple) and isinstance(zero, Node) and zero.constant == 0:
            index, slot = divmod(element[1], 4)
            words.setdefault((element[0], index), []).append((at, slot))
    cleared: dict[int, Element] = {}
    for (source, index), places in words.items():
        # A byte that was broadcast may meet two conditions.
        if len({slot for _, slot in places}) < len(places):
            continue
        bits: dict[Node, int] = {}
        for at, slot in places:
            bits[conditions[at]] = bits.get(conditions[at], 0) | 0xFF << 8 * slot
        mask = b.bits(0)
        for condition, ones in bits.items():
            mask = b.integer("or", mask, b.select(condition, ones, 0))
        word = b.slice(b.bitcast(source, "i32"), index)
        if word.op == "and":  # Two masks merge, outside the loop if both are invariant.
            word, mask = word.args[0], b.integer("and", word.args[1], mask)
        word = b.integer("and", word, mask)
        cleared |= {at: (word, slot) for at, slot in places}
    return cleared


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
    if name == "cast":
        return convert_value(b, values[0], dtype, attrs["dtype"])
    if name in COMPARISONS:
        order = "o" if dtype.is_float else "s" if dtype.kind == "int" else "u"
        if name in ("eq", "ne"):
            return b.compare({"eq": "oeq", "ne": "une"}[name] if dtype.is_float else name, *values)
        return b.compare(order + name, *values)
    if not dtype.is_float:
        if name in ("floordiv", "mod") and dtype.bits > 16 and values[1].op != "const":
            values = [errata.dividend(state, values[0]), values[1]]
        return errata.when_cautious(state, _integer(b, name, dtype.kind == "int", values))
    if name in ("add", "sub"):
        values = [errata.addend(state, value) for value in values]
    if name == "fma":
        x, y = (errata.factor(state, value) for value in values[:2])
        addend = errata.addend(state, values[2])
        y = b.real("fneg", y) if attrs["negated"] == "product" else y
        return b.real(
            "fma", x, y, b.real("fneg", addend) if attrs["negated"] == "addend" else addend
        )
    if name in FUNCTIONS:
        return FUNCTIONS[name](state, values[0])
    return b.real(_FLOAT_OPS[name], *values)


def _integer(b: LaneBuilder, name: str, is_signed: bool, values: Sequence[Node]) -> Node:
    x, y, sign = values[0], values[-1], "s" if is_signed else "u"
    if name == "not":
        return b.integer("xor", x, -1)
    if name in ("neg", "abs"):
        negative = b.integer("sub", 0, x)
        return negative if name == "neg" else b.integer("smax", x, negative) if is_signed else x
    if name in ("minimum", "maximum"):
        return b.integer(sign + name[:3], x, y)
    if name in ("shl", "shr"):
        # As in numpy, a shift by the width or more moves every bit out.
        op, last = "shl" if name == "shl" else "ashr" if is_signed else "lshr", x.type.bits - 1
        shifted = b.integer(op, x, b.integer("umin", y, last))
        return shifted if op == "ashr" else b.select(b.compare("ule", y, last), shifted, 0)
    if name in ("floordiv", "mod"):
        return _divide(b, x, y, is_signed)[name == "mod"]
    return b.integer(name, x, y)


def _divide(b: LaneBuilder, x: Node, y: Node, is_signed: bool) -> tuple[Node, Node]:
    """Quotient and remainder as in numpy: rounded down, and both zero for a zero divisor."""
    divisor = y.constant and (signed(y.constant, y.type) if is_signed else y.constant)
    if divisor and divisor > 0 and divisor.bit_count() == 1:
        return b.integer("ashr" if is_signed else "lshr", x, trailing_zeros(divisor)), b.integer(
            "and", x, divisor - 1
        )
    is_zero = b.compare("eq", y, 0)
    if not is_signed:
        safe = b.select(is_zero, 1, y)
        return b.select(is_zero, 0, b.integer("udiv", x, safe)), b.integer("urem", x, safe)
    # Dividing the lowest integer by -1 is as undefined in LLVM as dividing by zero.
    is_special = b.compare("ule", b.add(y, 1), 1)
    safe = b.select(is_special, 1, y)
    quotient = b.integer("sdiv", x, safe)
    rest = b.integer("sub", x, b.mul(quotient, safe))
    rounded_up = b.all(
        [b.compare("ne", rest, 0), b.compare("slt", b.integer("xor", rest, safe), 0)]
    )
    quotient = b.select(
        is_special, b.mul(x, y), b.select(rounded_up, b.add(quotient, -1), quotient)
    )
    return quotient, b.select(rounded_up, b.add(rest, safe), rest)
