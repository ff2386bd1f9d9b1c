"""Chooses the tiles of the backward pass. This is policy: any choice gives a right result."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from rocke.catalog import ArchTarget


class Tiling(NamedTuple):
    rows: int
    """The queries or keys whose gradients a workgroup sums."""
    columns: int
    """How many of the other kind it takes at a time."""
    waves: int
    stages: int | None = None
    is_persistent: bool = False
    resident: int = 1
    """How many workgroups a compute unit is taken to hold."""


class Tilings(NamedTuple):
    queries: Tiling
    keys: Tiling
    are_apart: bool = False
    """Whether dk and dv take a launch each, since a wave has no registers for both."""


@cache
def backward_tilings(target: ArchTarget, head_size: int) -> Tilings:
    if any(atom.signature.lds_operands for atom in target.mma.ops):
        if head_size <= 64:
            return Tilings(Tiling(128, 128, 8, 4, True), Tiling(128, 64, 8, 4, True))
        if head_size <= 128:
            return Tilings(Tiling(128, 64, 8, 4, True), Tiling(128, 64, 8, 4, True))
        return Tilings(Tiling(128, 32, 8, 2), Tiling(128, 32, 8, 2), are_apart=True)
    return Tilings(Tiling(64, 32, 4), Tiling(64, 32, 4), head_size > 128)
