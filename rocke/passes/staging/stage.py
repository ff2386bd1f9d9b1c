"""Copies the staged loads that no loop prefetches. Those before one mma go together, at once."""

from __future__ import annotations

from rocke.ir.builder import IRBuilder
from rocke.ir.control import AnyLoop
from rocke.ir.layout_ops import TiledMma
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Effect, Function, Op, Value
from rocke.ir.utils import all_blocks, inputs
from rocke.layout.lane import REGISTER_BITS
from rocke.passes.context import Context
from rocke.passes.staging.copy_request import plan_copy
from rocke.passes.staging.placement import stage_by_stage
from rocke.passes.staging.residency import bits_per_lane
from rocke.passes.staging.ring import Ring
from rocke.passes.staging.staged_loads import staged_loads


def stage_loads(function: Function, context: Context) -> None:
    staged = staged_loads(function)
    for block in list(all_blocks(function.body)):
        if not staged.isdisjoint(block.ops):
            block.ops = _Grouper(staged, context, block).run()


class _Grouper:
    def __init__(self, staged: set[Load], context: Context, block: Block) -> None:
        self.staged = staged
        self.context = context
        self.block = block
        self.ops = block.ops
        self.ir = IRBuilder()
        self.loads: list[Load] = []
        # What follows the group's first load and must stay behind it, and the results of both.
        self.waiting: list[Op] = []
        self.late: set[Value] = set()
        # A ring stays until its last operation is placed: a read, or an mma that reads LDS itself.
        self.last_users: dict[Ring, set[Op]] = {}

    def run(self) -> list[Op]:
        for op in self.ops:
            is_late = not self.late.isdisjoint(op.operands)
            if isinstance(op, Load) and op in self.staged:
                if is_late or any(isinstance(each, TiledMma) for each in self.waiting):
                    self._flush()
                self.loads.append(op)
                self.late.update(op.results)
            elif op.effects & (Effect.WRITE | Effect.ORDERED):
                self._flush()
                self._place(op)
            elif self.loads and (is_late or op.result.is_tile):
                self.waiting.append(op)
                self.late.update(op.results)
            else:
                self._place(op)
        self._flush()
        return self.ir.block.ops

    def _place(self, op: Op) -> None:
        self.ir.block.ops.append(op)
        for ring, users in list(self.last_users.items()):
            users.discard(op)
            if not users:
                ring.release()
                del self.last_users[ring]

    def _flush(self) -> None:
        for op in [*self._copy_group(), *self.waiting]:
            self._place(op)
        self.loads, self.waiting, self.late = [], [], set()

    def _copy_group(self) -> list[Op]:
        """Bring the group's tiles into LDS, and return the operations that read them."""
        if not self.loads:
            return []
        self.ir.at = self.loads[0].at
        plans = {load: plan_copy(load, self.context) for load in self.loads}
        ring = Ring(self.ir, stage_by_stage([plans], stages=1), stages=1)
        origins, stage = {load: load.origin for load in self.loads}, ring.stage(0)
        started = ring.start(origins, stage)
        ring.write(started, stage)
        ring.patch(origins, started, stage)
        ring.wait(started, stage)
        ring.barrier()
        kept = [load for load in self.loads if self._stays_in_lds(load)]
        reads = [ring.read(load, stage, load.result) for load in self.loads if load not in kept]
        in_lds = {load.result for load in self.loads if load.operand or load in kept}
        mmas = [op for op in self.ops if not in_lds.isdisjoint(inputs(op))]
        self.last_users[ring] = {*reads, *mmas}
        for load in kept:
            self.context.has_reread_operands = True
            self._read_at_each_use(ring, load)
        return reads

    def _stays_in_lds(self, load: Load) -> bool:
        """Whether it is an operand of mmas in a loop, and would take half of the registers."""
        context, tile = self.context, load.result
        # An overlapped loop plans all its reads of LDS, and its targets have more registers.
        if "overlapped_loops" in context.target.features or not context.options.rereads_operands:
            return False
        if not tile.layout or 2 * bits_per_lane(tile) <= context.register_budget * REGISTER_BITS:
            return False
        users = [op for op in self.block.walk() if tile in op.operands]
        loops = (op for op in self.block.walk() if isinstance(op, AnyLoop))
        in_loops = {op for loop in loops for op in loop.body.walk()}
        is_yielded = any(tile in block.yields for block in all_blocks(self.block))
        return not is_yielded and all(isinstance(op, TiledMma) and op in in_loops for op in users)

    def _read_at_each_use(self, ring: Ring, load: Load) -> None:
        for block in list(all_blocks(self.block)):
            for user in [op for op in block.ops if load.result in op.operands]:
                read = ring.read(load, ring.stage(0), load.result.twin())
                user.operands = [read.result if it is load.result else it for it in user.operands]
                block.ops.insert(block.ops.index(user), read)
