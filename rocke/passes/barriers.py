"""Inserts the barriers that make a workgroup's global accesses take effect in program order.

Two tiles of one tensor are spread over the threads differently, so a barrier must separate a store
from the accesses around it. Arguments may share memory, so any load counts against a later store.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from rocke.ir.control import AnyLoop
from rocke.ir.memory_ops import MemoryAccess, MemoryWrite
from rocke.ir.nodes import Block, Function, Op
from rocke.ir.ring_ops import Transfer
from rocke.ir.tensor_ops import Barrier
from rocke.passes.context import Context


class _Access(NamedTuple):
    kind: Literal["read", "copy", "add", "write"]
    """A "copy" to LDS ends at its ring's own barrier, so it does not hold up later stores."""
    memref: str


_Pending = frozenset[_Access]


def insert_barriers(function: Function, context: Context) -> None:
    _order(function.body, frozenset())


def _access(op: Op) -> _Access | None:
    if isinstance(op, Transfer):
        return _Access("copy", op.source.memref.name)
    if not isinstance(op, MemoryAccess) or op.memref.memref.is_in_lds:
        return None
    name = op.memref.memref.name
    if isinstance(op, MemoryWrite):
        return _Access("add" if op.adds else "write", name)
    return _Access("read", name)


def _must_follow(later: _Access, earlier: _Access) -> bool:
    is_same_memref = later.memref == earlier.memref
    if later.kind in ("read", "copy"):
        return is_same_memref and earlier.kind in ("write", "add")
    if earlier.kind in ("read", "copy"):
        return earlier.kind == "read"
    return is_same_memref and "write" in (later.kind, earlier.kind)


def _order(block: Block, pending: _Pending) -> _Pending:
    ops: list[Op] = []
    for op in block.ops:
        if isinstance(op, Barrier):
            pending = frozenset()
        elif isinstance(op, AnyLoop):
            # Whatever an iteration does may still be pending when the next one starts.
            accesses = filter(None, map(_access, op.body.walk()))
            pending |= _order(op.body, pending.union(accesses))
        elif op.blocks:
            pending = frozenset().union(*(_order(inner, pending) for inner in op.blocks))
        elif access := _access(op):
            if any(_must_follow(access, earlier) for earlier in pending):
                ops.append(Barrier())
                ops[-1].at = op.at
                pending = frozenset()
            pending |= {access}
        ops.append(op)
    block.ops = ops
    return pending
