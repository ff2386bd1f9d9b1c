"""The candidates and their time, where loader waves feed instructions that read LDS themselves.

The constants are fitted to cold-cache times on an H100, as docs/tuning.md describes. They only
order candidates.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.catalog.target import LDS_BANK_BYTES, typical_card
from rocke.formats import ScaleLayout
from rocke.formats.block import part_dtype, part_names
from rocke.integers import align_up, ceil_div
from rocke.ir.types import TensorType
from rocke.layout.shared import VECTOR_BYTES
from rocke.library.matmul.config import Config
from rocke.library.matmul.methods import LANES, Feed, Method
from rocke.library.matmul.problem import Problem
from rocke.library.matmul.sizes import (
    STREAM,
    SplitK,
    TargetDevice,
    bytes_per_stage,
    may_split_unasked,
    operand_bytes,
    row_bytes,
    tile_count,
)
from rocke.passes.loaders.groups import MAX_FETCHED_WORDS
from rocke.passes.mma.partial_sums import MAX_PIECE_ELEMS
from rocke.passes.options import MAX_STAGES

# The rows of the instructions' first operand, the columns of their second, and waves.
_TILES = (
    (128, 256, 8),
    (256, 192, 8),
    (256, 176, 8),
    (256, 160, 8),
    (256, 128, 8),
    (128, 224, 8),
    (128, 192, 8),
    (128, 176, 8),
    (128, 160, 8),
    (128, 128, 8),
    (128, 96, 8),
    (128, 64, 8),
    (128, 48, 8),
    (128, 32, 8),
    (128, 16, 8),
    (64, 256, 8),
    (64, 128, 8),
    (64, 64, 8),
    (64, 32, 8),
    (64, 16, 8),
    (64, 192, 4),
    (64, 128, 4),
    (64, 96, 4),
    (64, 64, 4),
    (64, 32, 4),
    (64, 16, 4),
)
# Rows, columns, K steps and waves, for instructions that take both operands from registers. Each
# lane then widens whole words of weights.
_LOW_TILES = ((16, 64, 512, 8), (16, 64, 256, 8))
# A mixture of experts has many short tiles. In these, each group of waves has two instructions'
# rows of widened weights, which can be those of a gate and of what it multiplies.
_ROUTED_TILES = (
    (256, 128, 8),
    (256, 96, 8),
    (256, 64, 8),
    (256, 48, 8),
    (256, 32, 8),
    (128, 64, 4),
    (128, 32, 4),
    (128, 16, 4),
)
_ROUTED_LOW_TILES = ((16, 64, 256, 4),)
_GROUP_WAVES = 4  # Those that run one instruction together.
_GROUP_ROWS = 64
_ROW_BYTES = (128, 256, 512, 1024)
_STAGE_ALIGNMENT_BYTES = 1024
_EPILOGUE_BYTES = 8 << 10
_MIN_STAGES = 3
_MAX_PARTS = 16
_MAX_UNROLLED_SUMS = 4
_MAX_WIDENED_WORDS = 64
_WAVE_SIZE = 32
_BAND = 16
_SHORT_K = 512
_NARROW_N = 2048  # Up to here, a round of tiles that goes by rows is about square already.


class Costs(NamedTuple):
    """In cycles, and for one compute unit. They are fitted together, so none is a measurement."""

    launch: float = 8740
    memory_bytes_per_cycle: float = 13.7
    cache_bytes_per_cycle: float = 205
    memory_latency: float = 999
    scale_latency: float = 276
    """For each step whose scales a loader copies by hand."""
    ring: float = 0.00466
    """For each byte of the rings, since the first stage queues with all the others."""
    matrix: float = 0.92
    reading: float = 1.26
    """These two are relative to the time at the full rate of the instructions, and of LDS."""
    widening_fp4: float = 5.66
    widening: float = 7.03
    """For each element that a lane widens."""
    low_widening_fp4: float = 4.16
    low_widening: float = 6.34
    low_matrix: float = 2.41
    """As those three, for instructions that take both operands from registers."""
    scaling: float = 2.31
    """For each element of a partial sum that a lane adds."""
    contention: float = 0.594
    """The share of vector work or of matrix work, whichever is less, that the other cannot hide."""
    lone_vector: float = 0.391
    """What vector work counts again, for a wave that has no other to fill its gaps."""
    step: float = 110
    tile: float = 567
    store: float = 0.0675
    """For each element of the output."""
    narrow_store: float = 0.00882
    """The same again, where the boxes that store a tile have rows under 128 bytes."""
    sharing: float = 0.0593
    """For each element, if groups of waves have shared K."""
    start: float = 420
    """Of a workgroup that follows another."""
    arrival: float = 2420
    partial: float = 0.302
    """For each element of each part that the last workgroup adds."""
    sharpness: float = 2.11
    memory_sharpness: float = 3.98
    """How little two limits add up, as the power of a norm."""


_FITTED = Costs()


class _Side(NamedTuple):
    type: TensorType
    feed: Feed
    size: int
    """Of the tile, across K."""

    @property
    def is_widened(self) -> bool:
        return self.feed.dtype is not self.type.dtype


def applies(problem: Problem, method: Method, target: ArchTarget) -> bool:
    """Whether tensor copies can bring both operands, and one can stay in LDS as it is."""
    if "loader_waves" not in target.features or method.name == LANES or method.a.dtype.bits > 16:
        return False
    sides = (
        (problem.a, problem.form[0] == "n", problem.m),
        (problem.b, problem.form[1] == "t", problem.n),
    )
    for type, runs_along_k, size in sides:
        is_aligned = (problem.k if runs_along_k else size) * type.dtype.bits % 128 == 0
        is_readable = runs_along_k or type.dtype.bits == 16
        if not (is_aligned and is_readable and type.scale_layout is ScaleLayout.COMPACT):
            return False
    return problem.k > 0 and (
        problem.a.dtype is method.a.dtype or problem.b.dtype is method.b.dtype
    )


def _sides(problem: Problem, method: Method, config: Config) -> tuple[_Side, _Side]:
    """The instructions' first operand, and their second."""
    a, b = _Side(problem.a, method.a, config.bm), _Side(problem.b, method.b, config.bn)
    return (b, a) if config.swaps else (a, b)


