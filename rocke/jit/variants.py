"""Builds a library kernel once for all the calls whose arguments show the same facts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.ir.module import Module
from rocke.jit.built import BuiltKernel
from rocke.jit.kernel import Kernel
from rocke.runtime.compiled import Build
from rocke.runtime.contract import Contract
from rocke.toolchain import select


def variant(kernel: Kernel, args: Sequence[Any], **keywords: Any) -> BuiltKernel:
    """It does not warn of spills, since most candidates that spill are dropped."""
    return kernel._variant(kernel._request(args, keywords, None))


class Portable(NamedTuple):
    """A built kernel on its way from another process."""

    module: Module
    constants: Mapping[str, Any]
    contract: Contract
    build: Build

    @staticmethod
    def of(built: BuiltKernel) -> "Portable":
        build = built._build._replace(lowered=None)
        return Portable(built._module, built._constants, built.contract, build)

    def restored(self, target: ArchTarget) -> BuiltKernel:
        toolchain = select(None, target)
        return BuiltKernel(
            self.module, self.constants, self.contract, target, toolchain, self.build
        )
