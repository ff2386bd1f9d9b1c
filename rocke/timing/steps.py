"""Turns the instructions on each wave's path into steps, which hold only what decides timing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from rocke.catalog.target import ArchTarget, typical_card
from rocke.catalog.timing import Timing
from rocke.errors import InputError
from rocke.integers import ceil_div
from rocke.machine_code.counters import COUNTERS, Event, event_of, limits_after
from rocke.machine_code.instructions import Instruction, Unit
from rocke.timing.accesses import cache_lines, is_lds_write, lane_bytes, lds_access, tensor_tile
from rocke.timing.causes import Cause
from rocke.timing.loops import Flow, Loop
from rocke.timing.paths import Walker
from rocke.timing.registers import Registers
from rocke.validation import brief

TRACED_ITERATIONS = 2  # After the first, which may be special.

_FREE = (
    "s_delay_alu",
    "s_set_vgpr_msb",
    "s_wait_alu",
    "s_waitcnt_depctr",
    "s_wait_xcnt",
    "s_clause",
)
_WHOLE_WORKGROUP = (" -1", " 0xffff")  # Other barriers are named ones, or a cluster's.
_SCALED = re.compile(r"v_\w+_scale(16)?_")
_SLEEP_CYCLES = 64
_WIDEST_LANE_BYTES = 16


class Kind(Enum):
    MATRIX = auto()
    VECTOR = auto()
    EXCLUSIVE = auto()
    SCALAR = auto()
    PAUSE = auto()
    PRIORITY = auto()
    SCALAR_LOAD = auto()
    LDS = auto()
    GLOBAL = auto()
    WAIT = auto()
    SIGNAL = auto()
    BARRIER_WAIT = auto()


@dataclass(slots=True)
class Step:
    kind: Kind
    position: int
    cause: Cause
    hold_cycles: int
    """Until its wave may issue again."""
    unit_cycles: float = 0
    """For how long it keeps the matrix unit, the banks or the cache busy."""
    fetch_cycles: int = 0
    """Before a matrix instruction starts, for its scales."""
    slots: str = ""
    """What may issue in each cycle of a matrix instruction, in the catalog's letters."""
    port_cycles: float = 0
    """For how long an LDS access keeps its port busy."""
    lds_address: int = 0
    bank_cycles: float = 0
    """For how long a copy from global memory keeps the banks busy."""
    in_flight_bytes: int = 0
    counter: str = ""
    limits: tuple[tuple[str, int], ...] = ()
    priority: int = 0
    reads: int = 0
    writes: int = 0


class WaveTrace(NamedTuple):
    before: list[Step]
    """The barriers and priorities in front of the loop."""
    iterations: list[list[Step]]


@dataclass
class Traces:
    """The waves of one workgroup, and what was learnt or guessed on their way."""

    loop: Loop
    has_indices: bool
    waves: list[WaveTrace] = field(default_factory=list)
    lds_bytes: int = 0
    """The end of the highest address that was read or written."""
    conflicts: set[int] = field(default_factory=set)
    unknown_addresses: set[int] = field(default_factory=set)
    guessed_branches: set[int] = field(default_factory=set)
    has_long_inner_loop: bool = False

    @property
    def multiplies(self) -> bool:
        steps = (step for wave in self.waves for each in wave.iterations for step in each)
        return any(step.kind is Kind.MATRIX for step in steps)


def trace(flow: Flow, target: ArchTarget, timing: Timing, waves: int) -> Traces:
    loop = flow.main_loop()
    has_matrix = flow.total(loop.blocks).matrix > 0

    def attempt(has_indices: bool) -> Traces:
        traces = _Tracer(flow, loop, target, timing, has_indices).run(waves, is_forced=False)
        is_missed = not any(wave.iterations for wave in traces.waves)
        if is_missed or (has_matrix and not traces.multiplies):
            traces = _Tracer(flow, loop, target, timing, has_indices).run(waves, is_forced=True)
        return traces

    with np.errstate(all="ignore"):
        plain = attempt(has_indices=False)
        if not plain.unknown_addresses:
            return plain
        indexed = attempt(has_indices=True)
    return indexed if indexed.unknown_addresses < plain.unknown_addresses else plain


