"""What a compile produces, and a launch needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rocke.catalog import ArchTarget
from rocke.catalog.target import is_nvidia
from rocke.ir.assumptions import Assumption
from rocke.ir.lane import TensorMap
from rocke.machine_code.findings import Insertion
from rocke.passes.options import Options
from rocke.passes.remarks import Remark
from rocke.toolchain.code_object import KernelInfo

if TYPE_CHECKING:
    from rocke.codegen.compile import Lowered
    from rocke.toolchain.listing import Line


class Build(NamedTuple):
    binary: bytes
    options: Options
    assumed: tuple[Assumption, ...]
    atom_ids: tuple[str, ...]
    resources: KernelInfo
    tensor_maps: tuple[TensorMap, ...] = ()
    insertions: tuple[Insertion, ...] = ()
    remarks: tuple[Remark, ...] = ()
    lowered: Lowered | None = None
    """Only if this process ran the passes."""
    seconds: Mapping[str, float] = {}
    instructions: Sequence[Line] = ()
    """Likewise."""


def dynamic_lds_bytes(build: Build, target: ArchTarget) -> int:
    """What a launch must ask for. An AMD code object reserves its own."""
    return build.resources.lds_bytes if is_nvidia(target) else 0
