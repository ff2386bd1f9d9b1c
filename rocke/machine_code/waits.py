"""Checks that memory instructions have finished where the code relies on them.

Each counter has a queue of what is outstanding, newest first. An entry is the set of registers
that an instruction will write, with flags for what else it does. A wait cuts the queue short, and
where paths meet, entries of the same age are merged.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import zip_longest

from rocke.ir.lane import CopyBounds
from rocke.machine_code.counters import (
    COUNTERS,
    MAX_COUNT,
    Event,
    event_of,
    full_wait,
    limits_after,
)
from rocke.machine_code.findings import COPY_RULE, Finding, insert_before
from rocke.machine_code.instructions import REGISTER_SET_BITS, Instruction, Unit, register_name
from rocke.machine_code.program import Block, Program

USE_RULE = "wait-before-use"
BARRIER_RULE = "wait-before-barrier"
LIMIT_RULE = "tensor-copy-limit"

_LDS_ACCESS = 1 << REGISTER_SET_BITS
_GLOBAL_ACCESS = _LDS_ACCESS << 1
_COPY = _LDS_ACCESS << 2
_BETWEEN_LANES = ("ds_swizzle", "ds_bpermute", "ds_permute")
# What follows a barrier that orders global memory. rocke adds the last where no cache needs either.
_ACQUIRES = ("buffer_gl0_inv", "buffer_gl1_inv", "global_inv", "s_nop 2")


@dataclass
class _Outstanding:
    in_order: dict[str, tuple[int, ...]]
    any_order: dict[str, int]
    """Scalar loads and flat accesses, which only a wait for zero covers."""
    unpublished: int = 0
    copies: dict[str, int] = field(default_factory=dict)
    """For each counter, the most that any one path has in flight."""

    def on(self, counter: str) -> int:
        merged = self.any_order.get(counter, 0)
        for entry in self.in_order.get(counter, ()):
            merged |= entry
        return merged

    def by_counter(self) -> dict[str, int]:
        return {counter: self.on(counter) for counter in self.in_order | self.any_order}

    def merged(self) -> int:
        merged = 0
        for entries in self.by_counter().values():
            merged |= entries
        return merged

    def copies_in_flight(self) -> int:
        entries = (entry for queue in self.in_order.values() for entry in queue)
        # Paths of different lengths can make one copy appear at two ages.
        ages = sum(1 for entry in entries if entry & _COPY)
        return min(ages, sum(self.copies.values()), self.unpublished)

    def wait(self, counter: str, count: int) -> None:
        if counter in self.copies:
            self.copies[counter] = min(self.copies[counter], count)
        if count:
            self.in_order[counter] = self.in_order.get(counter, ())[:count]
        else:
            self.in_order.pop(counter, None)
            self.any_order.pop(counter, None)

    def start(self, counter: str, entry: int) -> None:
        queue = (entry, *self.in_order.get(counter, ()))
        if len(queue) > MAX_COUNT + 1:  # No wait can tell the oldest ones apart.
            queue = (*queue[:MAX_COUNT], queue[-2] | queue[-1])
        self.in_order[counter] = queue
        if entry & _COPY:
            self.copies[counter] = min(self.copies.get(counter, 0), MAX_COUNT) + 1

    def start_in_any_order(self, counter: str, entry: int) -> None:
        self.any_order[counter] = self.any_order.get(counter, 0) | entry


def _join(first: _Outstanding, second: _Outstanding) -> _Outstanding:
    in_order = dict(first.in_order)
    for counter, queue in second.in_order.items():
        pairs = zip_longest(in_order.get(counter, ()), queue, fillvalue=0)
        in_order[counter] = tuple(one | other for one, other in pairs)
    any_order = dict(first.any_order)
    for counter, entry in second.any_order.items():
        any_order[counter] = any_order.get(counter, 0) | entry
    copies = dict(first.copies)
    for counter, count in second.copies.items():
        copies[counter] = max(copies.get(counter, 0), count)
    return _Outstanding(in_order, any_order, max(first.unpublished, second.unpublished), copies)


def check_waits(
    program: Program, isa: str, bounds: CopyBounds, waves: int, tensor_limit: int | None
) -> list[Finding]:
    blocks = [_run_once(program, number) for number in range(len(program.blocks))]
    program = program._replace(blocks=blocks)
    checker = _Checker(program, isa, bounds, waves, tensor_limit)
    program.forward_states(_Outstanding({}, {}), checker.run, _join)
    return [finding for findings in checker.findings.values() for finding in findings]


def _run_once(program: Program, number: int) -> Block:
    """The block without its edge to itself, if it only loops over the values of a copy's operand.

    LLVM writes that loop where it cannot see that a scalar operand is the same in all lanes.
    In rocke's copies it always is.
    """
    block = program.blocks[number]
    instructions = program.instructions[block.start : block.stop]
    if instructions[-1].mnemonic != "s_cbranch_execnz":
        return block
    if [each.unit for each in instructions if event_of(each) is not None] != [Unit.COPY]:
        return block
    return block._replace(successors=tuple(each for each in block.successors if each != number))


class _Checker:
    def __init__(
        self, program: Program, isa: str, bounds: CopyBounds, waves: int, tensor_limit: int | None
    ) -> None:
        self.tensor_limit = tensor_limit
        self.instructions = program.instructions
        self.counters = COUNTERS[isa]
        self.bounds = bounds
        self.has_barriers = waves > 1  # LLVM drops those of a lone wave.
        self.outside_pipeline = _blocks_outside_pipeline(program, bounds)
        # A block's last visit has the widest state, so it replaces the earlier findings.
        self.findings: dict[Block, list[Finding]] = {}

    def run(self, block: Block, entry: _Outstanding) -> _Outstanding:
        state = replace(entry, in_order=dict(entry.in_order), any_order=dict(entry.any_order))
        state.copies = dict(entry.copies)
        findings = self.findings[block] = []
        outstanding = state.merged()
        for position in range(block.start, block.stop):
            instruction = self.instructions[position]
            unit = instruction.unit
            if outstanding & (instruction.reads | instruction.writes):
                findings += self._check_use(position, state)
            if unit is Unit.VECTOR or unit is Unit.MATRIX:
                continue
            if unit is not Unit.SCALAR:
                if unit is Unit.COPY:
                    findings += self._check_tensor_limit(position, state)
                outstanding |= self._start(instruction, state)
                findings += self._check_copies(position, block, state)
            elif instruction.mnemonic.startswith("s_wait"):
                self._wait(instruction, state)
                outstanding = state.merged()
            elif _arrives_at_barrier(instruction):
                findings += self._check_barrier(position, block, state)
                state.unpublished = state.copies_in_flight()
            elif instruction.mnemonic.startswith("s_endpgm") and state.copies_in_flight():
                findings.append(Finding(COPY_RULE, position, "a copy outlives its wave"))
        return state

    def _wait(self, instruction: Instruction, state: _Outstanding) -> None:
        for counter, count in limits_after(instruction).items():
            state.wait(counter, count)
        if not self.has_barriers:
            state.unpublished = state.copies_in_flight()

    def _start(self, instruction: Instruction, state: _Outstanding) -> int:
        event, mnemonic = event_of(instruction), instruction.mnemonic
        if event is None:
            return 0
        counter, entry = self.counters.names[event], instruction.writes
        if instruction.unit is Unit.COPY:
            entry |= _COPY
            # The limit ends the analysis of a loop that never waits.
            state.unpublished = min(state.unpublished, self.bounds.at_peak) + 1
        elif event is Event.LDS and not mnemonic.startswith(_BETWEEN_LANES):
            entry |= _LDS_ACCESS
        elif instruction.unit is Unit.MEMORY and not mnemonic.startswith("scratch_"):
            entry |= _GLOBAL_ACCESS
        if mnemonic.startswith("flat_"):
            # rocke never reaches LDS through a flat address, but the result may come by either way.
            state.start_in_any_order(self.counters.names[Event.LDS], instruction.writes)
        if event is Event.SCALAR or mnemonic.startswith("flat_"):
            state.start_in_any_order(counter, entry)
        else:
            state.start(counter, entry)
        return entry

    def _check_use(self, position: int, state: _Outstanding) -> list[Finding]:
        instruction = self.instructions[position]
        event = event_of(instruction)
        findings = []
        for counter, outstanding in state.by_counter().items():
            clash = outstanding & (instruction.reads | instruction.writes)
            if event in (Event.LOAD, Event.LDS) and counter == self.counters.names[event]:
                # Results of one kind arrive in order, so a later one may replace an earlier one.
                in_any_order = state.any_order.get(counter, 0)
                clash &= instruction.reads | in_any_order
            if clash:
                message = f"it uses {register_name(clash)} before {counter} says that it has loaded"
                findings.append(_missing_wait(USE_RULE, position, message, counter, state))
        return findings

    def _check_barrier(self, position: int, block: Block, state: _Outstanding) -> list[Finding]:
        wanted = {_LDS_ACCESS: "an LDS access"}
        if not self.counters.orders_workgroup_memory and self._orders_global(position, block):
            wanted[_GLOBAL_ACCESS] = "an access to global memory"
        findings = []
        for counter, outstanding in state.by_counter().items():
            for flag, what in wanted.items():
                if outstanding & flag:
                    message = f"{what} may still be under way, with no wait for {counter}"
                    findings.append(_missing_wait(BARRIER_RULE, position, message, counter, state))
        if block in self.outside_pipeline and state.copies_in_flight():
            findings.append(Finding(COPY_RULE, position, "a copy to LDS may still be under way"))
        return findings

    def _orders_global(self, position: int, block: Block) -> bool:
        for instruction in self.instructions[position + 1 : block.stop]:
            if instruction.text.startswith(_ACQUIRES):
                return True
            if _arrives_at_barrier(instruction):
                break
        return False

    def _check_tensor_limit(self, position: int, state: _Outstanding) -> list[Finding]:
        limit = self.tensor_limit
        if limit is None or event_of(self.instructions[position]) is not Event.TENSOR:
            return []
        counter = self.counters.names[Event.TENSOR]
        if len(state.in_order.get(counter, ())) < limit:
            return []
        state.wait(counter, limit - 1)
        repair = insert_before(position, LIMIT_RULE, f"s_wait_{counter} {limit - 1:#x}")
        return [Finding(LIMIT_RULE, position, f"{limit} copies may be in flight already", repair)]

    def _check_copies(self, position: int, block: Block, state: _Outstanding) -> list[Finding]:
        if not state.unpublished:
            return []
        instruction = self.instructions[position]
        if instruction.unit is Unit.COPY:
            allowed = self.bounds.at_peak
        elif _reads_lds(instruction):
            allowed = self.bounds.at_reads
            if block in self.outside_pipeline and state.copies_in_flight():
                allowed = 0
        else:
            return []
        if state.unpublished <= allowed:
            return []
        message = (
            f"more than {allowed} copies to LDS may lack their wait or the barrier after it,"
            " which the kernel's buffers have no room for"
        )
        return [Finding(COPY_RULE, position, message)]


def _missing_wait(
    rule: str, position: int, message: str, counter: str, state: _Outstanding
) -> Finding:
    """Report a missing wait, and go on as if it were there, so that one fault is one finding."""
    state.wait(counter, 0)
    return Finding(rule, position, message, insert_before(position, rule, full_wait(counter)))


def _arrives_at_barrier(instruction: Instruction) -> bool:
    mnemonic = instruction.mnemonic
    return mnemonic == "s_barrier" or mnemonic.startswith("s_barrier_signal")


def _reads_lds(instruction: Instruction) -> bool:
    is_access = instruction.unit is Unit.LDS and not instruction.mnemonic.startswith(_BETWEEN_LANES)
    return is_access and bool(instruction.writes)


def _blocks_outside_pipeline(program: Program, bounds: CopyBounds) -> set[Block]:
    """The blocks in which nothing may be in flight at a barrier or a read.

    A compiler may remove a loop that runs once. With several pipelines, one that it removed could
    not be told from code that has none.
    """
    if bounds.pipelines != 1:
        return set()
    inside: set[int] = set()
    for number, block in enumerate(program.blocks):
        instructions = program.instructions[block.start : block.stop]
        if number not in inside and any(each.unit is Unit.COPY for each in instructions):
            inside |= program.loop_around(number)
    if not inside:
        return set()
    return {block for number, block in enumerate(program.blocks) if number not in inside}