class _Tracer:
    def __init__(
        self, flow: Flow, loop: Loop, target: ArchTarget, timing: Timing, has_indices: bool
    ) -> None:
        """With `has_indices`, loads give stand-ins for indices rather than unknown data."""
        self.flow = flow
        self.instructions = flow.program.instructions
        self.target = target
        self.timing = timing
        self.counters = COUNTERS[target.isa].names
        self.line_bytes = typical_card(target.gfx).cache_line_bytes
        self.traces = Traces(loop, has_indices)
        self.constant_steps: dict[int, list[Step]] = {}
        self.lines_in_flight: list[set[int]] = [set() for _ in range(TRACED_ITERATIONS)]

    def run(self, waves: int, is_forced: bool) -> Traces:
        ids_in_sgprs = not any("ttmp9" in instruction.text for instruction in self.instructions)
        for wave in range(waves):
            registers = Registers(wave, self.target.wave_size, ids_in_sgprs)
            walker = Walker(
                self.flow, self.traces.loop, registers, is_forced, self.traces.has_indices
            )
            try:
                self.traces.waves.append(self._wave(walker))
            except InputError:
                raise
            except (IndexError, TypeError, ValueError, OverflowError) as error:
                line = self.flow.program.lines[walker.position] + 1
                raise InputError(
                    f"the model cannot read the operands in line {line}:"
                    f" {brief(self.instructions[walker.position].text)}",
                    fix="write them as LLVM prints them, with numbers in place of symbols",
                ) from error
            self.traces.guessed_branches |= walker.guessed
            self.traces.has_long_inner_loop |= walker.cut_short
        return self.traces

    def _wave(self, walker: Walker) -> WaveTrace:
        if self.traces.loop.is_whole_kernel:
            body = self._iteration(walker, self.lines_in_flight[0])
            return WaveTrace([], [body + self._end_of_workgroup(body[-1].position)])
        before = self._lasting_steps(walker.to_loop())
        if walker.loop is None:
            return WaveTrace([], [])
        before += self._lasting_steps(walker.iteration())
        return WaveTrace(before, [self._iteration(walker, each) for each in self.lines_in_flight])

    def _lasting_steps(self, positions: Iterable[int]) -> list[Step]:
        """Those that decide how a wave stands to the others when it enters the loop."""
        steps: list[Step] = []
        for position in positions:
            if self.instructions[position].mnemonic.startswith(("s_barrier", "s_setprio")):
                steps += self._scalar(position)
        return steps

    def _end_of_workgroup(self, position: int) -> list[Step]:
        """The next workgroup starts when all of this one's waves have finished."""
        limits = tuple((counter, 0) for counter in self.counters.values())
        wait = Step(Kind.WAIT, position, Cause.SCALAR, 0, limits=limits)
        return [wait, *self._barrier(position)]

    def _iteration(self, walker: Walker, lines_in_flight: set[int]) -> list[Step]:
        steps: list[Step] = []
        previous = None
        for position in walker.iteration():
            if previous is not None and position != previous + 1:
                self._take_branch(steps)
            steps += self._steps(position, walker.registers, lines_in_flight)
            previous = position
        assert walker.loop and previous is not None
        if previous + 1 != self.flow.program.blocks[walker.loop.header].start:
            self._take_branch(steps)
        return steps

    def _take_branch(self, steps: list[Step]) -> None:
        steps[-1] = replace(steps[-1], hold_cycles=self.timing.branch_cycles)

    def _steps(self, position: int, registers: Registers, lines_in_flight: set[int]) -> list[Step]:
        unit = self.instructions[position].unit
        if unit is Unit.LDS:
            return [self._lds(position, registers)]
        if unit in (Unit.MEMORY, Unit.COPY):
            return [self._global(position, registers, lines_in_flight)]
        if position not in self.constant_steps:
            if unit is Unit.MATRIX:
                self.constant_steps[position] = [self._matrix(position, registers.sched_mode)]
            elif unit is Unit.VECTOR:
                self.constant_steps[position] = [self._vector(position)]
            else:
                self.constant_steps[position] = list(self._scalar(position))
        return self.constant_steps[position]

    def _matrix(self, position: int, sched_mode: int) -> Step:
        instruction, timing = self.instructions[position], self.timing
        rate = timing.matrix_rate(instruction.text)
        if rate is None:
            raise InputError(
                f"the timing model does not know {instruction.mnemonic} on {self.target.gfx}",
                fix="check the target; a new instruction needs a row in catalogs/timing.toml",
            )
        fetch_cycles = timing.scale_fetch_cycles if _SCALED.match(instruction.mnemonic) else 0
        is_held = timing.sched_mode_mask and not (sched_mode & timing.sched_mode_mask)
        hold_cycles = fetch_cycles + (rate.cycles if is_held else timing.issue_cycles)
        step = Step(Kind.MATRIX, position, Cause.MATRIX, hold_cycles, rate.cycles)
        step.fetch_cycles = fetch_cycles
        step.slots = "".join(letter * timing.issue_cycles for letter in rate.slots)
        return self._with_registers(step, instruction)

    def _vector(self, position: int) -> Step:
        instruction = self.instructions[position]
        rate = self.timing.vector_rate(instruction.text)
        cycles = rate.cycles if rate else self.timing.issue_cycles
        if rate and rate.exclusive:
            return Step(Kind.EXCLUSIVE, position, Cause.PACKED, cycles)
        return self._with_registers(Step(Kind.VECTOR, position, Cause.VECTOR, cycles), instruction)

    def _with_registers(self, step: Step, instruction: Instruction) -> Step:
        if self.timing.vector_latency_cycles:
            step.reads, step.writes = instruction.reads, instruction.writes
        return step

    def _scalar(self, position: int) -> Iterator[Step]:
        instruction, cycles = self.instructions[position], self.timing.issue_cycles
        mnemonic = instruction.mnemonic
        if instruction.unit is Unit.SCALAR_MEMORY:
            counter = self.counters[Event.SCALAR]
            yield Step(Kind.SCALAR_LOAD, position, Cause.SCALAR, cycles, counter=counter)
        elif mnemonic.startswith(_FREE):
            return
        elif limits := limits_after(instruction):
            yield Step(Kind.WAIT, position, Cause.SCALAR, cycles, limits=tuple(limits.items()))
        elif mnemonic.startswith("s_barrier"):
            yield from self._barrier_part(position)
        elif mnemonic == "s_setprio":
            yield Step(Kind.PRIORITY, position, Cause.SCALAR, cycles, priority=_number(instruction))
        elif mnemonic == "s_nop":
            yield Step(Kind.PAUSE, position, Cause.NOP, cycles * (_number(instruction) + 1))
        elif mnemonic == "s_sleep":
            yield Step(
                Kind.PAUSE, position, Cause.NOP, _SLEEP_CYCLES * _number(instruction) + cycles
            )
        else:
            yield Step(Kind.SCALAR, position, Cause.SCALAR, cycles)

    def _barrier(self, position: int) -> list[Step]:
        return [
            Step(Kind.SIGNAL, position, Cause.BARRIER, 0),
            Step(Kind.BARRIER_WAIT, position, Cause.BARRIER, 0),
        ]

    def _barrier_part(self, position: int) -> list[Step]:
        instruction, cycles = self.instructions[position], self.timing.issue_cycles
        if instruction.mnemonic == "s_barrier":
            return self._barrier(position)
        kind = Kind.PAUSE
        if instruction.text.endswith(_WHOLE_WORKGROUP):
            kind = Kind.SIGNAL if "_signal" in instruction.mnemonic else Kind.BARRIER_WAIT
        return [Step(kind, position, Cause.BARRIER, cycles)]

    def _lds(self, position: int, registers: Registers) -> Step:
        instruction, timing = self.instructions[position], self.timing
        access = lds_access(instruction, registers, self.target)
        if access.lowest is None:
            self.traces.unknown_addresses.add(position)
        if access.conflict > 1:
            self.traces.conflicts.add(position)
        if access.highest <= self.target.lds_bytes:
            self.traces.lds_bytes = max(self.traces.lds_bytes, access.highest)
        words = ceil_div(access.lane_bytes, 4)
        moved_bytes, hold_cycles = 4 * words * self.target.wave_size, timing.issue_cycles
        bank_rate = timing.lds_bytes_per_cycle
        if is_lds_write(instruction):
            hold_cycles += words * timing.lds_write_word_cycles
            bank_rate = timing.lds_write_bytes_per_cycle
        return Step(
            Kind.LDS,
            position,
            Cause.LDS_ISSUE,
            hold_cycles,
            unit_cycles=access.conflict * moved_bytes / bank_rate,
            port_cycles=moved_bytes / timing.lds_port_bytes_per_cycle,
            counter=self.counters[Event.LDS],
            lds_address=access.lowest or 0,
        )

    def _global(self, position: int, registers: Registers, lines_in_flight: set[int]) -> Step:
        instruction, timing = self.instructions[position], self.timing
        step = Step(Kind.GLOBAL, position, Cause.MEMORY_ISSUE, timing.issue_cycles)
        event = event_of(instruction)
        if event is None:  # A prefetch or an operation on the cache.
            step.kind = Kind.PAUSE
            return step
        step.counter = self.counters[event]
        if event is Event.TENSOR:
            return self._tensor_copy(step, registers)
        width = lane_bytes(instruction.mnemonic)
        moved_bytes = width * self.target.wave_size
        touched = fresh = ceil_div(moved_bytes, self.line_bytes)
        lines = cache_lines(instruction, registers, self.line_bytes)
        if lines is None and not instruction.mnemonic.startswith("scratch"):
            self.traces.unknown_addresses.add(position)
        if lines and len(lines) >= touched:  # With fewer, lanes may have been masked off.
            touched, fresh = len(lines), len(lines - lines_in_flight)
            lines_in_flight |= lines
        # The cache takes a word from each lane, or else four.
        handled_bytes = (4 if width <= 4 else _WIDEST_LANE_BYTES) * self.target.wave_size
        step.unit_cycles = max(
            handled_bytes / timing.l1_bytes_per_cycle, touched * timing.l1_line_cycles
        )
        step.in_flight_bytes = fresh * self.line_bytes
        if instruction.unit is Unit.COPY:
            step.bank_cycles = moved_bytes / timing.lds_bytes_per_cycle
        return step

    def _tensor_copy(self, step: Step, registers: Registers) -> Step:
        tile = tensor_tile(self.instructions[step.position], registers)
        if tile is None:
            self.traces.unknown_addresses.add(step.position)
        row_bytes, rows = tile or (0, 0)
        step.unit_cycles = rows * max(
            row_bytes / self.timing.l1_bytes_per_cycle, self.timing.l1_line_cycles
        )
        return step


def _number(instruction: Instruction) -> int:
    return int(instruction.operands[0].text, 0) & 0xFFFF
