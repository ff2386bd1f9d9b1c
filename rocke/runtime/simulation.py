"""Runs a built kernel's emitted code on the simulator."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rocke import sim
from rocke.catalog import ArchTarget
from rocke.errors import ContractError, Location, SimulationError
from rocke.ir.abi import Slot
from rocke.ir.names import printable
from rocke.ir.nodes import Function
from rocke.runtime.arrays import Memory
from rocke.toolchain import hip_to_llvm, optimize

_SOURCE_COMMENT = re.compile(r"\s*// (.+?):(\d+):")


class Simulation:
    def __init__(
        self, function: Function, target: ArchTarget, text: str, emitter: str, optimized: bool
    ) -> None:
        self.target = target
        places = filter(None, (function.at, *(op.at for op in function.body.walk())))
        self.lines = {
            (printable(os.path.basename(at.file)), at.line): at._replace(column=0) for at in places
        }
        self.locate: Callable[[int], Location | None] | None = None
        if emitter == "hip":
            self.locate = dict(enumerate(self._hip_places(text), 1)).get
            text = hip_to_llvm(text, target)
        elif optimized:
            text = optimize(text, target)
        self.program = sim.parse(text)

    def _hip_places(self, hip: str) -> list[Location | None]:
        """For each line of the HIP text, the source line that the last comment named."""
        places: list[Location | None] = [None]
        for line in hip.split("\n"):
            comment = _SOURCE_COMMENT.match(line)
            places.append(self.lines.get((comment[1], int(comment[2]))) if comment else places[-1])
        return places[1:]

    def run(
        self,
        grid: tuple[int, int, int],
        threads: int,
        flat: Sequence[tuple[Slot, Any]],
        written: set[str],
        report: bool,
    ) -> sim.Report:
        args = [
            _buffer(slot, value, slot.parameter in written)
            if isinstance(value, Memory)
            else value.item()
            for slot, value in flat
        ]
        try:
            return sim.launch(
                self.program,
                self.target,
                grid,
                threads,
                args,
                locate=self.locate,
                count=report,
                track_writes=report,
            )
        except SimulationError as error:
            if error.at and (known := self.lines.get((error.at.file, error.at.line))):
                error.at = known._replace(column=error.at.column)
            raise


def _buffer(slot: Slot, memory: Memory, is_written: bool) -> sim.Buffer:
    if memory.device:
        raise ContractError(
            f"argument {slot.parameter} is on a GPU, and the simulator runs on the host",
            fix="copy it to the host, or leave device out",
        )
    array = memory.array
    if array.shape != memory.shape:
        array = np.lib.stride_tricks.as_strided(array, memory.shape, memory.strides_bytes)
    name = slot.parameter if slot.part == "data" else f"{slot.parameter}.scales"
    return sim.Buffer(name, array, writable=is_written)
