"""An execution context: the lanes that are at one instruction, with their registers and memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rocke.sim.active_lanes import ActiveLanes
from rocke.sim.memory.global_memory import GlobalMemory
from rocke.sim.memory.lds import Lds
from rocke.sim.memory.ordering import Ordering
from rocke.sim.memory.private import PrivateMemory
from rocke.sim.memory.tensor_map import TensorMap
from rocke.sim.operand_cache import RecentOperands
from rocke.sim.values import Array

TRAPPED = "the kernel trapped"


@dataclass(frozen=True)
class BatchState:
    """What all the execution contexts of a batch share."""

    global_memory: GlobalMemory
    ordering: Ordering
    lds: Lds
    private: PrivateMemory
    operands: RecentOperands
    tensor_maps: Mapping[int, tuple[int, TensorMap]]
    """For the value of each such parameter: the address of its tensor, and the map."""
    dispatch_packet: int
    """Its address."""


@dataclass(slots=True, eq=False)
class ExecutionContext(ActiveLanes):
    """Active lanes with their virtual registers, which hold garbage for the lanes outside `mask`.

    `values` and `poison` are indexed by the numbers that the decoder gives to LLVM's values.
    """

    state: BatchState
    values: list[Any]
    poison: list[Any]
    steps: int = 0

    def fork(self, mask: Array | None) -> ExecutionContext:
        """A context for other lanes of the batch, with a copy of the registers."""
        return ExecutionContext(
            batch=self.batch,
            mask=mask,
            state=self.state,
            values=self.values.copy(),
            poison=self.poison.copy(),
            steps=self.steps,
        )
