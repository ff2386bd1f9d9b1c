"""Instructions that move the elements of vectors and the members of aggregates."""

from __future__ import annotations

from typing import Any

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step
from rocke.sim.llvm.program import Instruction, Operand, Term
from rocke.sim.values import Array, concatenate, merge_poison, poison_or_none, poison_where, uniform

RULES = Rules()


def _per_element(poison: Array | None, length: int) -> Array:
    if poison is None:
        return np.zeros((1, 1, 1, length), np.int32)
    return poison if poison.shape[3] == length else np.repeat(poison, length, axis=3)


def _rearrange(
    decoder: Decoder, instruction: Instruction, picks: list[tuple[Operand, int]]
) -> Step:
    """The step that builds a result from one element of an operand for each of its own."""
    starts: dict[Operand, int] = {}
    total = 0
    for operand, _ in picks:
        if operand not in starts:
            starts[operand] = total
            total = total + operand.type.length
    order = [starts[operand] + element for operand, element in picks]
    vregs = decoder.uses(list(starts))
    out = decoder.result(instruction)
    lengths = [operand.type.length for operand in starts]
    is_contiguous = order == list(range(order[0], order[0] + len(order)))
    span = np.s_[..., order[0] : order[0] + len(order)]
    positions = np.array(order)

    def gather(parts: list[Array]) -> Array:
        joined = parts[0] if len(parts) == 1 else concatenate(parts)
        return joined[span] if is_contiguous else joined.take(positions, axis=3)

    def step(context: ExecutionContext) -> None:
        values = context.values
        poison = context.poison
        values[out] = gather([values[vreg] for vreg in vregs])
        poison[out] = None
        for vreg in vregs:
            if poison[vreg] is not None:
                parts = [_per_element(poison[s], n) for s, n in zip(vregs, lengths, strict=True)]
                poison[out] = poison_or_none(gather(parts))
                break

    return step


def _poison_element(vector: Operand) -> tuple[Operand, int]:
    return Operand(vector.type.members[0], "poison"), 0


@RULES.add("shufflevector")
def _shuffle(decoder: Decoder, instruction: Instruction) -> Step:
    left, right, mask = instruction.operands
    terms = [e.term for e in mask.term] if isinstance(mask.term, tuple) else [mask.term]
    length = left.type.length

    def source_of(term: Term) -> tuple[Operand, int]:
        if isinstance(term, int):
            return (left, term) if term < length else (right, term - length)
        return (left, 0) if term == "zeroinitializer" else _poison_element(left)

    picks = [source_of(term) for term in terms]
    return _rearrange(decoder, instruction, picks * (mask.type.length // len(picks)))


@RULES.add("extractelement")
def _extract_element(decoder: Decoder, instruction: Instruction) -> Step:
    vector, position = instruction.operands
    length = vector.type.length
    if not (isinstance(position.term, int) and position.term < length):
        return _at_run_time_index(decoder, instruction)
    source = decoder.use(vector)
    out = decoder.result(instruction)
    element = np.s_[..., position.term : position.term + 1]

    def step(context: ExecutionContext) -> None:
        poison = context.poison[source]
        context.values[out] = context.values[source][element]
        if poison is not None:
            poison = poison_or_none(_per_element(poison, length)[element])
        context.poison[out] = poison

    return step


@RULES.add("insertelement")
def _insert_element(decoder: Decoder, instruction: Instruction) -> Step | None:
    vector, element, position = instruction.operands
    if not isinstance(position.term, int):
        return _at_run_time_index(decoder, instruction)
    # A chain of inserts runs as one step, at its last link.
    base, inserted = decoder.pending_inserts.pop(vector.local or "", (vector, {}))
    inserted[position.term] = element
    if instruction.result and instruction.result in decoder.feeds_one_insert:
        decoder.pending_inserts[instruction.result] = base, inserted
        return None
    length = vector.type.length
    picks = [(inserted[n], 0) if n in inserted else (base, n) for n in range(length)]
    if max(inserted) >= length:
        picks = [_poison_element(vector)] * length
    return _rearrange(decoder, instruction, picks)


def _at_run_time_index(decoder: Decoder, instruction: Instruction) -> Step:
    vregs = decoder.uses(instruction.operands)
    out = decoder.result(instruction)
    length = instruction.operands[0].type.length
    cause = decoder.cause(instruction, "a vector is indexed past its end")
    elements = uniform(range(length), np.int64)

    def apply(position: Array, vector: Array, element: Array | None = None) -> Array:
        if element is not None:
            return np.where(elements == position, element, vector)
        return np.take_along_axis(vector, np.minimum(position, length - 1).astype(np.intp), axis=3)

    def step(context: ExecutionContext) -> None:
        *operands, position = (context.values[vreg] for vreg in vregs)
        poisons = [
            _per_element(context.poison[vreg], operand.shape[3])
            for vreg, operand in zip(vregs, operands, strict=False)
        ]
        context.values[out] = apply(position, *operands)
        poison = np.maximum(apply(position, *poisons), poison_where(position >= length, cause))
        context.poison[out] = merge_poison((poison_or_none(poison), context.poison[vregs[-1]]))

    return step


@RULES.add("extractvalue")
def _extract_value(decoder: Decoder, instruction: Instruction) -> Step:
    source = decoder.use(instruction.operands[0])
    out = decoder.result(instruction)

    def step(context: ExecutionContext) -> None:
        for registers in (context.values, context.poison):
            member = registers[source]
            for index in instruction.indices:
                member = member[index]
            registers[out] = member

    return step


def _replaced(aggregate: Any, path: tuple[int, ...], member: Any) -> Any:
    if not path:
        return member
    at = path[0]
    return (*aggregate[:at], _replaced(aggregate[at], path[1:], member), *aggregate[at + 1 :])


@RULES.add("insertvalue")
def _insert_value(decoder: Decoder, instruction: Instruction) -> Step:
    (aggregate, member) = decoder.uses(instruction.operands)
    out = decoder.result(instruction)

    def step(context: ExecutionContext) -> None:
        for registers in (context.values, context.poison):
            registers[out] = _replaced(registers[aggregate], instruction.indices, registers[member])

    return step
