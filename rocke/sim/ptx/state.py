"""The shared state of an execution context, with the types that it has on sm_90."""

from typing import cast

from rocke.sim.context import ExecutionContext
from rocke.sim.ptx.lds import PtxLds
from rocke.sim.ptx.ordering import PtxOrdering


def lds_of(context: ExecutionContext) -> PtxLds:
    return cast(PtxLds, context.state.lds)


def ordering_of(context: ExecutionContext) -> PtxOrdering:
    return cast(PtxOrdering, context.state.ordering)
