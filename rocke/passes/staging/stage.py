"""Routes the loads that feed matrix instructions through LDS.

Loads in a `for` loop are pipelined; see pipeline.py. Any others are copied in groups, at once.
"""

from __future__ import annotations

from rocke.ir.builder import IRBuilder, constant
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import WRITES
from rocke.passes.analysis import Flow
from rocke.passes.context import Context
from rocke.passes.mma.lds_operands import shaped
from rocke.passes.simplify import remove_unused
from rocke.passes.staging.pipeline import pipeline
from rocke.passes.staging.ring import StagedLoads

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
        if op.name == "load" and op.operands[0].memref.part == "scales"
    }
    feeding |= beside
    wanted = {op for op in ops if op.name == "load" and _is_matrix(op) and op.result in feeding}
    _Stager(context, wanted).visit(function.body)
    remove_unused(function)


def _is_matrix(load: Op) -> bool:
    tile = shaped(load.result)
    is_global = load.operands[0].memref.part in ("data", "scales")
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
        block.ops = _Grouper(self.context, self.wanted).run(ir.block.ops)


class _Grouper:
    """Loads that come before the same product are copied together, behind one barrier."""

    def __init__(self, context: Context, wanted: set[Op]) -> None:
        self.context, self.wanted, self.ir = context, wanted, IRBuilder()
        self.loads: list[Op] = []
        self.waiting: list[Op] = []  # What follows the group's first load, and must stay behind it.
        self.late: set[Value] = set()
        self.has_product = False
        # Buffers stay until the matrix instructions that read them by themselves have run.
        self.held: list[tuple[StagedLoads, set[Value]]] = []

    def run(self, ops: list[Op]) -> list[Op]:
        for op in ops:
            is_staged = op in self.wanted and op.name == "load"
            is_late = not self.late.isdisjoint(op.operands)
            has_effect = op.blocks or op.name in WRITES or op.name == "barrier" or "." in op.name
            if has_effect or (is_staged and (is_late or self.has_product)):
                self._flush()
            if is_staged or (self.loads and (is_late or op.result.is_tile)):
                (self.loads if is_staged else self.waiting).append(op)
                self.late.update(op.results)
                self.has_product |= op.name == "mma"
            else:
                self._add(op)
        self._flush()
        return self.ir.block.ops

    def _add(self, op: Op) -> None:
        self.ir.block.ops.append(op)
        for staged, unread in list(self.held):
            unread.difference_update(op.operands)
            if not unread:
                staged.release()
                self.held.remove((staged, unread))

    def _flush(self) -> None:
        if self.loads:
            self.ir.at, start = self.loads[0].at, constant(0)
            staged = StagedLoads(self.ir, self.loads, self.context, slots=1)
            origins = [load.operands[1:] for load in self.loads]
            staged.commit(staged.issue(origins, start), start)
            staged.await_signal(start, constant(0))
            staged.patch(origins, start)
            staged.publish(pending=0)
            for load in self.loads:
                staged.turn_into_read(load, start)
            self.ir.block.ops += self.loads[:-1]
            self.held.append(
                (staged, {load.result for load in self.loads if "operand" in load.attrs})
            )
        for op in self.loads[-1:] + self.waiting:
            self._add(op)
        self.loads, self.waiting, self.late, self.has_product = [], [], set(), False
