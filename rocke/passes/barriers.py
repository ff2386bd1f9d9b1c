"""Inserts the barriers that make a workgroup's global accesses take effect in program order.

Two tiles of one tensor are spread over the threads differently, so a barrier must separate a store
from the accesses around it. Arguments may share memory, so any load counts against a later store.
A barrier does not order the copy engine's stores, so those are waited for in front of it.
"""

from __future__ import annotations

from typing import NamedTuple

from rocke.ir.control import AnyLoop
from rocke.ir.memory_ops import MemoryAccess, MemoryWrite, Store, WaitForStores
from rocke.ir.nodes import Block, Function, Op
from rocke.ir.ring_ops import Transfer
from rocke.ir.tensor_ops import Barrier
from rocke.passes.context import Context

_COMMUTING = ("add", "max", "min")


class _Access(NamedTuple):
    kind: str
    """One of "read", "copy", "write", or an atomic that commutes with its like.

    A "copy" to LDS ends at its ring's own barrier, so it does not hold up later stores.
    """
    memref: str
    by_engine: bool = False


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
        by_engine = isinstance(op, Store) and op.by_engine
        return _Access(op.update if op.update in _COMMUTING else "write", name, by_engine)
    return _Access("read", name)


def _must_follow(later: _Access, earlier: _Access) -> bool:
    is_same_memref = later.memref == earlier.memref
    if later.kind in ("read", "copy"):
        return is_same_memref and earlier.kind not in ("read", "copy")
    if earlier.kind in ("read", "copy"):
        return earlier.kind == "read"
    return is_same_memref and (later.kind == "write" or later.kind != earlier.kind)


def _finish(ops: list[Op], user: Op, pending: _Pending, needed: _Pending) -> _Pending:
    """Prepare for a barrier that must order `needed`, and return what stays pending behind it."""
    if not any(access.by_engine for access in needed):
        return frozenset(access for access in pending if access.by_engine)
    ops.append(WaitForStores())
    ops[-1].at = user.at
    return frozenset()


def _order(block: Block, pending: _Pending) -> _Pending:
    ops: list[Op] = []
    for op in block.ops:
        if isinstance(op, Barrier):
            pending = _finish(ops, op, pending, pending)
        elif isinstance(op, AnyLoop):
            # Whatever an iteration does may still be pending when the next one starts.
            accesses = filter(None, map(_access, op.body.walk()))
            pending |= _order(op.body, pending.union(accesses))
        elif op.blocks:
            pending = frozenset().union(*(_order(inner, pending) for inner in op.blocks))
        elif access := _access(op):
            if needed := frozenset(each for each in pending if _must_follow(access, each)):
                pending = _finish(ops, op, pending, needed)
                ops.append(Barrier())
                ops[-1].at = op.at
            pending |= {access}
        ops.append(op)
    block.ops = ops
    return pending
