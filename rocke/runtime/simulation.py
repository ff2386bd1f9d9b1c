"""Runs a built kernel's emitted code on the simulator."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from rocke import sim
from rocke.catalog import ArchTarget
from rocke.errors import ContractError, Location, SimulationError
from rocke.ir.control import Assert
from rocke.ir.names import printable
from rocke.ir.nodes import Function
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory, host_view
from rocke.runtime.compiled import Build, dynamic_lds_bytes
from rocke.runtime.gpu.tensor_maps import geometry
from rocke.runtime.launch import Counts, slot_value, slots_of
from rocke.sim.context import TRAPPED
from rocke.sim.report import Race
from rocke.toolchain import Toolchain, hip_to_llvm, optimize
from rocke.toolchain.selection import hip_front_end

_SOURCE_COMMENT = re.compile(r"\s*// (.+?):(\d+):")


class Simulation:
    def __init__(
        self,
        function: Function,
        target: ArchTarget,
        toolchain: Toolchain,
        text: str,
        emitter: str,
        optimized: bool,
    ) -> None:
        self.target = target
        self.slots = slots_of(function)
        places = filter(None, (function.at, *(op.at for op in function.body.walk())))
        self.lines = {
            (printable(os.path.basename(at.file)), at.line): at._replace(column=0) for at in places
        }
        self.asserts = [op for op in function.body.walk() if isinstance(op, Assert)]
        self.locate: Callable[[int], Location | None] | None = None
        if emitter == "hip":
            self.locate = dict(enumerate(self._hip_places(text), 1)).get
            text = hip_to_llvm(text, target, hip_front_end(target, toolchain).path)
        elif optimized:
            text = optimize(text, target, toolchain)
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
        grid: Counts,
        build: Build,
        arguments: Mapping[str, Argument],
        written: Collection[str],
        report: bool,
    ) -> sim.Report:
        buffers = {
            (name, part): _buffer(name, part, memory, name in written)
            for name, argument in arguments.items()
            for part, memory in argument.memrefs.items()
        }
        args: list[Any] = []
        for slot in self.slots:
            value = slot_value(slot, arguments[slot.parameter])
            args.append(
                buffers[slot.parameter, slot.part] if isinstance(value, Memory) else value.item()
            )
        for map in build.tensor_maps:
            shape = geometry(map, arguments[map.tensor])
            args.append(sim.TensorMap(buffers[map.tensor, map.part], *shape))
        try:
            result = sim.launch(
                self.program,
                self.target,
                grid,
                build.resources.max_threads,
                args,
                locate=self.locate,
                count=report,
                track_writes=report,
                dynamic_lds_bytes=dynamic_lds_bytes(build, self.target),
            )
        except SimulationError as error:
            error.at = self._in_source(error.at)
            who, _, fault = error.fact.partition(": ")
            if fault == TRAPPED and self.asserts:
                raise ContractError(f"{who}: {self._failed(error.at)}", at=error.at) from None
            raise
        races = (
            Race(*(access._replace(at=self._in_source(access.at)) for access in race))
            for race in result.races
        )
        return replace(result, races=tuple(races))

    def _in_source(self, at: Location | None) -> Location | None:
        """A place of the emitted code, with its file's whole path and its line's text."""
        known = at and self.lines.get((at.file, at.line))
        return known._replace(column=at.column) if at and known else at

    def _failed(self, at: Location | None) -> str:
        """The message of the assert at a place. LLVM may merge several, and lose their places."""
        line = at and (at.file, at.line)
        here = [op for op in self.asserts if op.at and (op.at.file, op.at.line) == line]
        return "; or ".join(dict.fromkeys(op.message for op in here or self.asserts))


def _buffer(name: str, part: str, memory: Memory, is_written: bool) -> sim.Buffer:
    if memory.device:
        raise ContractError(
            f"argument {name} is on a GPU, and the simulator runs on the host",
            fix="copy it to the host, or leave device out",
        )
    array = memory.array if memory.array.shape == memory.shape else host_view(memory)
    return sim.Buffer(name if part == "data" else f"{name}.{part}", array, writable=is_written)
