"""A batch of workgroups, and a set of its lanes: who makes an access, and who is at fault."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.llvm.program import Instruction
from rocke.sim.sources import Sources
from rocke.sim.values import Array, Index, entry_at, first_true, intersect


class BatchShape(NamedTuple):
    groups: int
    waves: int
    lanes: int


@dataclass(frozen=True)
class Batch:
    """Workgroups that run in step. `group_ids` has one (x, y, z) row for each."""

    sources: Sources
    group_ids: Array
    threads: int
    shape: BatchShape
    grid: tuple[int, int, int]


@dataclass(slots=True, eq=False)
class ActiveLanes:
    """The lanes of a batch that run an instruction. `mask` is None for all lanes."""

    batch: Batch
    mask: Array | None
    has_lanes: bool = field(default=True, kw_only=True)
    """False for a wave's copy engine, whose pieces take the place of lanes."""

    def first(self, bad: Array) -> Index | None:
        """The first active lane for which `bad` holds."""
        return first_true(intersect(self.mask, bad))

    def leader(self) -> Index:
        """The first active lane."""
        return (None if self.mask is None else first_true(self.mask)) or (0, 0, 0, 0)

    def waves(self) -> Array | None:
        """The waves with an active lane, or None for all."""
        return None if self.mask is None else np.asarray(self.mask.any(axis=2, keepdims=True))

    def spread(self, value: Array) -> Array:
        """A value with an entry for each lane of a wave."""
        groups, waves, lanes, length = value.shape
        size = self.batch.shape.lanes
        return value if lanes == size else np.broadcast_to(value, (groups, waves, size, length))

    def first_lane(self, value: Array) -> Array:
        """What the first active lane of each wave holds."""
        if value.shape[2] == 1 or self.mask is None or self.mask.shape[2] == 1:
            return value[:, :, :1]
        return np.take_along_axis(value, self.mask.argmax(axis=2, keepdims=True), axis=2)

    def fault(self, at: Instruction, index: Index, message: str, fix: str = "") -> SimulationError:
        """An error about a lane, or about a wave if `index` has only two entries."""
        who = f"workgroup {tuple(self.batch.group_ids[index[0]].tolist())}, wave {index[1]}"
        if len(index) > 2 and self.has_lanes:
            who += f", lane {index[2]}"
        return SimulationError(f"{who}: {message}", fix=fix, at=self.batch.sources.place(at))

    def refuse_poison(
        self, at: Instruction, poison: Array | None, role: str, mask: Array | None = None
    ) -> None:
        """Raise if an active lane, of those in `mask`, uses poison as `role`."""
        if poison is None or (index := self.first(intersect(mask, poison != 0))) is None:
            return
        origin, why = self.batch.sources.causes[entry_at(poison, index)]
        raise self.fault(
            at,
            index,
            f"{role} is poison, because {why}{self.batch.sources.cite(origin)}",
            "LLVM may replace poison with anything; drop the false claim or select the value away",
        )

    def require_whole_waves(self, at: Instruction, what: str) -> None:
        mask = self.mask
        if mask is None or mask.shape[2] == 1:
            return
        if index := first_true(mask.any(axis=2, keepdims=True) & ~mask):
            raise self.fault(
                at,
                index,
                f"this lane is inactive at {what}, which needs every lane of the wave",
                "move it out of the control flow that depends on the lane",
            )

    def require_wave_uniform(self, at: Instruction, value: Array, what: str) -> Array:
        """The one value that each wave holds for an operand that lives in scalar registers."""
        first = self.first_lane(value)
        if value.shape[2] > 1 and (index := self.first(value != first)):
            raise self.fault(
                at, index, f"{what} differs between lanes; the hardware takes the first lane's"
            )
        return first
