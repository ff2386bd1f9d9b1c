"""Settles which target a call is compiled for."""

import os
from collections.abc import Mapping

from rocke.catalog import ArchTarget, known_arches
from rocke.errors import CompileError
from rocke.runtime.arguments import Argument
from rocke.runtime.placement import gpu_for


class NoTargetError(CompileError):
    """Nothing says which target to compile for."""


def default_target_name() -> str | None:
    """The target that the environment names, if any."""
    return os.environ.get("ROCKE_TARGET")


def resolve_target(
    given: object, arguments: Mapping[str, Argument], device: str | None = None
) -> ArchTarget:
    """The target given; or else that of the arrays' GPU, of `device`, or of $ROCKE_TARGET."""
    if isinstance(given, ArchTarget):
        return given
    if given is not None and not isinstance(given, str):
        return ArchTarget.from_gfx(given)  # type: ignore[arg-type]  # which refuses it
    if not given and (gpu := gpu_for(arguments, device)):
        return gpu.target
    name = given or default_target_name()
    if not name:
        raise NoTargetError(
            "there is no target: none was given, no array is on a GPU, and ROCKE_TARGET is not set",
            fix=f"pass target=, one of {', '.join(known_arches())}",
        )
    return ArchTarget.from_gfx(name)
