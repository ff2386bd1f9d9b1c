"""Rearranges the loops of the waves that compute, so that asynchronous mmas run while they work.

Any other loop waits for each mma. Its warpgroups still overlap, since no barrier ties them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rocke.dtypes import DType
from rocke.ir import ring_ops
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.control import AnyLoop, For
from rocke.ir.layout_ops import TiledMma, WaitForMmas
from rocke.ir.nodes import Block, Effect, Op, Value
from rocke.ir.types import I32, LdsTileType
from rocke.ir.utils import all_blocks, clone, count_uses
from rocke.passes.context import Context
from rocke.passes.loaders.groups import sources
from rocke.passes.loaders.registers import most_for_tiles, peak_registers
from rocke.passes.mma.lds_operands import many_sums
from rocke.passes.mma.widening import widens_as_it_goes
from rocke.passes.staging.choice import accumulation_chains

_NO_STAGE = -1


def leave_mmas_running(root: Block, context: Context) -> None:
    for block in list(all_blocks(root)):
        for loop in [op for op in block.ops if isinstance(op, AnyLoop)]:
            ir = IRBuilder(at=loop.at)
            for op in loop.body.ops if many_sums(loop.body) else ():
                if isinstance(op, TiledMma) and _is_in_lds(op.a):
                    op.saves_registers = op.a.op not in loop.body.ops
            if _accumulate_behind(ir, loop):
                _put_in_place(block, loop, ir.block.ops)
            elif context.options.overlaps and (chained := _Chained.of(loop)):
                chained.emit(ir)
                _put_in_place(block, loop, ir.block.ops)
                ir.block.ops[-1].define(loop.results)
                if peak_registers(root) > most_for_tiles(context):
                    first = block.ops.index(ir.block.ops[0])
                    block.ops[first : first + len(ir.block.ops)] = [loop.define(loop.results)]
                    _wait_at_first_use(loop.body)
            elif context.options.overlaps:
                _wait_at_first_use(loop.body)


def _put_in_place(block: Block, old: Op, new: list[Op]) -> None:
    position = block.ops.index(old)
    block.ops[position : position + 1] = new


def _is_in_lds(value: Value) -> bool:
    return isinstance(value.type, LdsTileType)


def _finish(ir: IRBuilder, running: Sequence[Value], pending: int) -> list[Value]:
    done = ir.append(WaitForMmas(list(running), pending=pending)).results
    for old, new in zip(running, done, strict=True):
        new.layout = old.layout
    return done


def _accumulate_behind(ir: IRBuilder, loop: AnyLoop) -> bool:
    """For mmas that only accumulate: an iteration waits for those of the one before."""
    body = loop.body
    mmas = [op for op in body.walk() if isinstance(op, TiledMma) and op.is_asynchronous]
    chains = accumulation_chains(loop)
    if not mmas or {*mmas} != {mma for chain in chains for mma in chain}:
        return False
    # Such an mma runs as two groups, of which only the second outlasts its iteration.
    is_in_halves = len(mmas) == 1 and widens_as_it_goes(mmas[0])
    operands = [mmas[0].b] if is_in_halves else [value for it in mmas for value in (it.a, it.b)]
    read_by_mmas = [value.op for value in operands]
    if not all(isinstance(op, ring_ops.Read) and _is_in_lds(op.result) for op in read_by_mmas):
        return False
    rings = {op.operands[0] for op in read_by_mmas if op}
    frees = [op for op in body.ops if isinstance(op, ring_ops.Free) and op.ring in rings]
    if len(frees) != 1 or frees[0].allocation.stages < 2:
        return False
    (free,) = frees
    for mma in mmas:
        mma.waits, mma.ends_group = False, mma is mmas[-1]
    earlier = Value(I32)
    inside = IRBuilder(at=free.at)
    inside.append(WaitForMmas([], pending=1))
    inside.append(ring_ops.Free(free.ring, earlier, inside.op("ne", earlier, _NO_STAGE)))
    _put_in_place(body, free, inside.block.ops)

    positions = [at for at, value in enumerate(loop.yielded()) if value.op in mmas]
    body.arguments.append(earlier)
    body.yields.append(free.stage)

    def run(name: str) -> list[Value]:
        *results, last = ir.control(name, [*loop.operands, _NO_STAGE], [body])
        done = _finish(ir, [results[at] for at in positions], pending=0)
        ir.append(ring_ops.Free(free.ring, last, ir.op("ne", last, _NO_STAGE)))
        for at, value in zip(positions, done, strict=True):
            results[at] = value
        return results

    # ptxas serialises mmas if their wait can be reached by a path that just set the accumulator.
    with ir.inside(Block()) as entered:
        entered.yields = run("control.do_for" if _counts_up(loop) else loop.name)
    is_entered = ir.op("lt", *loop.operands[:2]) if _counts_up(loop) else constant(1, DType.BOOL)
    skipped = Block(yields=[each.initial for each in loop.carried()])
    ir.control("if", [is_entered], [entered, skipped])
    ir.block.ops[-1].define(loop.results)
    return True


def _wait_at_first_use(body: Block) -> None:
    """With many sums, an mma runs on until an operation needs it to be done."""
    mmas = [op for op in body.ops if isinstance(op, TiledMma)]
    if not (many_sums(body) and all(map(_may_run_on, mmas))) or any(op.blocks for op in body.ops):
        return
    ops, body.ops = body.ops, []
    ir, running = IRBuilder(body), list[TiledMma]()
    done: dict[Value, Value] = {}

    def wait_for(last: TiledMma) -> None:
        count = running.index(last) + 1
        results = [mma.result for mma in running[:count]]
        del running[:count]
        done.update(zip(results, _finish(ir, results, pending=len(running)), strict=True))

    for op in ops:
        ir.at = op.at
        if needed := [mma for mma in running if _must_follow(op, mma)]:
            wait_for(needed[-1])
        op.operands = [done.get(value, value) for value in op.operands]
        ir.add(op)
        if isinstance(op, TiledMma):
            op.waits = False
            running.append(op)
    if running:
        wait_for(running[-1])
    body.yields = [done.get(value, value) for value in body.yields]


def _may_run_on(mma: TiledMma) -> bool:
    """Whether it is one group, and reads LDS only in rings, which keep a tile until it is freed."""
    in_lds = [mma.b, *filter(_is_in_lds, [mma.a])]
    reads_rings = all(_is_in_lds(it) and isinstance(it.op, ring_ops.Read) for it in in_lds)
    return reads_rings and not (mma.in_pieces or widens_as_it_goes(mma))


def _must_follow(op: Op, mma: TiledMma) -> bool:
    """Whether it uses the mma's result, or could change what the mma reads from LDS."""
    if isinstance(op, ring_ops.Free):
        reads = (value.op for value in (mma.a, mma.b) if _is_in_lds(value))
        return any(isinstance(it, ring_ops.Read) and it.ring is op.ring for it in reads)
    is_harmless = isinstance(op, ring_ops.Read | ring_ops.Wait) or not op.effects & ~Effect.READ
    return mma.result in op.operands or not is_harmless


