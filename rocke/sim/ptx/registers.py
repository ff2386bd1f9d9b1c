"""Holds wgmma's registers to its protocol: a fence after they are written, a wait before use.

The program gets extra instructions that give each value near a wgmma an age: the time of the last
ordinary write to any of its elements, and that of the last wgmma. Instructions that only regroup
values cost nothing, as their result has the ages of their operands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step
from rocke.sim.llvm import flow, program as ir
from rocke.sim.llvm.program import Instruction, Operand, Program
from rocke.sim.ptx.assembly import Statement, only_passes_through, statements
from rocke.sim.ptx.matrix import opcode_shape
from rocke.sim.ptx.state import ordering_of
from rocke.sim.values import Array, entry_at, uniform

RULES = Rules()

_AGE = ir.vector(2, ir.integer(32))
_REGROUPING = frozenset(
    {"phi", "bitcast", "freeze", "shufflevector", "asm"}
    | {"extractelement", "insertelement", "extractvalue", "insertvalue"}
)


def _names(operands: Iterable[Operand]) -> list[str]:
    return [operand.local for operand in operands if operand.local]


def _closure(names: Iterable[str], neighbours: Mapping[str, list[str]]) -> set[str]:
    found = set(work := list(names))
    while work:
        fresh = set(neighbours.get(work.pop(), ())) - found
        found |= fresh
        work += fresh
    return found


def _register_inputs(wgmma: Statement) -> tuple[list[str], list[str]]:
    """The values in the accumulator, and those in A if it is in registers."""
    c, a, *_ = [*wgmma.arguments, (), ()]
    c_names, a_names = (_names(wgmma.inputs[w] for w in ws if w in wgmma.inputs) for ws in (c, a))
    return c_names, a_names if len(a) > 1 else []


class _Instrumenter:
    """Adds the instructions that compute and check ages, block by block."""

    def __init__(self, program: Program) -> None:
        self.wgmmas: dict[Instruction, Statement] = {}
        self.regrouping: set[Instruction] = set()
        for found in (found for block in program.blocks.values() for found in block):
            parsed = statements(found) if found.opcode == "asm" else []
            for each in parsed:
                if each.opcode.startswith("wgmma.mma_async"):
                    self.wgmmas[found] = each
            if found.opcode in _REGROUPING and only_passes_through(parsed):
                self.regrouping.add(found)
        sources = {i.result: _names(self._moved(i)) for i in self.regrouping if i.result}
        users = defaultdict(list)
        for result, names in sources.items():
            for name in names:
                users[name].append(result)
        fed = [
            name for s in self.wgmmas.values() for names in _register_inputs(s) for name in names
        ]
        self.inputs = _closure(fed, sources)
        self.results = _closure((found.result for found in self.wgmmas if found.result), users)
        self.ages: dict[str, frozenset[str]] = {}
        self.phis: list[tuple[Instruction, Instruction]] = []

    @staticmethod
    def _moved(regrouping: Instruction) -> tuple[Operand, ...]:
        is_indexed = regrouping.opcode in ("extractelement", "insertelement")
        return regrouping.operands[:-1] if is_indexed else regrouping.operands

    def _ages_of(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*(self.ages.get(name, ()) for name in names))

    @staticmethod
    def _added(
        opcode: str, at: Instruction, ages: Iterable[str] = (), result: str | None = None
    ) -> Instruction:
        operands = tuple(Operand(_AGE, age) for age in sorted(ages))
        return Instruction(opcode, result, _AGE, operands, attachments=at.attachments)

    def block(self, source: list[Instruction]) -> list[Instruction]:
        """A block with its checks. The blocks that dominate it must have been through here."""
        block: list[Instruction] = []
        settled: set[str] = set()
        for found in source:
            name = found.result or ""
            wgmma = self.wgmmas.get(found)
            is_tracked = name in self.inputs or name in self.results
            age = f"{name} age"
            if found in self.regrouping and found.opcode != "phi":
                ages = self._ages_of(_names(self._moved(found))) if is_tracked else frozenset()
                # Assembly that is given only constants is where they reach registers.
                if ages or found.opcode != "asm":
                    block.append(found)
                    self.ages[name] = ages
                    continue
            used = [] if found in self.regrouping else _names(found.operands)
            if wgmma:
                accumulator, used = _register_inputs(wgmma)
                block.append(self._added("age.fenced", found, self._ages_of(accumulator + used)))
                block.append(self._added("age.chained", found, self._ages_of(accumulator)))
                block[-1].detail = wgmma.opcode
            if unchecked := self._ages_of(n for n in used if n in self.results) - settled:
                block.append(self._added("age.settled", found, unchecked))
                settled |= unchecked
            block.append(found)
            if is_tracked:
                if found.opcode == "phi":
                    opcode = "phi"
                else:
                    opcode = "age.issued" if wgmma else "age.written"
                block.append(self._added(opcode, found, result=age))
                self.ages[name] = frozenset([age])
                if opcode == "phi":
                    self.phis.append((found, block[-1]))
        return block

    def connect_phis(self, blocks: dict[str, list[Instruction]]) -> None:
        joined: set[str] = set()
        for phi, of_ages in self.phis:
            of_ages.labels = phi.labels
            for operand, label in zip(phi.operands, phi.labels, strict=True):
                ages = self._ages_of(_names([operand]))
                name = f"{label} joins {' '.join(sorted(ages))}"
                if name not in joined and label in blocks:
                    joined.add(name)
                    # A constant reaches its register on the edge.
                    opcode = "age.joined" if ages else "age.written"
                    blocks[label].insert(-1, self._added(opcode, phi, ages, name))
                of_ages.operands += (Operand(_AGE, name),)


def with_register_checks(program: Program) -> Program:
    """The program with the instructions that track ages. `check_shape` must have passed."""
    instrumenter = _Instrumenter(program)
    if not instrumenter.wgmmas:
        return program
    order, _ = flow.structured_order({n: block[-1].labels for n, block in program.blocks.items()})
    blocks = {name: instrumenter.block(program.blocks[name]) for name in order}
    instrumenter.connect_phis(blocks)
    return replace(program, blocks=blocks)


def _latest(context: ExecutionContext, vregs: list[int]) -> Array:
    return reduce(np.maximum, (context.values[vreg] for vreg in vregs), uniform([0, 0], np.uint32))


@RULES.add("age.written")
def _written(decoder: Decoder, at: Instruction) -> Step:
    return decoder.computed(at, lambda s: uniform([ordering_of(s).record(at), 0], np.uint32))


@RULES.add("age.issued")
def _issued(decoder: Decoder, at: Instruction) -> Step:
    def age(context: ExecutionContext) -> Array:
        return uniform([0, ordering_of(context).last_wgmma.max()], np.uint32)

    return decoder.computed(at, age)


@RULES.add("age.joined")
def _joined(decoder: Decoder, at: Instruction) -> Step:
    vregs = decoder.uses(at.operands)
    return decoder.computed(at, lambda context: _latest(context, vregs))


@RULES.add("age.fenced")
def _fenced(decoder: Decoder, at: Instruction) -> Step:
    vregs = decoder.uses(at.operands)

    def step(context: ExecutionContext) -> None:
        ordering = ordering_of(context)
        written = _latest(context, vregs)[..., :1]
        if index := context.first(written >= ordering.last_wgmma_fence[:, :, None, None]):
            place = context.batch.sources.place(ordering.events[entry_at(written, index)])
            raise context.fault(
                at,
                index[:2],
                "this wgmma has no wgmma.fence since its registers were written"
                + (f" at {place}" if place else ""),
                "put the fence after the last write to the accumulator and to A",
            )

    return step


@RULES.add("age.settled", "age.chained")
def _settled(decoder: Decoder, at: Instruction) -> Step:
    """Refuse a use of an accumulator that is in flight, except by a wgmma of the same shape."""
    vregs = decoder.uses(at.operands)
    shape = opcode_shape(at.detail) if at.detail else None

    def step(context: ExecutionContext) -> None:
        ordering = ordering_of(context)
        issued = _latest(context, vregs)[..., 1:]
        in_flight = issued > ordering.finished_wgmma()[:, :, None, None]
        for time in np.unique(issued).tolist() if in_flight.any() else ():
            if ordering.wgmma_shapes.get(time) == shape:
                continue
            if index := context.first(in_flight & (issued == time)):
                where = context.batch.sources.cite(ordering.events[time])
                raise context.fault(
                    at,
                    index[:2],
                    f"this uses the result of the wgmma{where}, which may still be in flight",
                    "commit its group and wait for it with wgmma.wait_group first",
                )

    return step
