"""Checks a launch, decodes the program for its target, and runs the grid batch by batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rocke.errors import InputError, SimulationError
from rocke.sim import (
    access,
    amd_lanes,
    amd_math,
    amd_matrix,
    amd_memory,
    amd_sync,
    amd_tensor,
    arithmetic,
    intrinsics,
    vectors,
)
from rocke.sim.buffers import Buffer, GlobalMemory, address_of
from rocke.sim.code import Block, decode
from rocke.sim.counters import Counters
from rocke.sim.decoder import Decoder, Rules, Unsupported
from rocke.sim.engine import Engine
from rocke.sim.lds import Lds
from rocke.sim.matrix import RecentOperands
from rocke.sim.ordering import Ordering
from rocke.sim.private import PrivateMemory
from rocke.sim.program import Operand, Program
from rocke.sim.progress import Progress
from rocke.sim.report import Report
from rocke.sim.strand import Batch, Locate, Sources, Strand
from rocke.sim.values import Array, narrow, tidy, uniform

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

STEP_LIMIT = 5_000_000
# Enough lanes to hide Python's cost per instruction, and few enough to stay in the cache.
_BATCH_LANES = 8192
_BATCH_SCRATCH_BYTES = 4 << 20

_GENERIC = (arithmetic, vectors, intrinsics, access)
_AMD = (amd_lanes, amd_math, amd_matrix, amd_memory, amd_sync, amd_tensor)
_RULES = Rules({name: rule for m in (*_GENERIC, *_AMD) for name, rule in m.RULES.table.items()})


def _decoded(
    program: Program, target: ArchTarget, locate: Locate | None
) -> tuple[Decoder, list[Block]]:
    if target not in program.decoded:
        decoder = Decoder(program, target, _RULES)
        try:
            blocks = decode(decoder)
        except Unsupported as refusal:
            place = Sources(program, (), locate).place(refusal.instruction)
            raise SimulationError(refusal.fact, fix=refusal.fix, at=place) from None
        if decoder.lds_bytes > target.lds_bytes:
            raise SimulationError(
                f"{program.name} needs {decoder.lds_bytes} bytes of LDS, "
                f"and {target.gfx} has {target.lds_bytes}"
            )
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


def launch(
    program: Program,
    target: ArchTarget,
    grid: tuple[int, int, int],
    threads: int,
    args: Sequence[Buffer | int | float],
    *,
    locate: Locate | None = None,
    count: bool = False,
    track_writes: bool = False,
    step_limit: int = STEP_LIMIT,
) -> Report:
    """Run `grid` workgroups of `threads` lanes, and raise `SimulationError` at the first fault.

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
    decoder, blocks = _decoded(program, target, locate)
    sources, counters = (
        Sources(program, decoder.causes, locate),
        Counters(target) if count else None,
    )
    waves = -(-threads // target.wave_size)
    present = tidy(np.arange(waves * target.wave_size).reshape(1, waves, -1, 1) < threads)
    scratch_bytes = max(decoder.lds_bytes + threads * decoder.private_bytes, 1)
    batch_size = max(min(_BATCH_LANES // threads, _BATCH_SCRATCH_BYTES // scratch_bytes), 1)
    progress = Progress(program.name, math.prod(grid))

    with np.errstate(all="ignore"):
        values, buffers = decoder.values.copy(), decoder.tables.copy()
        for position, (parameter, argument) in enumerate(
            zip(program.parameters, args, strict=True)
        ):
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
                ordering = Ordering(len(numbers), waves)
                batch = Batch(
                    sources=sources,
                    group_ids=group_ids,
                    threads=threads,
                    shape=shape,
                    memory=memory,
                    ordering=ordering,
                    lds=Lds(ordering, decoder.lds_bytes),
                    private=PrivateMemory(shape, decoder.private_bytes),
                    operands=RecentOperands(),
                    counters=counters,
                )
                strand = Strand(batch, present, values.copy(), decoder.poison.copy())
                for step in decoder.prologue:
                    step(strand)
                Engine(blocks, step_limit, progress).run(strand)
        finally:
            progress.clear()
    lines = counters.by_line(sources) if counters else ()
    return Report(lines, memory.unwritten(), target.lds_phases_assumed)
