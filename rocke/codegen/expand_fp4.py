"""Converts fp4 to fp16 or bf16 without an instruction for it, by table look-ups on whole words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocke.codegen.casts import narrow
from rocke.codegen.state import State
from rocke.codegen.tiles import WORD_BITS, Element, node_of, pack
from rocke.dtypes import DType
from rocke.ir.lane import Node

# The magnitudes of fp4's codes 0 to 7, and the same as 16-bit codes.
_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_CODES = {
    DType.FP16: (0, 0x3800, 0x3C00, 0x3E00, 0x4000, 0x4200, 0x4400, 0x4600),
    DType.BF16: (0, 0x3F00, 0x3F80, 0x3FC0, 0x4000, 0x4040, 0x4080, 0x40C0),
}
_INTERLEAVED = (0x05010400, 0x07030602)  # Byte selectors that zip two words, low half first.
_EVEN_AND_ODD_BYTES = (0x06040200, 0x07050301)


class _Table(NamedTuple):
    """Eight bytes, in two words."""

    high: Node
    low: Node


def expand_fp4(
    state: State,
    elements: Sequence[Element],
    dtype: DType,
    factors: Sequence[Element] = (),
    is_exact: bool = False,
) -> list[Element]:
    """With an fp32 factor for each element, it is the tables that are scaled."""
    b = state.b
    tables: dict[Element | None, list[_Table]] = {}
    words: dict[tuple[Node, Element | None], Node] = {}
    expanded: list[Element] = []
    for at, element in enumerate(elements):
        factor = factors[at] if factors else None
        if factor not in tables:
            tables[factor] = (
                _scaled_tables(state, node_of(b, factor, DType.FP32), dtype, is_exact)
                if factor
                else _plain_tables(state, dtype)
            )
        source, index = element if isinstance(element, tuple) else (element, 0)
        word = b.slice(b.bitcast(source, "i32"), index // 8)
        if (word, factor) not in words:
            words[word, factor] = _expand_word(state, word, tables[factor])
        expanded.append((words[word, factor], index % 8))
    return expanded


def _plain_tables(state: State, dtype: DType) -> list[_Table]:
    """The low bytes of the eight magnitudes, and their high bytes."""
    tables = []
    for shift in (0, 8):
        entries = bytes((code >> shift) & 0xFF for code in _CODES[dtype])
        high, low = divmod(int.from_bytes(entries, "little"), 1 << WORD_BITS)
        tables.append(_Table(state.b.bits(high), state.b.bits(low)))
    return tables


def _scaled_tables(state: State, factor: Node, dtype: DType, is_exact: bool) -> list[_Table]:
    b, permute = state.b, state.backend.permute_bytes
    products = [factor if size == 1 else b.real("fmul", factor, size) for size in _MAGNITUDES]
    first, second, third, fourth = (
        pack(b, narrow(state, products[at : at + 2], dtype, is_exact), dtype)
        for at in range(0, len(products), 2)
    )
    return [
        _Table(permute(fourth, third, selectors), permute(second, first, selectors))
        for selectors in _EVEN_AND_ODD_BYTES
    ]


def _expand_word(state: State, word: Node, tables: Sequence[_Table]) -> Node:
    """Eight 16-bit codes, whose low and high bytes are looked up apart and then interleaved."""
    b = state.b
    backend = state.backend

    def look_up(table: _Table) -> Sequence[Node]:
        if table.high.constant == table.low.constant == 0:
            return [b.bits(0)] * 2
        return backend.lookup_nibbles(table.high, table.low, b.integer("and", word, 0x77777777))

    lows, highs = map(look_up, tables)
    halves = []
    for low, high, selectors in zip(lows, highs, _INTERLEAVED, strict=True):
        signs = backend.permute_bytes(word, b.integer("shl", word, 4), selectors)
        # Only a scaled table can be negative, and `or` joins the `and` in one instruction.
        is_plain = tables[1].high.op == "const"
        signed = b.integer("or" if is_plain else "xor", high, b.integer("and", signs, 0x80808080))
        halves += [backend.permute_bytes(signed, low, order) for order in _INTERLEAVED]
    return b.concat(halves)
