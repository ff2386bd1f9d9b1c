"""Makes a loop that adds a scalar to a tile of indices carry the scalar instead."""

from __future__ import annotations

from collections.abc import Collection

from rocke.dtypes import DType
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.control import AnyLoop, Carried
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.ops import Arithmetic, Broadcast
from rocke.ir.types import I32


def carry_offsets(block: Block, indices: Collection[Value]) -> None:
    """Rewrite those carried tiles that are among `indices`."""
    ops: list[Op] = []
    for op in block.ops:
        ops.append(op)
        for inner in op.blocks:
            carry_offsets(inner, indices)
        if isinstance(op, AnyLoop):
            for position, carried in enumerate(list(op.carried()), -len(op.results)):
                if carried.argument in indices and (step := _step(carried)):
                    ops += _carry_offset(op, position, carried, step)
    block.ops = ops


def _step(carried: Carried) -> Value | None:
    """The scalar that each iteration adds or subtracts."""
    op = carried.following.op
    if not (op and op.name in ("add", "sub") and carried.argument.tile.dtype is DType.I32):
        return None
    tile, step = op.operands
    if op.name == "add" and step is carried.argument:
        tile, step = step, tile
    while isinstance(step.op, Broadcast):
        step = step.op.source
    return step if tile is carried.argument and step.is_scalar else None


def _carry_offset(loop: AnyLoop, position: int, carried: Carried, step: Value) -> list[Op]:
    """Rewrite one carried value, and return the operations that must follow the loop."""

    def moved(offset: Value, result: Value) -> list[Op]:
        ir = IRBuilder(at=loop.at)
        offsets = ir.expand(offset, result.tile.shape)
        ir.append(Arithmetic.create("add", [carried.initial, offsets], {})).define([result])
        return ir.block.ops

    assert carried.following.op
    body, offset, last_offset = loop.body, Value(I32), Value(I32)
    offset.op = last_offset.op = loop
    loop.operands[position] = constant(0)
    body.arguments[position] = offset
    body.ops[:0] = moved(offset, carried.argument)
    body.yields[position] = IRBuilder(body, loop.at).op(carried.following.op.name, offset, step)
    loop.results[position] = last_offset
    return moved(last_offset, carried.result)
