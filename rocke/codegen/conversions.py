"""Calls the catalog's conversion instructions on the elements that a lane holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocke.catalog.conversions import WIDE_TYPES, Conversion
from rocke.codegen import errata
from rocke.codegen.casts import FRACTION_BITS, SMALLEST_SCALE_BITS
from rocke.codegen.lanes import exchange
from rocke.codegen.state import State
from rocke.codegen.tiles import WORD_BITS, Element, node_of, pack
from rocke.dtypes import DType
from rocke.integers import ceil_div
from rocke.ir.lane import F32, I1, I16, I32, Intrinsic, LaneType, Node

HALF_WAVE_BIT = 4
"""The bit of a lane's number in which the two lanes differ that share an "e8m0" argument."""

_ELEMENTS = {dtype: element for element, dtype in WIDE_TYPES.items()}
_UNIT_SCALE = 127
_EACH_BYTE = 0x01010101
_MAX_WASTE = 4
"""An instruction is worth calling on a quarter of the elements that it converts."""


class Block(NamedTuple):
    """Distinct elements with one E8M0 scale, or with none, in the order in which to pack them."""

    scale: Element | None
    elements: list[Element]


def cheapest(instructions: Sequence[Conversion], blocks: Sequence[Block]) -> Conversion | None:
    """The instruction that wastes least on these blocks, and then the widest."""

    def work(instruction: Conversion) -> int:
        calls = sum(ceil_div(len(block.elements), instruction.length) for block in blocks)
        return calls * instruction.length

    most = _MAX_WASTE * sum(len(block.elements) for block in blocks)
    worthwhile = [each for each in instructions if work(each) <= most]
    return min(worthwhile, key=lambda each: (work(each), -each.length), default=None)


class Converter:
    """One instruction. With `halves_agree`, lanes that are 16 apart have the same scales."""

    def __init__(self, state: State, instruction: Conversion, halves_agree: bool = True) -> None:
        self.state = state
        self.b = state.b
        self.instruction = instruction
        self.halves_agree = halves_agree
        element, _, length = instruction.codes.partition("x")
        self.codes_type = LaneType(element, int(length or 1))
        self.values_type = LaneType(_ELEMENTS[instruction.wide], instruction.length)
        self.capacity = self.codes_type.bits // instruction.narrow.bits

    def widen(self, block: Block) -> list[Element]:
        """The value of each code, times the block's scale."""
        scale = self._scale(block.scale)
        results: list[Element] = []
        for codes in _pieces(block.elements, self.capacity):
            padding = [None] * (self.capacity - len(codes))
            carrier = self._carrier(pack(self.b, [*codes, *padding], self.instruction.narrow))
            carrier = self._per_lane(carrier)
            for part, members in enumerate(_pieces(codes, self.instruction.length)):
                values = self._call(self.values_type, part, carrier, **scale)
                results += [(values, index) for index in range(len(members))]
        return results

    def narrow(self, block: Block, is_zero: Node | None = None) -> list[Element]:
        """The code of each value over the block's scale; or 0, where `is_zero` holds."""
        b = self.b
        scale = self._scale(block.scale)
        results: list[Element] = []
        for values in _pieces(block.elements, self.capacity):
            codes = b.pure("poison", self.codes_type)
            for part, members in enumerate(_pieces(values, self.instruction.length)):
                codes = self._call(self.codes_type, part, codes, **self._values(members), **scale)
            words = b.convert("zext", codes, I32) if codes.type == I16 else b.bitcast(codes, "i32")
            if is_zero:
                each = (b.slice(words, at) for at in range(words.type.length))
                words = b.concat([b.select(is_zero, 0, word) for word in each])
            results += [(words, index) for index in range(len(values))]
        return results

    def _carrier(self, words: Node) -> Node:
        if self.codes_type.bits < WORD_BITS:
            return self.b.convert("trunc", words, self.codes_type)
        return self.b.bitcast(words, self.codes_type.element)

    def _values(self, elements: Sequence[Element]) -> dict[str, Node]:
        b, wide = self.b, self.instruction.wide
        # A constant would need a register of its own.
        padded = [*elements, *[elements[-1]] * (self.instruction.length - len(elements))]
        if "values" in self.instruction.arguments:
            values = b.bitcast(pack(b, padded, wide), self.values_type.element)
            return {"values": self._per_lane(values)}
        even, odd = (self._per_lane(pack(b, padded[first::2], wide)) for first in (0, 1))
        return {"even": even, "odd": odd}

    def _scale(self, scale: Element | None) -> dict[str, Node]:
        b = self.b
        code = b.bits(_UNIT_SCALE) if scale is None else node_of(b, scale, DType.E8M0)
        if "power" in self.instruction.arguments:
            bits = b.integer("shl", code, FRACTION_BITS)
            if self.instruction.direction == "narrow":
                # AMD's emulator divides by the whole number, so code 0 must not read as zero.
                bits = b.integer("umax", bits, SMALLEST_SCALE_BITS)
            power = b.bitcast(bits, F32.element)
            return {"power": power if code.constant == _UNIT_SCALE else self._per_lane(power)}
        if "e8m0" not in self.instruction.arguments:
            return {}
        if code.op == "const":
            return {"e8m0": b.bits(code.attr * _EACH_BYTE)}
        word, byte = code, 0
        if isinstance(scale, tuple):
            index, byte = divmod(scale[1], 4)
            word = b.slice(b.bitcast(scale[0], "i32"), index)
        other = word if self.halves_agree else exchange(self.state, word, 1 << HALF_WAVE_BIT)
        # The lane's own scale comes first, and the other half's is in all the other bytes.
        selectors = byte * _EACH_BYTE + 0x04040400
        return {"e8m0": self.state.backend.permute_bytes(other, word, selectors)}

    def _call(self, type: LaneType, part: int, codes: Node, **operands: Node) -> Node:
        b, instruction = self.b, self.instruction
        has_two_parts = self.capacity == 2 * instruction.length
        selector = b.bits(part, I1 if has_two_parts else I32)
        operands |= {"codes": codes, "part": selector, "zero": b.bits(0)}
        builtin = "__builtin_" + instruction.intrinsic.removeprefix("llvm.").replace(".", "_")
        arguments = [operands[name] for name in instruction.arguments]
        intrinsic = Intrinsic(instruction.intrinsic, builtin, has_unsigned_vectors=True)
        result = b.call(intrinsic, type, arguments)
        return errata.apart_from(b, result, arguments) if instruction.may_overlap else result

    def _per_lane(self, node: Node) -> Node:
        """An operand in a vector register, if it must be. LLVM puts several words there anyway."""
        if node.varies or not self.instruction.vgprs_only or node.type.bits > WORD_BITS:
            return node
        word = self.b.pure("in_vector_register", I32, [self.b.bitcast(node, "i32")])
        return self.b.bitcast(word, node.type.element)


def _pieces(elements: Sequence[Element], length: int) -> Iterator[Sequence[Element]]:
    return (elements[start : start + length] for start in range(0, len(elements), length))
