"""Checks a launch, decodes the program for its target, and runs the grid batch by batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rocke.catalog import ArchTarget
from rocke.catalog.target import check_grid
from rocke.errors import InputError, SimulationError
from rocke.integers import ceil_div
from rocke.sim.active_lanes import Batch, BatchShape
from rocke.sim.code import DecodedBlock, check_shape, decode
from rocke.sim.context import BatchState, ExecutionContext
from rocke.sim.counters import TrafficCounters
from rocke.sim.decoder import Decoder, Unsupported
from rocke.sim.llvm.program import Program
from rocke.sim.memory.global_memory import (
    REGION_BITS,
    TENSOR_MAP_REGION,
    Buffer,
    GlobalMemory,
    address_of,
)
from rocke.sim.memory.private import PrivateMemory
from rocke.sim.memory.races import RaceDetector
from rocke.sim.memory.tensor_map import TensorMap
from rocke.sim.operand_cache import RecentOperands
from rocke.sim.progress import Progress
from rocke.sim.report import Report
from rocke.sim.sources import Locate, Sources
from rocke.sim.values import Array, compact_mask, narrow, uniform
from rocke.sim.vendors import vendor_of

STEP_LIMIT = 5_000_000
# Enough lanes to hide Python's cost per instruction, and few enough to stay in the cache.
_BATCH_LANES = 8192
_BATCH_SCRATCH_BYTES = 4 << 20
_TENSOR_MAP_BYTES = 128
_PACKET_BYTES = 64


def _decoded(
    program: Program, target: ArchTarget, locate: Locate | None
) -> tuple[Decoder, list[DecodedBlock]]:
    """The program's blocks for a target, decoded on its first launch there."""
    if target not in program.decoded:
        vendor = vendor_of(target)
        if program.convention != vendor.convention:
            raise InputError(f"{target.gfx} cannot run the {program.convention} {program.name}")
        try:
            check_shape(program.blocks)
            decoder = Decoder(vendor.prepare(program), target, vendor.rules)
            decoder.lds_bytes = vendor.reserved_lds_bytes
            blocks = decode(decoder)
        except Unsupported as refusal:
            place = Sources(program, (), locate).place(refusal.instruction)
            raise SimulationError(refusal.fact, fix=refusal.fix, at=place) from None
        program.decoded[target] = decoder, blocks
    found: tuple[Decoder, list[DecodedBlock]] = program.decoded[target]
    return found


class _Arguments:
    """Turns a launch's arguments into values, and collects the memory that they point to."""

    def __init__(self, program: Program, constant_tables: Sequence[Buffer]) -> None:
        self.program = program
        self.buffers = list(constant_tables)
        self.tensor_maps: dict[int, tuple[int, TensorMap]] = {}

    def bind(self, position: int, argument: object) -> Array:
        """The value of one parameter."""
        type, name = self.program.parameters[position]
        if isinstance(argument, TensorMap) or name in self.program.tensor_map_parameters:
            return self._bind_tensor_map(position, argument)
        if type.kind == "ptr" and type.bits == 64 and isinstance(argument, Buffer):
            return uniform(self._map(argument), np.uint64)
        if type.length == 1:
            if (
                type.kind == "int"
                and isinstance(argument, int | np.integer | np.bool_)
                and -(1 << (type.bits - 1)) <= int(argument) < (1 << type.bits)
            ):
                return uniform(int(argument) % (1 << type.bits), type.dtype)
            if type.kind == "float" and isinstance(argument, int | float | np.generic):
                return narrow(uniform(argument, np.float64), type.dtype)
        given = f"the buffer {argument.name}" if isinstance(argument, Buffer) else repr(argument)
        raise InputError(f"argument {position} has the type {type}, which cannot hold {given}")

    def _bind_tensor_map(self, position: int, argument: object) -> Array:
        if not isinstance(argument, TensorMap):
            raise InputError(f"argument {position} must be a TensorMap")
        if self.program.parameters[position].term not in self.program.tensor_map_parameters:
            raise InputError(
                f"parameter {position} cannot hold a tensor map",
                fix='declare it as ptr byval([128 x i8]) align 64 "nvvm.grid_constant"',
            )
        handle = (TENSOR_MAP_REGION << REGION_BITS) + _TENSOR_MAP_BYTES * position
        self.tensor_maps[handle] = self._map(argument.buffer), argument
        return uniform(handle, np.uint64)

    def map_dispatch_packet(self, grid: tuple[int, int, int], threads: int) -> int:
        """Add the sizes of an HSA kernel dispatch packet to memory, and return its address."""
        padded = np.zeros(2 * _PACKET_BYTES, np.uint8)
        packet = padded[-padded.ctypes.data % _PACKET_BYTES :][:_PACKET_BYTES]
        packet[4:10].view(np.uint16)[:] = threads, 1, 1
        packet[12:24].view(np.uint32)[:] = np.multiply(grid, (threads, 1, 1))
        return self._map(Buffer("the dispatch packet", packet, writable=False))

    def _map(self, buffer: Buffer) -> int:
        """Add a buffer to global memory, and return its address."""
        if buffer in self.buffers:  # A pointer and a tensor map may both lead to it.
            return address_of(self.buffers.index(buffer), buffer.array)
        self.buffers.append(buffer)
        return address_of(len(self.buffers) - 1, buffer.array)


