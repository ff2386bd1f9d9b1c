"""The options of a compile: which are legal, and which to try where they are left out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.errors import CompileError
from rocke.integers import ceil_div
from rocke.ir.module import Module
from rocke.ir.nodes import Function
from rocke.ir.ops import Mma

MAX_THREADS = 1024
MAX_STAGES = 8
_USUAL_WAVES = 4
_USUAL_STAGES = 2


class Options(NamedTuple):
    waves: int
    stages: int
    waves_per_eu: int | None = None
    async_copies: bool = True
    use_agprs: bool = False
    cautious: bool = False
    """For code that the verifier refused: no packed fma, and integers hidden from LLVM."""


def check_options(options: Mapping[str, Any], target: ArchTarget) -> None:
    max_waves = MAX_THREADS // target.wave_size
    allowed = {
        "waves": [1 << bit for bit in range(max_waves.bit_length())],
        "stages": list(range(1, MAX_STAGES + 1)),
        "waves_per_eu": list(range(1, target.max_waves_per_simd + 1)),
        "async_copies": [0, 1],
    }
    for name, value in options.items():
        if type(value) is not int or value not in allowed[name]:
            choices = ", ".join(map(str, allowed[name]))
            raise CompileError(
                f"{name}={value!r} is out of range for {target.gfx}", fix=f"choose from {choices}"
            )
    min_resident = ceil_div(options.get("waves", 1), target.simds_per_cu)
    if options.get("waves_per_eu", min_resident) < min_resident:
        raise CompileError(
            f"{options['waves']} waves put {min_resident} on a SIMD, more than waves_per_eu",
            fix=f"use waves_per_eu={min_resident} or more",
        )


def candidates(module: Module, target: ArchTarget) -> Iterator[Options]:
    """Options to try in turn, until one fits in LDS and in registers."""
    given = module.options
    if "waves" in given:
        wave_counts = [given["waves"]]
    else:
        usual = _usual_waves(module.function, target)
        max_waves = min(
            MAX_THREADS // target.wave_size,
            given.get("waves_per_eu", MAX_THREADS) * target.simds_per_cu,
        )
        wave_counts = sorted({min(usual, max_waves), min(2 * usual, max_waves)})
    async_copies = bool(given.get("async_copies", 1))
    for stages in [given["stages"]] if "stages" in given else [_USUAL_STAGES, 1]:
        for waves in wave_counts:
            yield Options(waves, stages, given.get("waves_per_eu"), async_copies)


def _usual_waves(function: Function, target: ArchTarget) -> int:
    """Four, unless the tiles are too small to share or too large to hold."""
    ops, max_waves = list(function.body.walk()), MAX_THREADS // target.wave_size
    mmas = [op for op in ops if isinstance(op, Mma)]
    named = [op.atom for op in mmas if op.atom]
    atoms = [atom for atom in target.mma.ops if atom.op_id in named or atom.shape in named]
    waves_per_atom = max((atom.a_layout().lanes // target.wave_size for atom in atoms), default=1)
    if grids := [prod(op.wave_grid) for op in mmas if op.wave_grid]:
        return min(waves_per_atom << (max(grids) - 1).bit_length(), max_waves)
    shapes = (getattr(value.type, "shape", ()) for op in mmas or ops for value in op.results)
    elements_per_lane = max(map(prod, shapes), default=1) // target.wave_size
    min_share, max_share = (
        (256 // target.wave_size, max(128, target.vgprs // 4)) if mmas else (4, 64)
    )
    waves = max(
        min(elements_per_lane // min_share, _USUAL_WAVES),
        elements_per_lane // max_share,
        waves_per_atom,
    )
    return min(1 << (waves.bit_length() - 1), max_waves)
