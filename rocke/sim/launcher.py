"""Checks a launch, decodes the program for its target, and runs the grid batch by batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rocke.catalog.target import check_grid
from rocke.errors import InputError, SimulationError
from rocke.sim.code import Block, check_shape, decode
from rocke.sim.counters import Counters
from rocke.sim.decoder import Decoder, Unsupported
from rocke.sim.llvm.program import Operand, Program
from rocke.sim.machines import machine_for
from rocke.sim.memory.global_memory import (
    REGION_BITS,
    TENSOR_MAP_REGION,
    Buffer,
    GlobalMemory,
    address_of,
)
from rocke.sim.memory.private import PrivateMemory
from rocke.sim.ops.matrix import RecentOperands
from rocke.sim.progress import Progress
from rocke.sim.ptx.tensor import TensorMap
from rocke.sim.report import Report
from rocke.sim.strand import Batch, Locate, Sources, Strand
from rocke.sim.values import Array, narrow, tidy, uniform

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

STEP_LIMIT = 5_000_000
# Enough lanes to hide Python's cost per instruction, and few enough to stay in the cache.
_BATCH_LANES = 8192
_BATCH_SCRATCH_BYTES = 4 << 20


def _decoded(
    program: Program, target: ArchTarget, locate: Locate | None
) -> tuple[Decoder, list[Block]]:
    if target not in program.decoded:
        machine = machine_for(target.isa)
        if program.convention != machine.convention:
            raise InputError(f"{target.gfx} cannot run the {program.convention} {program.name}")
        try:
            check_shape(program.blocks)
            decoder = Decoder(machine.prepare(program), target, machine.rules)
            decoder.lds_bytes = machine.reserved_lds_bytes
            blocks = decode(decoder)
        except Unsupported as refusal:
            place = Sources(program, (), locate).place(refusal.instruction)
            raise SimulationError(refusal.fact, fix=refusal.fix, at=place) from None
        program.decoded[target] = decoder, blocks
    found: tuple[Decoder, list[Block]] = program.decoded[target]
    return found


def _bind(position: int, parameter: Operand, argument: object, buffers: list[Buffer]) -> Array:
    """The value of one parameter. A buffer is added to `buffers`."""
    type = parameter.type
    if type.kind == "ptr" and type.bits == 64 and isinstance(argument, Buffer):
        buffers.append(argument)
        return uniform(address_of(len(buffers) - 1, argument.array), np.uint64)
    if (
        type.length == 1
        and isinstance(argument, int | np.integer | np.bool_)
        and type.kind == "int"
    ):
        if -(1 << type.bits - 1) <= int(argument) < 1 << type.bits:
            return uniform(int(argument) % (1 << type.bits), type.dtype)
    elif (
        type.length == 1 and type.kind == "float" and isinstance(argument, int | float | np.generic)
    ):
        return narrow(uniform(argument, np.float64), type.dtype)
    given = f"the buffer {argument.name}" if isinstance(argument, Buffer) else repr(argument)
    raise InputError(f"argument {position} has the type {type}, which cannot hold {given}")


def _bind_tensor_map(
    program: Program,
    position: int,
    argument: object,
    buffers: list[Buffer],
    tensor_maps: dict[int, tuple[int, TensorMap]],
) -> Array:
    """The value of a parameter that is a tensor map, or that is given one."""
    if not isinstance(argument, TensorMap):
        raise InputError(f"argument {position} must be a TensorMap")
    if program.parameters[position].term not in program.tensor_map_parameters:
        raise InputError(
            f"parameter {position} cannot hold a tensor map",
            fix='declare it as ptr byval([128 x i8]) align 64 "nvvm.grid_constant"',
        )
    buffers.append(replace(argument.buffer, writable=False))
    handle = TENSOR_MAP_REGION << REGION_BITS | 128 * position
    tensor_maps[handle] = address_of(len(buffers) - 1, argument.buffer.array), argument
    return uniform(handle, np.uint64)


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
    if len(grid) != 3 or min(grid) < 0:
        raise InputError(f"the grid must be three counts of workgroups, not {grid}")
    if not 0 < threads <= program.max_threads:
        raise InputError(f"{program.name} takes 1 to {program.max_threads} threads, not {threads}")
    if program.exact_threads and threads != program.max_threads:
        raise InputError(f"{program.name} takes {program.max_threads} threads, not {threads}")
    check_grid(program.name, grid, target, threads)
    if dynamic_lds_bytes < 0:
        raise InputError(f"dynamic_lds_bytes cannot be {dynamic_lds_bytes}")
    decoder, blocks = _decoded(program, target, locate)
    machine, lds_bytes = machine_for(target.isa), decoder.lds_bytes + dynamic_lds_bytes
    if (needed := lds_bytes - machine.reserved_lds_bytes) > target.lds_bytes:
        raise SimulationError(
            f"{program.name} needs {needed} bytes of LDS, and {target.gfx} has {target.lds_bytes}"
        )
    sources, counters = (
        Sources(program, decoder.causes, locate),
        Counters(target) if count else None,
    )
    waves = -(-threads // target.wave_size)
    present = tidy(np.arange(waves * target.wave_size).reshape(1, waves, -1, 1) < threads)
    scratch_bytes = max(lds_bytes + threads * decoder.private_bytes, 1)
    batch_size = max(min(_BATCH_LANES // threads, _BATCH_SCRATCH_BYTES // scratch_bytes), 1)
    progress = Progress(program.name, math.prod(grid))

    with np.errstate(all="ignore"):
        values, buffers = decoder.values.copy(), decoder.tables.copy()
        tensor_maps: dict[int, tuple[int, TensorMap]] = {}
        for position, (parameter, argument) in enumerate(
            zip(program.parameters, args, strict=True)
        ):
            if isinstance(argument, TensorMap) or parameter.term in program.tensor_map_parameters:
                value = _bind_tensor_map(program, position, argument, buffers, tensor_maps)
            else:
                value = _bind(position, parameter, argument, buffers)
            if parameter.term in decoder.slots:
                values[decoder.slots[parameter.term]] = value
        memory = GlobalMemory(buffers, track_writes)
        try:
            for first in range(0, progress.total, batch_size):
                progress.done = first
                numbers = np.arange(first, min(first + batch_size, progress.total))
                group_ids = np.stack(np.unravel_index(numbers, grid, order="F"), axis=1)
                shape = len(numbers), waves, target.wave_size
                lds = machine.lds(len(numbers), waves, lds_bytes)
                batch = Batch(
                    sources=sources,
                    group_ids=group_ids,
                    threads=threads,
                    shape=shape,
                    memory=memory,
                    ordering=lds.ordering,
                    lds=lds,
                    private=PrivateMemory(shape, decoder.private_bytes),
                    operands=RecentOperands(),
                    counters=counters,
                    tensor_maps=tensor_maps,
                )
                strand = Strand(batch, present, values.copy(), decoder.poison.copy())
                for step in decoder.prologue:
                    step(strand)
                machine.engine(blocks, step_limit, progress).run(strand)
        finally:
            progress.clear()
    lines = counters.by_line(sources) if counters else ()
    return Report(lines, memory.unwritten(), target.lds_phases_assumed)