def _check_launch(
    program: Program, target: ArchTarget, grid: tuple[int, int, int], threads: int
) -> None:
    if len(grid) != 3 or min(grid) < 0:
        raise InputError(f"the grid must be three counts of workgroups, not {grid}")
    if not 0 < threads <= program.max_threads:
        raise InputError(f"{program.name} takes 1 to {program.max_threads} threads, not {threads}")
    if program.exact_threads and threads != program.max_threads:
        raise InputError(f"{program.name} takes {program.max_threads} threads, not {threads}")
    check_grid(program.name, grid, target, threads)


def _may_take_lock(program: Program) -> bool:
    """In a batch, the workgroup that got a lock would wait for the others to leave their loop."""
    return any(
        (each.detail in ("xchg", "cmpxchg") and "acq_rel" in each.flags)
        or each.detail.startswith(("atom.acq_rel.gpu.global.exch", "atom.acq_rel.gpu.global.cas"))
        for block in program.blocks.values()
        for each in block
    )


def launch(
    program: Program,
    target: ArchTarget,
    grid: tuple[int, int, int],
    threads: int,
    args: Sequence[Buffer | TensorMap | int | float],
    *,
    dynamic_lds_bytes: int = 0,
    locate: Locate | None = None,
    count: bool = False,
    track_writes: bool = False,
    step_limit: int = STEP_LIMIT,
) -> Report:
    """Run `grid` workgroups of `threads` lanes, and raise `SimulationError` at the first fault.

    `dynamic_lds_bytes` is the size of an LDS variable that is declared with none.
    `locate` maps the line of a `!dbg` position to the place to report. `step_limit` bounds the
    instructions that any one wave runs.
    """
    if len(args) != len(program.parameters):
        raise InputError(
            f"{program.name} takes {len(program.parameters)} arguments, not {len(args)}"
        )
    _check_launch(program, target, grid, threads)
    if dynamic_lds_bytes < 0:
        raise InputError(f"dynamic_lds_bytes cannot be {dynamic_lds_bytes}")
    decoder, blocks = _decoded(program, target, locate)
    vendor = vendor_of(target)
    lds_bytes = decoder.lds_bytes + dynamic_lds_bytes
    if (needed := lds_bytes - vendor.reserved_lds_bytes) > target.lds_bytes:
        raise SimulationError(
            f"{program.name} needs {needed} bytes of LDS, and {target.gfx} has {target.lds_bytes}"
        )
    sources = Sources(program, decoder.causes, locate)
    counters = TrafficCounters(target) if count else None
    waves = ceil_div(threads, target.wave_size)
    present = compact_mask(np.arange(waves * target.wave_size).reshape(1, waves, -1, 1) < threads)
    scratch_bytes = max(lds_bytes + threads * decoder.private_bytes, 1)
    batch_size = max(min(_BATCH_LANES // threads, _BATCH_SCRATCH_BYTES // scratch_bytes), 1)
    if _may_take_lock(program):
        batch_size = 1
    progress = Progress(program.name, math.prod(grid))
    detector = RaceDetector(grid, sources) if progress.total > 1 else None

    with np.errstate(all="ignore"):
        values = decoder.values.copy()
        arguments = _Arguments(program, decoder.tables)
        for position, parameter in enumerate(program.parameters):
            value = arguments.bind(position, args[position])
            if parameter.term in decoder.vregs:
                values[decoder.vregs[parameter.term]] = value
        packet = arguments.map_dispatch_packet(grid, threads)
        memory = GlobalMemory(arguments.buffers, track_writes, counters, detector)
        try:
            for first in range(0, progress.total, batch_size):
                progress.done = first
                numbers = np.arange(first, min(first + batch_size, progress.total))
                if detector:
                    detector.start_batch(numbers)
                group_ids = np.stack(np.unravel_index(numbers, grid, order="F"), axis=1)
                shape = BatchShape(groups=len(numbers), waves=waves, lanes=target.wave_size)
                lds = vendor.lds(shape, lds_bytes, counters)
                state = BatchState(
                    global_memory=memory,
                    ordering=lds.ordering,
                    lds=lds,
                    private=PrivateMemory(shape, decoder.private_bytes),
                    operands=RecentOperands(),
                    tensor_maps=arguments.tensor_maps,
                    dispatch_packet=packet,
                )
                context = ExecutionContext(
                    batch=Batch(sources, group_ids, threads, shape, grid),
                    mask=present,
                    state=state,
                    values=values.copy(),
                    poison=decoder.poison.copy(),
                )
                for step in decoder.prologue:
                    step(context)
                vendor.engine(blocks, step_limit, progress).run(context)
        finally:
            progress.clear()
    lines = counters.by_line(sources) if counters else ()
    return Report(
        lines=lines,
        unwritten=memory.unwritten(),
        read_phases_assumed=target.lds_phases_assumed,
        races=detector.races() if detector else (),
    )
