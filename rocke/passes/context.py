"""What the passes of one compile share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rocke.catalog import ArchTarget
from rocke.catalog.memory import MemoryOp, memory_ops
from rocke.errors import CompileError, Location
from rocke.integers import ceil_div, trailing_zeros
from rocke.ir.assumptions import Assumptions
from rocke.ir.control import LOADER_WAVES
from rocke.ir.types import MemRefType, Shape
from rocke.passes.options import MAX_THREADS, Options
from rocke.passes.remarks import Remark

if TYPE_CHECKING:
    from rocke.passes.staging.copy_request import CopyPlanner


class LdsOverflowError(CompileError):
    """The kernel needs more LDS than the target has. Other options may fit."""


class Context:
    def __init__(
        self,
        target: ArchTarget,
        llvm_version: int,
        options: Options,
        assumptions: Assumptions,
        planners: Sequence[CopyPlanner],
    ) -> None:
        """`planners` are the ways to copy a tile to LDS, best first. The last never declines."""
        self.target = target
        self.llvm_version = llvm_version
        self.options = options
        self.assumptions = assumptions
        self.planners = planners
        self.threads = options.waves * target.wave_size
        self.lane_bits = trailing_zeros(target.wave_size)
        self.wave_bits = trailing_zeros(options.waves)
        self.remarks: list[Remark] = []
        # Set where a pipelined loop is no plain `for` over its origins. If its stages overflow LDS,
        # it falls back to one stage rather than being refused.
        self.may_drop_stages = False
        self.is_padded = False
        self.has_gathered_rows = False
        self.has_deeper_ring = False  # Whether overlapping took more stages than were asked for.
        self.has_bands = False
        self.has_reread_operands = False
        self.tried_loaders = False  # Whether anything was arranged for loader waves.
        self.segment_padding_bytes = 0  # The LDS that was spent on keeping operands apart.
        # Whether each wave was taken to have a SIMD to itself; None where that changes nothing.
        self.assumed_alone: bool | None = None

    def remark(
        self, at: Location | None, cause: str, advice: str, option: str | None = None
    ) -> None:
        remark = Remark(at, cause, advice, option)
        if remark not in self.remarks:
            self.remarks.append(remark)

    @property
    def may_have_loaders(self) -> bool:
        options = self.options
        has_room = self.threads + LOADER_WAVES * self.target.wave_size <= MAX_THREADS
        return (
            "loader_waves" in self.target.features
            and options.loaders
            and options.async_copies
            and options.stages > 1
            and options.waves % LOADER_WAVES == 0
            and has_room
        )

    @property
    def register_budget(self) -> int:
        """The most registers per lane with which the workgroup, and `waves_per_eu`, still fit."""
        target, options = self.target, self.options
        resident = max(ceil_div(options.waves, target.simds_per_cu), options.waves_per_eu or 1)
        files = max(target.registers_per_lane // target.simd_registers, 1)
        return min(target.registers_per_lane, target.simd_registers // resident * files)

    def workgroups_in_lds(self, lds_bytes: int) -> int:
        """How many a compute unit has room for, if each needs this much."""
        return self.target.lds_bytes_per_cu // max(lds_bytes, 1)

    def resident_waves(self, lds_bytes: int, registers: int = 0) -> int:
        """The most waves on one SIMD, if a workgroup needs this much LDS and a lane registers."""
        target, waves = self.target, self.options.waves
        by_registers = target.simd_registers // max(registers, 1)
        slots = min(by_registers, target.max_waves_per_simd) * target.simds_per_cu
        workgroups = min(slots // waves, self.workgroups_in_lds(lds_bytes))
        return ceil_div(max(workgroups, 1) * waves, target.simds_per_cu)

    def instructions(self, kind: str) -> list[MemoryOp]:
        return memory_ops(self.target.gfx, kind, self.llvm_version)

    def has_short_offsets(self, memref: MemRefType, extents: Shape | None) -> bool:
        """Whether 32 bits span a tile of `extents`; or with None, the whole memref."""
        return self.assumptions.small(memref) or (
            extents is not None and self.assumptions.near(memref, extents)
        )

    def uses_descriptor(self, memref: MemRefType, extents: Shape | None) -> bool:
        has_them = "buffer_descriptors" in self.target.features
        return has_them and self.has_short_offsets(memref, extents)

    def tolerates_misalignment(self, memref: MemRefType, extents: Shape | None) -> bool:
        return "unaligned_buffers" in self.target.features and self.uses_descriptor(memref, extents)
