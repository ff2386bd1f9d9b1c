"""Routes the loads that feed matrix instructions through LDS.

Loads in a `for` loop are pipelined; see pipeline.py. Any others are copied in groups, at once.
"""

from __future__ import annotations

from rocke.ir.builder import IRBuilder, constant
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import WRITES
from rocke.passes.analysis import Flow
from rocke.passes.context import Context
from rocke.passes.lds_operands import shaped
from rocke.passes.pipeline import pipeline
from rocke.passes.simplify import remove_unused
from rocke.passes.staged_loads import StagedLoads

_SMALLEST_STAGED_ELEMS = 32


def stage(function: Function, context: Context) -> None:
    ops = list(function.body.walk())
    operands = [
        value for op in ops if op.name == "mma" for value in op.operands[:2] + op.operands[3:]
    ]
    feeding = Flow(function).sources(operands, through_products=False)
    # Scales that a loop applies to its partial products are prefetched with their data.
    beside = {
        op.result
        for block in (block for op in ops for block in op.blocks)
        if any(op.name == "mma" for op in block.ops)
        for op in block.ops
        if op.name == "load" and op.operands[0].plane.part == "scales"
    }
    feeding |= beside
    wanted = {op for op in ops if op.name == "load" and _is_matrix(op) and op.result in feeding}
    _Stager(context, wanted).visit(function.body)
    remove_unused(function)


def _is_matrix(load: Op) -> bool:
    tile = shaped(load.result)
    is_global = load.operands[0].plane.part in ("data", "scales")
    return is_global and len(tile.shape) == 2 and tile.size >= _SMALLEST_STAGED_ELEMS


class _Stager:
    def __init__(self, context: Context, wanted: set[Op]) -> None:
        self.context, self.wanted = context, wanted

    def visit(self, block: Block) -> None:
        ir = IRBuilder()
        for op in block.ops:
            ir.at = op.at
            loads = [inner for body in op.blocks for inner in body.ops if inner in self.wanted]
            nested = sum(inner in self.wanted for body in op.blocks for inner in body.walk())
            may_pipeline = (
                op.name == "for" and self.context.options.stages > 1 and nested == len(loads)
            )
            if may_pipeline and pipeline(ir, op, loads, self.context, self.visit):
                continue
            for inner in op.blocks:
                self.visit(inner)
            ir.add(op)
        block.ops = self._copy_at_once(ir.block.ops)

    def _copy_at_once(self, ops: list[Op]) -> list[Op]:
        ir, group = IRBuilder(), list[Op]()
        waiting: list[Op] = []  # What follows the group's first load, and does not come before it.
        late: set[Value] = set()

        lasting: list[StagedLoads] = []  # Buffers that matrix instructions read later on.

        def flush() -> None:
            if group:
                staged = self._copy_group(ir, group)
                if any("operand" in load.attrs for load in group):
                    lasting.append(staged)
                else:
                    staged.release()
            ir.block.ops += waiting
            for collection in (group, waiting, late):
                collection.clear()

        for op in ops:
            needs_group = any(value in late for value in op.operands)
            is_staged = op in self.wanted and op.name == "load"
            if (
                op.blocks
                or op.name in WRITES
                or op.name == "barrier"
                or "." in op.name
                or (is_staged and needs_group)
            ):
                flush()
                needs_group = False
            if is_staged:
                group.append(op)
                late.update(op.results)
            elif group and (needs_group or (op.results and op.result.is_tile)):
                waiting.append(op)
                late.update(op.results)
            else:
                ir.add(op)
        flush()
        for staged in lasting:
            staged.release()
        return ir.block.ops

    def _copy_group(self, ir: IRBuilder, group: list[Op]) -> StagedLoads:
        ir.at, start = group[0].at, constant(0)
        staged = StagedLoads(ir, group, self.context, slots=1)
        origins = [load.operands[1:] for load in group]
        staged.commit(staged.issue(origins, start), start)
        staged.await_signal(start, constant(0))
        staged.patch(origins, start)
        staged.publish(pending=0)
        for load in group:
            staged.turn_into_read(load, start)
            ir.add(load)
        return staged
