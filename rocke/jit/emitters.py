"""Finds an emitter by name. Each is imported only when it is used."""

from importlib import import_module
from typing import Protocol, cast

from rocke.ir.lane import LaneKernel

EMITTERS = ("llvm", "hip")


class Emitter(Protocol):
    def emit(self, kernel: LaneKernel, llvm_version: int) -> str: ...


def emitter(name: str) -> Emitter:
    return cast(Emitter, import_module(f"rocke.emitters.{name}"))
