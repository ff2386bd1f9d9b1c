"""What one compute unit does in a cycle, for the ranking of kernels."""

from __future__ import annotations

from functools import cache
from math import ceil
from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.catalog.memory import COPY_KINDS, memory_ops
from rocke.catalog.target import LDS_BANK_BYTES, typical_card
from rocke.catalog.timing import Timing, timing_of
from rocke.toolchain.base import LLVM_VERSIONS

_ROW_OVERHEAD_BYTES = 16


class Rates(NamedTuple):
    multiplies_per_cycle: float
    """Of 16-bit elements, in matrix instructions."""
    vector_operations_per_cycle: float
    cache_bytes_per_cycle: float
    lds_bytes_per_cycle: float
    memory_latency_cycles: float
    line_bytes: int
    copy_kind: str
    """Of the target's asynchronous copy. Without one, registers hold one of the stages."""
    timing: Timing | None

    def loaded_bytes(
        self, data_bytes: float, scale_bytes: float, scales_in_rows: bool, bands: int
    ) -> float:
        """What one row of a tile costs the cache in one K step."""
        if self.timing is None:  # The rest of a line may be gone by the next step.
            row_bytes = data_bytes + scale_bytes
            return max(row_bytes, (row_bytes + self.line_bytes) / 2) + _ROW_OVERHEAD_BYTES
        if scales_in_rows:
            scale_bytes = self._run_bytes(self.timing, bands * scale_bytes) / bands
        return self._run_bytes(self.timing, data_bytes) + scale_bytes

    def _run_bytes(self, timing: Timing, size_bytes: float) -> float:
        """As in the timing model, a load keeps whole lines in flight. A tensor copy does not."""
        if self.copy_kind == "tensor_copy":
            return max(size_bytes, timing.l1_line_cycles * timing.l1_bytes_per_cycle)
        return ceil(size_bytes / self.line_bytes) * self.line_bytes


@cache
def rates_of(target: ArchTarget) -> Rates:
    """From the constants of the timing model; without those, from the card's rough figures."""
    card, timing = typical_card(target.gfx), timing_of(target)
    kinds = [kind for kind in COPY_KINDS if memory_ops(target.gfx, kind, LLVM_VERSIONS[-1])]
    rates = Rates(
        multiplies_per_cycle=card.multiplies_per_cycle,
        vector_operations_per_cycle=card.vector_operations_per_cycle,
        cache_bytes_per_cycle=card.cache_bytes_per_cycle,
        lds_bytes_per_cycle=LDS_BANK_BYTES * target.lds_banks,
        memory_latency_cycles=card.memory_latency_cycles,
        line_bytes=card.cache_line_bytes,
        copy_kind=kinds[0] if kinds else "",
        timing=timing,
    )
    if timing is None:
        return rates
    multiplies = [
        atom.m * atom.n * atom.k / timing.atom_rate(atom).cycles
        for atom in target.mma.ops
        if atom.a_dtype.bits == 16
    ]
    in_flight_rate = timing.in_flight_bytes / timing.memory_latency_cycles
    return rates._replace(
        multiplies_per_cycle=target.simds_per_cu * max(multiplies, default=1),
        vector_operations_per_cycle=target.simds_per_cu * target.wave_size / timing.issue_cycles,
        cache_bytes_per_cycle=min(timing.l1_bytes_per_cycle, in_flight_rate),
        lds_bytes_per_cycle=timing.lds_bytes_per_cycle,
        memory_latency_cycles=timing.memory_latency_cycles,
    )
