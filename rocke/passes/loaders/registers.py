"""Divides the register file between the loaders and the waves that compute."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rocke.integers import align_up
from rocke.ir.control import LOADER_WAVES, AnyLoop
from rocke.ir.layout_ops import TiledMma
from rocke.ir.nodes import Block, Value
from rocke.ir.ops import Broadcast, Reshape, Transpose
from rocke.ir.ring_ops import AllocateRing
from rocke.ir.scan_ops import AlongAxis
from rocke.ir.utils import all_blocks, inputs
from rocke.layout.lane import REGISTER_BITS
from rocke.passes.context import Context
from rocke.passes.mma.instruction_size import instruction_registers
from rocke.passes.mma.lds_operands import many_sums
from rocke.passes.mma.partial_sums import MAX_PIECE_ELEMS

_FEWEST_FOR_LOADERS = 24
_USUAL_FOR_LOADERS = 40
_FEWEST_FOR_LANES = 64  # If they copy with cp.async, and so hold addresses.
_MOST_FOR_LOADERS = 72
_SPARE = 24  # For addresses, counters and what the vector work between two mmas needs.


def registers_of(values: Iterable[Value]) -> int:
    """How many a lane needs for these tiles."""
    bits = 0
    for value in values:
        while isinstance(value.op, Broadcast | Reshape | Transpose):
            value = value.op.source
        if value.is_tile and value.layout:
            held = value.tile.size >> sum(bit is not None for bit in value.layout.threads)
            bits += align_up(held * value.tile.dtype.bits, REGISTER_BITS)
    return bits // REGISTER_BITS


def peak_registers(block: Block, live_around: frozenset[Value] = frozenset()) -> int:
    """The most that tiles take while an mma, a scan or a sort runs."""
    live, peak = {*live_around, *block.yields}, 0
    for op in reversed(block.ops):
        if isinstance(op, TiledMma):
            own = MAX_PIECE_ELEMS if op.in_pieces else registers_of([op.result])
            others = (live - {op.result}) | {op.a, op.b, *op.scales}
            peak = max(peak, own + registers_of(others))
        elif isinstance(op, AlongAxis):  # Each element meets a prefix or a partner.
            peak = max(peak, registers_of(live | {*op.tiles}) + registers_of(op.tiles))
        live -= {*op.results}
        for inner in op.blocks:
            # What a loop's body uses stays live for the next iteration.
            used = set(inputs(op)) - {*op.operands} if isinstance(op, AnyLoop) else set()
            peak = max(peak, peak_registers(inner, frozenset(live | used)))
        live.update(inputs(op))
    return peak


def _at_launch(context: Context, workgroups: int) -> int:
    """What every lane starts with, if this many workgroups share a compute unit."""
    target = context.target
    waves = workgroups * (context.options.waves + LOADER_WAVES) // target.simds_per_cu
    granules = min(target.simd_registers // waves, target.vgprs) // target.register_granule
    return granules * target.register_granule


def _for_computing(context: Context, workgroups: int, for_loaders: int) -> int:
    waves, granule = context.options.waves, context.target.register_granule
    total = _at_launch(context, workgroups) * (waves + LOADER_WAVES) - for_loaders * LOADER_WAVES
    return min(total // waves, context.target.vgprs) // granule * granule


def _for_one_instruction(block: Block) -> int:
    """ptxas wants room for each at the launch, whatever a wave is handed later."""
    mmas = (op for op in block.walk() if isinstance(op, TiledMma) and op.is_asynchronous)
    return max((instruction_registers(mma) for mma in mmas), default=_FEWEST_FOR_LOADERS)


def _fewest_workgroups(context: Context) -> int:
    wanted_waves = (context.options.waves_per_eu or 0) * context.target.simds_per_cu
    return max(wanted_waves // context.options.waves, 1)


def most_for_tiles(context: Context) -> int:
    return _for_computing(context, _fewest_workgroups(context), _FEWEST_FOR_LOADERS) - _SPARE


def fits_beside_loaders(block: Block, context: Context) -> bool:
    target = context.target
    waves = _fewest_workgroups(context) * (context.options.waves + LOADER_WAVES)
    has_slots = waves <= target.max_waves_per_simd * target.simds_per_cu
    can_start = _for_one_instruction(block) <= _at_launch(context, _fewest_workgroups(context))
    return has_slots and can_start and peak_registers(block) <= most_for_tiles(context)


def divide_registers(
    block: Block, rings: Sequence[AllocateRing], context: Context
) -> tuple[int, int, int]:
    """As many resident workgroups as fit, and then the registers of each kind of wave."""
    needed = peak_registers(block) + _SPARE
    plans = [buffer.plan for ring in rings for buffer in ring.buffers]
    copies_by_hand = any(plan.is_by_lanes or not plan.instruction for plan in plans)
    if any(map(many_sums, all_blocks(block))):  # The vector work has several tiles under way.
        needed += _SPARE // 2 if copies_by_hand else _SPARE
    least = _FEWEST_FOR_LANES if any(plan.is_by_lanes for plan in plans) else _USUAL_FOR_LOADERS
    workgroups = _fewest_workgroups(context)
    if not context.options.waves_per_eu:
        most = context.workgroups_in_lds(sum(ring.size_bytes for ring in rings))
        for count in range(2, most + 1):
            can_start = _for_one_instruction(block) <= _at_launch(context, count)
            if can_start and _for_computing(context, count, least) >= needed + _SPARE:
                workgroups = count
    wanted = min(
        _MOST_FOR_LOADERS if copies_by_hand else _USUAL_FOR_LOADERS, _at_launch(context, workgroups)
    )
    choices = range(wanted, _FEWEST_FOR_LOADERS, -context.target.register_granule)
    for_loaders = next(
        (count for count in choices if _for_computing(context, workgroups, count) >= needed),
        _FEWEST_FOR_LOADERS,
    )
    return workgroups, for_loaders, _for_computing(context, workgroups, for_loaders)
