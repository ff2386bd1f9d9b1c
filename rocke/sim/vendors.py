"""What differs between the vendors: the rules, the memory model and the engine."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from rocke.catalog.target import ArchTarget, is_nvidia
from rocke.sim.active_lanes import BatchShape
from rocke.sim.amd import (
    conversions as amd_conversions,
    lanes as amd_lanes,
    math as amd_math,
    matrix as amd_matrix,
    memory as amd_memory,
    sync as amd_sync,
    tensor as amd_tensor,
)
from rocke.sim.counters import TrafficCounters
from rocke.sim.decoder import Rules
from rocke.sim.engine import Engine
from rocke.sim.llvm.program import Program
from rocke.sim.memory.lds import Lds
from rocke.sim.memory.ordering import Ordering
from rocke.sim.ops import arithmetic, intrinsics, memory, vectors
from rocke.sim.ptx import (  # noqa: F401
    assembly,
    conversions,
    lane_copies,
    lanes,
    matrix,
    register_pool,
    registers,
    sync,
    tensor,
)
from rocke.sim.ptx.engine import PtxEngine
from rocke.sim.ptx.lds import RESERVED_BYTES, PtxLds
from rocke.sim.ptx.ordering import PtxOrdering


class Vendor(NamedTuple):
    convention: str
    rules: Rules
    prepare: Callable[[Program], Program]
    lds: Callable[[BatchShape, int, TrafficCounters | None], Lds]
    """Makes the LDS, with its ordering, for a batch and a size in bytes."""
    reserved_lds_bytes: int
    engine: type[Engine]


def _rules(*modules: ModuleType) -> Rules:
    everything = (arithmetic, vectors, intrinsics, memory, *modules)
    tables = [module.RULES.table for module in everything]
    return Rules({name: rule for table in tables for name, rule in table.items()})


_AMD = Vendor(
    convention="amdgpu_kernel",
    rules=_rules(
        amd_conversions, amd_lanes, amd_math, amd_matrix, amd_memory, amd_sync, amd_tensor
    ),
    prepare=lambda program: program,
    lds=lambda shape, size, counters: Lds(Ordering(shape.groups, shape.waves), size, counters),
    reserved_lds_bytes=0,
    engine=Engine,
)
# Importing `lane_copies`, `register_pool` and `tensor` registers their statements with `assembly`.
_NVIDIA = Vendor(
    convention="ptx_kernel",
    rules=_rules(assembly, conversions, lanes, matrix, registers, sync),
    prepare=registers.with_register_checks,
    lds=lambda shape, size, counters: PtxLds(
        PtxOrdering(shape.groups, shape.waves), size, counters
    ),
    reserved_lds_bytes=RESERVED_BYTES,
    engine=PtxEngine,
)


def vendor_of(target: ArchTarget) -> Vendor:
    return _NVIDIA if is_nvidia(target) else _AMD