def _counts_up(loop: AnyLoop) -> bool:
    return isinstance(loop, For) and (loop.step.constant or 0) > 0


class _Chained:
    """For a loop in which some mmas feed a last one, as in attention.

    The last runs an iteration late: behind the next iteration's first mmas, and under the vector
    work on their results. Its operands are carried over.
    """

    def __init__(self, loop: For, first: list[TiledMma], last: TiledMma) -> None:
        self.loop = loop
        self.first = first
        self.last = last
        self.position = list(loop.yielded()).index(last.result)
        ops = loop.body.ops
        self.late = self._late_ops()
        own = {*loop.body.arguments, *(value for op in ops for value in op.results)}
        own -= {value for op in self.late for value in op.results}
        used = (value for op in self.late for value in op.operands)
        self.handed_on = [value for value in dict.fromkeys(used) if value in own]
        self.sum = list(loop.carried())[self.position].argument

        uses = count_uses(Block(ops=[op for op in ops if op not in self.late]))
        self.early = [op for op in ops if op not in self.late or any(map(uses.get, op.results))]
        # The last mma's registers must not change until it is done.
        in_use = {self.sum, *(value for value in (last.a, last.acc) if value.is_tile)}
        self.tail = self._following(in_use)
        after_first = self._following({mma.result for mma in first})
        head = self.early[: self.early.index(first[-1]) + 1]
        self.head = [
            op
            for op in head
            if op in first or not (op in after_first or isinstance(op, ring_ops.Free))
        ]
        self.middle = [op for op in self.early if op not in self.head and op not in self.tail]

    @staticmethod
    def of(loop: AnyLoop) -> _Chained | None:
        body = loop.body
        if not (isinstance(loop, For) and _counts_up(loop)):
            return None
        for op in body.ops:
            if op.blocks or (op.effects & ~Effect.READ and not isinstance(op, ring_ops.RingOp)):
                return None
        mmas = [op for op in body.ops if isinstance(op, TiledMma)]
        if len(mmas) < 2 or not all(mma.is_asynchronous and not mma.in_pieces for mma in mmas):
            return None
        *first, last = mmas
        products = {mma.result for mma in first}
        needed_first = sources(body, [value for mma in first for value in (mma.a, mma.b)])
        if (
            count_uses(body)[last.result] != 1
            or last.result not in loop.yielded()
            or not _is_in_lds(last.b)
            or not all(_is_in_lds(mma.b) for mma in first)
            or products.isdisjoint(sources(body, [last.a]))
            or not products.isdisjoint(needed_first)
        ):
            return None
        chained = _Chained(loop, first, last)
        between = {mma.acc.op for mma in first} - {*chained.head, None}
        is_possible = {*chained.head}.isdisjoint(chained.tail) and between.isdisjoint(body.ops)
        has_stages = all(
            op.allocation.stages > 1 for op in chained.late if isinstance(op, ring_ops.Free)
        )
        return (
            chained
            if is_possible and has_stages and not any(map(_is_in_lds, chained.handed_on))
            else None
        )

    def _late_ops(self) -> list[Op]:
        """The last mma, with the reads, waits and frees of the buffers that it takes from LDS."""
        ops = self.loop.body.ops
        reads = {value.op for value in (self.last.a, self.last.b) if _is_in_lds(value)}
        rings = {op.ring for op in ops if isinstance(op, ring_ops.Read) and op in reads}
        others = (op for op in ops if op is not self.last)
        read_elsewhere = {
            value.op.ring
            for op in others
            for value in op.operands
            if isinstance(value.op, ring_ops.Read)
        }

        def is_late(op: Op) -> bool:
            if isinstance(op, ring_ops.Wait):
                return op.ring in rings - read_elsewhere
            return op in reads or (isinstance(op, ring_ops.Free) and op.ring in rings)

        return [op for op in ops if op is self.last or is_late(op)]

    def _following(self, values: set[Value]) -> list[Op]:
        """The operations, other than late ones, that make or depend on these values."""
        reached, found = set(values), []
        for op in self.early:
            if not reached.isdisjoint((*op.operands, *op.results)):
                found.append(op)
                reached.update(op.results)
        return found

    def emit(self, ir: IRBuilder) -> list[Value]:
        """Append what replaces the loop. The last operation has its results."""
        loop = self.loop
        with ir.inside(Block()) as entered:
            values = dict(zip(loop.body.arguments, [loop.start, *loop.initial], strict=True))
            _emit(ir, self.early, values)
            initial = self._state(values)
            arguments = [Value(I32), *(value.twin() for value in initial)]
            with ir.inside(Block(arguments)) as body:
                body.yields = self._iteration(ir, arguments[0], arguments[1:])
            bounds = [self._second_counter(ir), loop.stop, loop.step]
            results, before = self._parts(ir.control("for", [*bounds, *initial], [body]))
            _emit(ir, self.late, before)
            results.insert(self.position, before[self.last.result])
            entered.yields = results
        skipped = Block(yields=loop.initial)
        return ir.control("if", [ir.op("lt", loop.start, loop.stop)], [entered, skipped])

    def _second_counter(self, ir: IRBuilder) -> Value:
        """In 64 bits, where nothing wraps."""
        numbers = self.loop.start, self.loop.stop, self.loop.step
        start, stop, step = (ir.op("cast", number, dtype=DType.I64) for number in numbers)
        return ir.op("cast", ir.op("minimum", ir.op("add", start, step), stop), dtype=DType.I32)

    def _state(self, values: dict[Value, Value]) -> list[Value]:
        following = [value for value in self.loop.yielded() if value is not self.last.result]
        return [values.get(value, value) for value in (*following, *self.handed_on)]

    def _parts(self, state: Sequence[Value]) -> tuple[list[Value], dict[Value, Value]]:
        """The inverse of `_state`: the old loop's own values, and what the late mma needs."""
        count = len(self.loop.results) - 1
        return list(state[:count]), dict(zip(self.handed_on, state[count:], strict=True))

    def _iteration(self, ir: IRBuilder, counter: Value, state: Sequence[Value]) -> list[Value]:
        carried, before = self._parts(state)
        arguments = [value for value in self.loop.body.arguments if value is not self.sum]
        values = dict(zip(arguments, [counter, *carried], strict=True))
        started = self.late.index(self.last) + 1
        _emit(ir, self.head, values, group=self.first)
        _emit(ir, self.late[:started], before, group=[self.last])
        products = [mma.result for mma in self.first]
        done = _finish(ir, [values[value] for value in products], pending=1)
        values.update(zip(products, done, strict=True))
        _emit(ir, self.middle, values)
        # This wait is over at once. Without its branch, ptxas would move the next one up.
        _emit(ir, [op for op in self.late if isinstance(op, ring_ops.Wait)], before)
        (values[self.sum],) = _finish(ir, [before[self.last.result]], pending=0)
        _emit(ir, self.late[started:], before)
        _emit(ir, self.tail, values)
        return self._state(values)


def _emit(
    ir: IRBuilder, ops: Iterable[Op], values: dict[Value, Value], group: Sequence[TiledMma] = ()
) -> None:
    """Append copies, and note their results. The mmas of `group` are only started."""
    for op in ops:
        copy = ir.add(clone(op, lambda value: values.get(value, value)))
        if isinstance(copy, TiledMma) and op in group:
            copy.waits, copy.ends_group = False, op is group[-1]
        values.update(zip(op.results, copy.results, strict=True))