def configs(
    problem: Problem, method: Method, machine: TargetDevice, split_k: SplitK
) -> Iterator[Config]:
    if split_k is None and not may_split_unasked(problem, machine):
        split_k = 1
    # With a short K, whole rows of the output suit memory best, if all of b stays in the cache.
    b_bytes = problem.n * row_bytes(problem.b, problem.k)
    is_short = problem.k <= _SHORT_K and b_bytes <= typical_card(machine.target.gfx).l2_bytes / 8
    goes_by_rows = is_short or problem.n <= _NARROW_N
    for shape in _shapes(problem, method):
        tiles = tile_count(problem, shape.bm, shape.bn)
        steps = ceil_div(problem.k, shape.bk)
        is_banded = 2 * tiles >= machine.compute_units and problem.m > shape.bm and not goes_by_rows
        for resident in (1, 2) if shape.waves == _GROUP_WAVES else (1,):
            stages = _stages(problem, machine.target, shape, resident)
            if stages < _MIN_STAGES:
                continue
            config = shape._replace(stages=stages, band=_BAND if is_banded else 1)
            yield from _grids(
                problem, config, tiles, steps, resident * machine.compute_units, split_k
            )


def _shapes(problem: Problem, method: Method) -> Iterator[Config]:
    """Tiles and K steps, with the operand that needs widening first."""
    widens_b = problem.b.dtype is not method.b.dtype
    for rows, columns, waves in _TILES + (_ROUTED_TILES if problem.is_routed and widens_b else ()):
        for swaps in (False, True):
            bm, bn = (columns, rows) if swaps else (rows, columns)
            for bk in (8 * size // method.a.dtype.bits for size in _ROW_BYTES):
                shape = Config(method.name, bm, bn, bk, waves, stages=2, swaps=swaps)
                first, second = _sides(problem, method, shape)
                swaps_for_nothing = (
                    swaps and not first.is_widened and bm % _GROUP_ROWS == 0 and bm.bit_count() == 1
                )
                if not (second.is_widened or swaps_for_nothing) and _suits(problem, method, shape):
                    yield shape
    if widens_b and (_has_int4_groups(problem) or not (method.piece or method.max_terms)):
        tiles = _ROUTED_LOW_TILES if problem.is_routed else _LOW_TILES
        lows = (Config(method.name, *tile, stages=2) for tile in tiles)
        yield from (
            low for low in lows if low.bk < 2 * problem.k and _scales_fit(problem, method, low)
        )


def _has_int4_groups(problem: Problem) -> bool:
    b = problem.b
    return b.block is not None and b.dtype.is_integer and b.dtype.bits == 4 and not problem.a.block


def _suits(problem: Problem, method: Method, config: Config) -> bool:
    first, second = _sides(problem, method, config)
    bk, piece = config.bk, method.piece or method.max_terms
    if bk % method.k_multiple or (
        piece and (bk > _MAX_UNROLLED_SUMS * piece or bk % min(piece, bk))
    ):
        return False
    if piece and config.bm.bit_count() + config.bn.bit_count() > 2:
        return False
    if bk >= 2 * problem.k and bk * method.a.dtype.bits > 8 * _ROW_BYTES[0]:
        return False
    # Loaders that gather keep more of the registers, and ptxas spills the largest sums.
    if problem.is_gathered and config.bm * config.bn > 128 * (128 if piece else 256):
        return False
    # Beside the largest sums and a partial one, a widened operand leaves loaders no registers.
    if piece and first.is_widened and config.bm * config.bn > 128 * 128:
        return False
    words = first.size * bk // (64 * config.waves)
    # Beside 64 sums in a lane, more groups of integers spill, or leave loaders no registers.
    has_many_sums = config.bm * config.bn >= MAX_PIECE_ELEMS * _WAVE_SIZE * config.waves
    widens_groups = method.piece and first.is_widened and first.type.dtype.is_integer
    most_groups = 2 if words < _MAX_WIDENED_WORDS else 1
    if has_many_sums and widens_groups and bk > most_groups * piece:
        return False
    is_low = config.waves > _GROUP_WAVES and first.size == _GROUP_ROWS
    is_low = is_low and (second.size < 256 or problem.is_gathered)
    if is_low and (piece or not first.is_widened):  # Only widening is worth sharing along K.
        return False
    most_rows = 256 if problem.is_routed and second.size <= (64 if piece else 128) else 128
    has_room = not first.is_widened or (words <= _MAX_WIDENED_WORDS and first.size <= most_rows)
    return has_room and _scales_fit(problem, method, config)


def _scales_fit(problem: Problem, method: Method, config: Config) -> bool:
    words = sum(
        _scale_words(side, problem.k, config.bk) for side in _sides(problem, method, config)
    )
    return words <= MAX_FETCHED_WORDS * _WAVE_SIZE


def _scale_words(side: _Side, k: int, bk: int) -> float:
    """The words in which a loader holds one step's scales, unless a tensor copy takes them."""
    block = side.type.block
    if block is None or block.block_rows > 1:
        return 0
    words = 0.0
    for part in part_names(block)[1:]:
        item_bytes = part_dtype(block, part).bits // 8
        step_bytes, all_bytes = (ceil_div(n, block.block_k) * item_bytes for n in (bk, k))
        if step_bytes % VECTOR_BYTES or all_bytes % VECTOR_BYTES:
            words += side.size * step_bytes / gcd(step_bytes, all_bytes, 4)
    return words


def _padded_stage_bytes(problem: Problem, config: Config) -> int:
    return align_up(int(bytes_per_stage(problem, config)) + 1, _STAGE_ALIGNMENT_BYTES)


def _room(target: ArchTarget, resident: int) -> int:
    """For the ring of each of this many workgroups."""
    reserved = target.lds_bytes_per_cu - target.lds_bytes
    return (target.lds_bytes_per_cu - _EPILOGUE_BYTES) // resident - reserved


def _stages(problem: Problem, target: ArchTarget, config: Config, resident: int) -> int:
    return min(_room(target, resident) // _padded_stage_bytes(problem, config), MAX_STAGES)


def _grids(
    problem: Problem, config: Config, tiles: int, steps: int, slots: int, split_k: SplitK
) -> Iterator[Config]:
    if isinstance(split_k, int) and split_k > 1:
        yield config._replace(split_k=split_k)
    elif split_k == STREAM:
        yield config._replace(stream_k=max(min(slots, tiles * steps), 1))
    elif problem.is_routed:
        yield config._replace(workers=slots)
    elif problem.groups is not None:
        yield config
    elif tiles > slots:
        yield config._replace(workers=slots)
    else:
        most = min(slots // max(tiles, 1), steps // 2, 1 if split_k else _MAX_PARTS)
        yield from (config._replace(parts=parts) for parts in range(1, max(most, 1) + 1))


def _norm(power: float, *times: float) -> float:
    """The time of work that needs several units at once."""
    total: float = sum(time**power for time in times) ** (1 / power)
    return total


class _Step(NamedTuple):
    """The cycles of one K step of one workgroup."""

    shared: tuple[float, ...]
    """On each unit that resident workgroups share."""
    own: tuple[float, ...]
    """Of each chain of latencies, which another workgroup's work can fill."""

    def of(self, workgroups: int, costs: Costs) -> float:
        """If this many run together."""
        return _norm(costs.sharpness, *(workgroups * time for time in self.shared), *self.own)


def _shares_k(first: _Side, method: Method, config: Config) -> bool:
    has_spare_waves = first.size == _GROUP_ROWS and config.waves > _GROUP_WAVES
    return has_spare_waves and first.is_widened and not (method.piece or method.max_terms)


def _step(
    problem: Problem, method: Method, target: ArchTarget, config: Config, costs: Costs
) -> _Step:
    card, (first, second) = typical_card(target.gfx), _sides(problem, method, config)
    groups, bk = config.waves // _GROUP_WAVES, config.bk
    piece = method.piece or min(method.max_terms, bk)
    multiplying = first.size * second.size * bk * method.matrix_work / card.multiplies_per_cycle

    # Each instruction reads its operands from LDS anew.
    shares_k = _shares_k(first, method, config)
    columns = second.size if first.size > _GROUP_ROWS or shares_k else second.size // groups
    columns = min(columns, 2 * MAX_PIECE_ELEMS) if piece else columns
    instructions = first.size // _GROUP_ROWS * (second.size // columns)
    read_rows = columns + (0 if first.is_widened else _GROUP_ROWS)
    read_bytes = instructions * read_rows * bk * method.a.dtype.bits / 8
    reading = read_bytes / (LDS_BANK_BYTES * target.lds_banks)
    matrix = max(multiplying * costs.matrix, reading * costs.reading)

    operations = scaling = first.size * second.size * bk / piece * costs.scaling if piece else 0
    if first.is_widened:
        cost = costs.widening_fp4 if first.type.dtype.bits == 4 else costs.widening
        operations += (
            (first.size if shares_k else max(first.size, groups * _GROUP_ROWS)) * bk * cost
        )
    if second.is_widened:
        cost = costs.low_widening_fp4 if second.type.dtype.bits == 4 else costs.low_widening
        # Eight waves share K in two halves, and each scales its own sums.
        operations = second.size * bk * cost + groups * scaling
        matrix = multiplying * costs.low_matrix
    vector = operations / card.vector_operations_per_cycle
    computing = max(matrix, vector) + min(matrix, vector) * costs.contention

    loading = bytes_per_stage(problem, config) / costs.cache_bytes_per_cycle
    # Unless a step waits for its instructions, they hold their stage into the next.
    stages_ahead = config.stages - (1 if piece else 1.5)
    waiting = (costs.memory_latency + loading) / stages_ahead
    has_scales = any(_scale_words(side, problem.k, bk) for side in (first, second))
    scales = costs.scale_latency if has_scales else 0
    in_order = vector * costs.lone_vector / groups + costs.step
    return _Step((computing, loading), (in_order, waiting, scales))


def cycles(
    problem: Problem, method: Method, machine: TargetDevice, config: Config, costs: Costs = _FITTED
) -> float:
    target, units = machine
    # A name or a table may give less than this model knows: a group of waves, and a ring.
    config = config._replace(waves=max(config.waves, _GROUP_WAVES), stages=max(config.stages, 2))
    tiles, parts = tile_count(problem, config.bm, config.bn), config.k_parts
    workgroups = max(tiles * parts, 1)
    steps = ceil_div(ceil_div(problem.k, config.bk), parts)
    queued = ceil_div(workgroups, units)
    ring_bytes = config.stages * _padded_stage_bytes(problem, config)
    fits_twice = ring_bytes <= _room(target, 2) and config.waves == _GROUP_WAVES
    resident = min(queued, 2 if fits_twice and config.workers != units else 1)

    elements = config.bm * config.bn
    ending = costs.tile + elements * costs.store
    if config.swaps or config.bn * problem.out_dtype.bits % 1024:
        ending += elements * costs.narrow_store
    if _shares_k(_sides(problem, method, config)[0], method, config):
        ending += elements * costs.sharing
    step = _step(problem, method, target, config, costs)
    rounds, alone = divmod(queued, resident)
    computing = steps * (rounds * step.of(resident, costs) + alone * step.of(1, costs))
    computing += (rounds + alone - 1) * (ending + (0 if config.workers else costs.start))
    out_bytes = prod(problem.out_shape) * problem.out_dtype.bits / 8
    streaming = (operand_bytes(problem) + out_bytes) / (units * costs.memory_bytes_per_cycle)

    starting = costs.launch + resident * ring_bytes * costs.ring
    if parts > 1:
        ending += costs.arrival + (parts + 1) * elements * costs.partial
    return starting + _norm(costs.memory_sharpness, computing, streaming) + ending
