"""The candidates for a problem, ranked by a model of their time. It never says what is legal.

The model's figures are rough and only order candidates. A tuning table outranks it.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.catalog.target import LDS_BANK_BYTES, typical_card
from rocke.formats import ScaleLayout
from rocke.formats.scale_layouts import swizzle_tile
from rocke.integers import ceil_div
from rocke.ir.types import TensorType
from rocke.library.matmul.config import Config
from rocke.library.matmul.methods import LANES, NATIVE, Feed, Method
from rocke.library.matmul.problem import Problem

STREAM = "stream"
SplitK = int | str | None

# Rows, columns and waves.
_TILES = (
    (256, 256, 8),
    (128, 256, 8),
    (256, 128, 8),
    (128, 128, 4),
    (128, 128, 8),
    (64, 128, 4),
    (128, 64, 4),
    (64, 64, 4),
    (32, 128, 4),
    (32, 64, 4),
    (64, 32, 4),
    (32, 32, 4),
    (16, 128, 4),
    (16, 128, 8),
    (16, 64, 4),
    (64, 16, 4),
    (16, 32, 2),
    (16, 16, 1),
)
_LANE_TILES = ((32, 32, 4), (16, 16, 4))
_DEPTHS = (16, 32, 64, 128, 256, 512)
_STAGES = (2, 3, 4)
_SPLITS = (2, 4, 8, 16)
_BAND = 8
_LARGE_TILE = 128
_LONG_ROWS = 2048

_STEP_OVERHEAD_CYCLES = 50
_WIDENING_OPERATIONS = 4
_SPARE_REGISTERS = 40
_MOST_UNROLLED_SUMS = 8


class Machine(NamedTuple):
    target: ArchTarget
    compute_units: int


class Estimate(NamedTuple):
    """Candidates that are likely to run out of room, or whose tiles are too small, rank last."""

    is_crowded: bool
    is_undersized: bool
    cycles: float


def tile_count(problem: Problem, bm: int, bn: int) -> int:
    """How many tiles have work. For groups it is a guess, since their sizes are not known."""
    down = ceil_div(problem.m, bm)
    if problem.groups:
        busy = max(min(problem.groups, problem.m), 1)
        down = busy * ceil_div(ceil_div(problem.m, busy), bm)
    return problem.matrices * down * ceil_div(problem.n, bn)


def ranked(
    problem: Problem, method: Method, machine: Machine, split_k: SplitK, explore: bool = False
) -> list[tuple[Estimate, Config]]:
    """Best first. `explore` adds the ways of splitting K that only a measurement should choose."""
    configs = _configs(problem, method, machine, split_k, explore)
    return sorted((estimate(problem, method, machine, config), config) for config in configs)


def _configs(
    problem: Problem, method: Method, machine: Machine, split_k: SplitK, explore: bool
) -> Iterator[Config]:
    depths = [depth for depth in _DEPTHS if depth % method.k_multiple == 0] or [method.k_multiple]
    # A step beyond K only multiplies zeros, and many partial sums make long code.
    most = max(2 * problem.k - 1, 1)
    most = min(most, _MOST_UNROLLED_SUMS * method.piece or method.run or most)
    depths = depths[:1] + [depth for depth in depths[1:] if depth <= most and method.name != LANES]
    layouts = problem.a.scale_layout, problem.b.scale_layout
    for bm, bn, waves in _LANE_TILES if method.name == LANES else _TILES:
        tiles = tile_count(problem, bm, bn)
        is_large = 2 * tiles >= machine.compute_units
        band = _BAND if is_large and problem.m > bm and problem.n > bn else 1
        # Groups are uneven, so a chiplet with one run of them could be left idle.
        deals = is_large and problem.groups is None
        chiplets = typical_card(machine.target.gfx).chiplets if deals else 1
        for bk in depths:
            steps = max(ceil_div(problem.k, bk), 1)
            for parts, workers in _splits(problem, machine, tiles, steps, split_k, explore):
                trips = ceil_div(steps, parts)
                for stages in (count for count in _STAGES if count <= max(trips, 2)):
                    shape = method.name, bm, bn, bk, waves, stages
                    yield Config(*shape, band, chiplets, parts, workers, *layouts)


def _splits(
    problem: Problem, machine: Machine, tiles: int, steps: int, asked: SplitK, explore: bool
) -> list[tuple[int, int]]:
    stream = 1, max(min(machine.compute_units, tiles * steps), 1)
    if asked is not None:
        return [(asked, 0) if isinstance(asked, int) else stream]
    choices = [(1, 0)]
    if problem.groups is None:
        mostly_idle = 2 * tile_count(problem, _LARGE_TILE, _LARGE_TILE) < machine.compute_units
        if (mostly_idle and problem.m < _LONG_ROWS) or explore:
            choices += [(parts, 0) for parts in _SPLITS if 2 * parts <= steps]
        choices += [stream] * (explore and steps > 1)
    return choices


def _row_bytes(type: TensorType, depth: int) -> float:
    block = type.block
    scale_bits = block.scale.bits / block.block_k / block.block_rows if block else 0
    bits = type.dtype.bits if type.axis is not None else max(type.dtype.bits, 8)
    return depth * (bits + scale_bits) / 8


def _gathers_scales(type: TensorType, layout: ScaleLayout, rows: int, depth: int) -> bool:
    """Swizzled scales are prefetched only in whole tiles of the swizzle."""
    if type.block is None or layout is ScaleLayout.COMPACT:
        return False
    tile_rows, tile_columns = swizzle_tile(layout, type.block.block_k)
    return bool(rows % tile_rows or depth // type.block.block_k % tile_columns)


def _wave_tile(config: Config) -> tuple[int, int]:
    rows, columns = config.bm, config.bn
    for _ in range(config.waves.bit_length() - 1):
        rows, columns = (rows // 2, columns) if rows > columns else (rows, columns // 2)
    return rows, columns


def _step_cycles(problem: Problem, method: Method, target: ArchTarget, config: Config) -> float:
    """How long one K step of one workgroup keeps a compute unit busy."""
    card = typical_card(target.gfx)
    bm, bn, bk = config.bm, config.bn, config.bk
    sides: list[tuple[TensorType, Feed, int, int]] = list(
        zip((problem.a, problem.b), (method.a, method.b), (bm, bn), _wave_tile(config), strict=True)
    )
    loaded = read = operations = 0.0
    for type, feed, rows, wave_rows in sides:
        # Caches move whole lines, and the rest of one may be gone by the next step.
        row_bytes = _row_bytes(type, bk)
        loaded += rows * (max(row_bytes, (row_bytes + card.cache_line_bytes) / 2) + 16)
        read += config.waves * wave_rows * row_bytes
        if feed.dtype is not type.dtype:
            operations += config.waves * wave_rows * bk * _WIDENING_OPERATIONS
    if method.piece:
        operations += bm * bn * bk / method.piece * sum(f.scales == "sum" for _, f, _, _ in sides)
    computing = (
        bm * bn * bk * method.matrix_work / card.multiplies_per_cycle
        + operations / card.vector_operations_per_cycle
    )
    times = (
        computing,
        loaded / card.cache_bytes_per_cycle,
        read / (LDS_BANK_BYTES * target.lds_banks),
    )
    return max(times) + sum(times) / 8 + _STEP_OVERHEAD_CYCLES


def _registers(method: Method, target: ArchTarget, config: Config) -> float:
    rows, columns = _wave_tile(config)
    sums = rows * columns * method.accumulator.bits / 32
    has_partials = method.piece or method.run
    operands = (rows * method.a.dtype.bits + columns * method.b.dtype.bits) * method.atom_k / 32
    return (sums * (2 if has_partials else 1) + operands) / target.wave_size + _SPARE_REGISTERS


def estimate(problem: Problem, method: Method, machine: Machine, config: Config) -> Estimate:
    (target, units), (bm, bn, bk) = machine, (config.bm, config.bn, config.bk)
    card = typical_card(target.gfx)
    lds = config.stages * (bm * _row_bytes(problem.a, bk) + bn * _row_bytes(problem.b, bk))
    registers = _registers(method, target, config)
    waves_per_simd = min(target.simd_registers // registers, target.max_waves_per_simd)
    fitting = min(
        target.lds_bytes_per_cu // lds, waves_per_simd * target.simds_per_cu // config.waves
    )
    is_crowded = lds > target.lds_bytes or registers > target.registers_per_lane or not fitting

    tiles, steps = tile_count(problem, bm, bn), max(ceil_div(problem.k, bk), 1)
    workgroups = config.stream_k or tiles * config.split_k
    steps = ceil_div(tiles * steps, max(workgroups, 1))
    queued = max(ceil_div(workgroups, units), 1)
    resident = max(min(fitting, queued), 1)
    step = _step_cycles(problem, method, target, config)
    step *= max(target.simds_per_cu / (config.waves * resident), 1)
    if config.waves * resident <= target.simds_per_cu:
        # A lone wave on a SIMD waits for each of its results, most of all where it converts.
        step *= 1.1 if method.name == NATIVE else 1.5
    gathers = _gathers_scales(problem.a, config.a_layout, bm, bk) or _gathers_scales(
        problem.b, config.b_layout, bn, bk
    )
    # A step's loads have as many steps to arrive as there are other stages.
    arrival = card.memory_latency_cycles + lds / config.stages / card.cache_bytes_per_cycle
    waiting = arrival / max(config.stages - 1 - method.holds_stage, 0.5) / resident
    step = max(step, waiting) + waiting / 8 + gathers * card.memory_latency_cycles / resident
    ends = (
        card.memory_latency_cycles / resident
        + 20 * config.stages
        + bm * bn * 4 / card.cache_bytes_per_cycle
    )
    cycles = queued * (steps * step + ends)

    weights = problem.n * (min(problem.groups or 1, problem.m))
    moved = problem.m * _row_bytes(problem.a, problem.k) + weights * _row_bytes(
        problem.b, problem.k
    )
    streaming = problem.matrices * moved / (units * card.memory_bytes_per_cycle)
    cycles = max(cycles, streaming) + min(cycles, streaming) / 4
    if config.stream_k or config.split_k > 1:
        sums = 2 * config.stream_k * bm * bn or config.split_k * prod(problem.out_shape)
        cycles += card.launch_cycles + 8 * sums / (units * card.memory_bytes_per_cycle)

    # The model underrates reuse in the caches, on which long outputs depend.
    is_long = problem.m >= _LONG_ROWS and problem.m >= _LARGE_TILE * (problem.groups or 1)
    is_undersized = is_long and problem.n >= _LARGE_TILE and min(bm, bn) < _LARGE_TILE
    return Estimate(is_crowded, is_undersized, cycles)
