"""Makes a workgroup's global accesses take effect in program order.

Two tiles of one tensor are spread over the threads differently, so a barrier must separate a store
from the accesses around it. Arguments may share memory, so any load counts against a later store.
"""

from __future__ import annotations

from rocke.ir.nodes import Block, Function, Op
from rocke.ir.ops import READS, WRITES
from rocke.passes.scales.memrefs import LDS_PART

_STAGED_MEMREF_OPERAND = {
    "stage.copy": 2,
    "stage.signalling_copy": 2,
    "stage.patch": 2,
    "stage.fetch": 0,
}
_Pending = frozenset[tuple[str, str]]


def order_memory(function: Function) -> None:
    _order(function.body, frozenset())


def _access(op: Op) -> tuple[str, str] | None:
    if op.name in _STAGED_MEMREF_OPERAND:
        return "staged", op.operands[_STAGED_MEMREF_OPERAND[op.name]].memref.name
    if op.name not in READS | WRITES or op.operands[0].memref.part == LDS_PART:
        return None
    kind = "read" if op.name in READS else "add" if op.name.endswith("add") else "write"
    return kind, op.operands[0].memref.name


def _conflicts(access: tuple[str, str], pending: _Pending) -> bool:
    kind, memref = access
    if kind in ("read", "staged"):
        return ("write", memref) in pending or ("add", memref) in pending
    return any(
        earlier == "read"
        or (other == memref and "write" in (kind, earlier) and earlier != "staged")
        for earlier, other in pending
    )


def _order(block: Block, pending: _Pending) -> _Pending:
    ops = []
    for op in block.ops:
        if op.name == "barrier":
            pending = frozenset()
        elif op.name == "if":
            pending = frozenset().union(*(_order(inner, pending) for inner in op.blocks))
        elif op.blocks:
            # Whatever a trip does may still be pending when the next one starts.
            accesses = filter(None, map(_access, op.blocks[0].walk()))
            pending |= _order(op.blocks[0], pending.union(accesses))
        elif access := _access(op):
            if _conflicts(access, pending):
                ops.append(Op("barrier", [], at=op.at))
                pending = frozenset()
            pending |= {access}
        ops.append(op)
    block.ops = ops
    return pending
