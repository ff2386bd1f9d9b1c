"""What the passes of one compile share."""

from __future__ import annotations

from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.catalog.memory import MemoryOp, memory_ops
from rocke.errors import CompileError
from rocke.integers import trailing_zeros
from rocke.ir.assumptions import Assumptions
from rocke.ir.nodes import Value
from rocke.ir.types import MemRefType, Shape
from rocke.layout.thread import ThreadLayout


class LdsOverflowError(CompileError):
    """The kernel needs more LDS than the target has. Other options may fit."""


class Options(NamedTuple):
    waves: int
    stages: int
    waves_per_eu: int | None = None
    async_copies: bool = True
    use_agprs: bool = False
    cautious: bool = False
    """For code that the verifier refused: no packed fma, and integers hidden from LLVM."""


class Context:
    def __init__(
        self, target: ArchTarget, llvm_version: int, options: Options, assumptions: Assumptions
    ) -> None:
        self.target, self.llvm_version, self.options, self.assumptions = (
            target,
            llvm_version,
            options,
            assumptions,
        )
        self.threads = options.waves * target.wave_size
        self.lane_bits, self.wave_bits = (
            trailing_zeros(target.wave_size),
            trailing_zeros(options.waves),
        )
        self.layouts: dict[Value, ThreadLayout] = {}

    @property
    def register_budget(self) -> int:
        """The most registers per lane with which the workgroup, and `waves_per_eu`, still fit."""
        target, options = self.target, self.options
        resident = max(-(-options.waves // target.simds_per_cu), options.waves_per_eu or 1)
        files = max(target.registers_per_lane // target.simd_registers, 1)
        return min(target.registers_per_lane, target.simd_registers // resident * files)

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
