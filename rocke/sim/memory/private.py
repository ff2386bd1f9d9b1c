"""Each lane's stack, for the `alloca`s that the optimiser leaves."""

from __future__ import annotations

import math

import numpy as np

from rocke.properties import cached_property
from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.llvm.program import Instruction
from rocke.sim.memory.scratch import Scratch
from rocke.sim.values import Array, entry_at, first_true, intersect


class PrivateMemory:
    def __init__(self, shape: tuple[int, int, int], size: int) -> None:
        self.shape = shape
        self.size = size

    @cached_property
    def _scratch(self) -> Scratch:
        # The stack after the last lane's takes the accesses of inactive lanes.
        scratch = Scratch((math.prod(self.shape) + 1) * self.size)
        scratch.raw_bytes[:] = 0xCD
        return scratch

    def _offsets(
        self, active: ActiveLanes, at: Instruction, address: Array, size: int, mask: Array | None
    ) -> Array:
        if index := first_true(intersect(mask, address + size > self.size)):
            raise active.fault(
                at,
                index,
                f"the {size}-byte access at stack offset {entry_at(address, index)} is outside "
                f"the kernel's {self.size} bytes of stack",
            )
        lanes = math.prod(self.shape)
        offsets = np.arange(lanes).reshape(*self.shape, 1) * self.size + address
        return offsets if mask is None else np.where(mask, offsets, lanes * self.size)

    def read(
        self, active: ActiveLanes, at: Instruction, address: Array, size: int, mask: Array | None
    ) -> tuple[Array, Array | None]:
        return self._scratch.read(self._offsets(active, at, address, size, mask), size)

    def write(
        self,
        active: ActiveLanes,
        at: Instruction,
        address: Array,
        data: Array,
        mask: Array | None,
        poison: Array | None,
    ) -> None:
        self._scratch.write(self._offsets(active, at, address, data.shape[3], mask), data, poison)
