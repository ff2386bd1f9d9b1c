"""Decodes a program once per target into blocks of closures, which free what they last read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rocke.errors import SimulationError
from rocke.properties import cached_property
from rocke.sim.decoder import Decoder, Gate, Step, Unsupported
from rocke.sim.llvm import flow
from rocke.sim.llvm.program import Instruction

_TERMINATORS = ("br", "switch", "ret", "unreachable")


class Edge(NamedTuple):
    """A way into a block, with the phi moves on it. Contexts run in the order of `rank`."""

    target: int
    rank: tuple[int, int]
    sources: list[int]
    destinations: list[int]


@dataclass(eq=False)
class DecodedBlock:
    """Steps, each with the vregs that die in it, and then a gate or a terminator."""

    exit: Instruction
    steps: list[tuple[Step, list[int]]] = field(default_factory=list)
    gate: Gate | None = None
    condition: int | None = None
    cases: list[int] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    live_bits: int = 0

    @cached_property
    def live(self) -> list[int]:
        """The vregs that are live on entry."""
        return flow.members(self.live_bits)


def decode(decoder: Decoder) -> list[DecodedBlock]:
    """The blocks in running order, with the entry first. `check_shape` must have passed."""
    source = decoder.program.blocks
    order, loop_ends = flow.structured_order({n: block[-1].labels for n, block in source.items()})
    blocks: list[DecodedBlock] = []
    writes: list[list[int]] = []
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for name in order:
        first[name] = len(blocks)
        _decode_block(decoder, source[name], blocks, writes)
        last[name] = len(blocks) - 1

    for name in order:
        block = blocks[last[name]]
        for label in block.exit.labels:
            # Lanes on a back edge wait until the rest of the loop body has run.
            backwards = first[label] <= first[name] and label in loop_ends
            rank = (first[label], 0)
            if backwards:
                rank = (last[loop_ends[label]] + 1, -first[label])
            phis = [found for found in source[label] if found.opcode == "phi"]
            for phi in phis:
                if name not in phi.labels:
                    raise Unsupported(phi, f"the phi {phi.result} has no value for {name}")
            decoder.reads = []
            sources = [decoder.use(phi.operands[phi.labels.index(name)]) for phi in phis]
            block.edges.append(
                Edge(
                    target=first[label],
                    rank=rank,
                    sources=sources,
                    destinations=[decoder.result(phi) for phi in phis],
                )
            )
    _free_dead_values(decoder, blocks, writes)
    return blocks


def check_shape(source: Mapping[str, list[Instruction]]) -> None:
    """Refuse a kernel whose blocks do not end in a terminator, or branch to no block."""
    if not source:
        raise SimulationError("the kernel has no body")
    for name, block in source.items():
        if not block or block[-1].opcode not in _TERMINATORS:
            raise SimulationError(f"the block {name} does not end in a terminator")
        for label in block[-1].labels:
            if label not in source:
                raise Unsupported(block[-1], f"the kernel has no block {label}")


def _decode_block(
    decoder: Decoder, source: list[Instruction], blocks: list[DecodedBlock], writes: list[list[int]]
) -> None:
    """Append one LLVM block, cut at each gate. A step's list starts as the vregs that it reads."""
    terminator = source[-1]
    blocks.append(DecodedBlock(terminator))
    writes.append([])
    for instruction in source[:-1]:
        if instruction.opcode == "phi":
            continue
        decoder.reads = []
        decoded = decoder.rules.find(instruction)(decoder, instruction)
        if decoded is None:
            continue
        step = decoded.arrive if isinstance(decoded, Gate) else decoded
        blocks[-1].steps.append((step, decoder.reads))
        writes[-1].append(decoder.result(instruction) if instruction.result else -1)
        if isinstance(decoded, Gate):
            blocks[-1].exit = instruction
            blocks[-1].gate = decoded
            blocks[-1].edges.append(
                Edge(target=len(blocks), rank=(len(blocks), 0), sources=[], destinations=[])
            )
            blocks.append(DecodedBlock(terminator))
            writes.append([])
    if terminator.operands:
        decoder.reads = []
        blocks[-1].condition = decoder.use(terminator.operands[0])
        positions = range(1, len(terminator.operands))
        blocks[-1].cases = [decoder.immediate(terminator, n) for n in positions]


def _free_dead_values(
    decoder: Decoder, blocks: list[DecodedBlock], writes: list[list[int]]
) -> None:
    """Turn each step's reads into the vregs that nothing needs after it."""
    names = {vreg: key for key, vreg in decoder.vregs.items() if isinstance(key, str)}

    def bit_set(vregs: set[int] | list[int]) -> int:
        return sum(1 << vreg for vreg in set(vregs) if vreg in names)

    exposed = []
    for block, written in zip(blocks, writes, strict=True):
        reads = set() if block.condition is None else {block.condition}
        for (_, vregs), result in zip(reversed(block.steps), reversed(written), strict=True):
            reads.discard(result)
            reads.update(vregs)
        exposed.append(bit_set(reads))
    edges = [
        [(e.target, bit_set(e.sources), bit_set(e.destinations)) for e in block.edges]
        for block in blocks
    ]
    at_start, at_end = flow.liveness(exposed, list(map(bit_set, writes)), edges)

    parameters = {parameter.term for parameter in decoder.program.parameters}
    for vreg in flow.members(at_start[0]):
        if names[vreg] not in parameters:
            raise SimulationError(f"{names[vreg]} is used where it has not been defined")
    for n, block in enumerate(blocks):
        block.live_bits = at_start[n]
        needed = {block.condition}
        for (_, vregs), result in zip(reversed(block.steps), reversed(writes[n]), strict=True):
            last_seen = {*vregs, result} - needed
            needed |= last_seen
            vregs[:] = [
                s for s in last_seen if s is not None and s >= 0 and not ((at_end[n] >> s) & 1)
            ]
