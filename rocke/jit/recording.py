"""Lets `measure` see the launches that would go to the simulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rocke.jit.built import BuiltKernel
    from rocke.runtime.arguments import Argument
    from rocke.runtime.launch import Counts

Recorder = Callable[["BuiltKernel", "Counts", Mapping[str, "Argument"]], bool]
"""Takes a launch, and says whether it must still be simulated."""

recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
