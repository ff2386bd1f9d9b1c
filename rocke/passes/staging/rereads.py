"""Reads a staged tile from LDS once for each layout that it is needed in.

`share_loads` makes each such layout a conversion of the load itself, and tells the load, so that
its swizzle serves them all. Once there are rings, `read_again` turns those conversions into reads.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from rocke.ir.builder import IRBuilder
from rocke.ir.control import AnyLoop
from rocke.ir.layout_ops import Convert, SliceInLds, TiledMma
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Effect, Function, Op, Value
from rocke.ir.ops import Slice
from rocke.ir.ring_ops import Free, Read, Release, RingBarrier
from rocke.ir.utils import all_blocks, clone, remove_unused, replace
from rocke.layout.thread import ThreadLayout
from rocke.passes.context import Context
from rocke.passes.layouts.origins import is_cheap, is_rereadable
from rocke.passes.layouts.recompute import Recomputation
from rocke.passes.layouts.shared_layout import conflicts
from rocke.passes.simplify import identity
from rocke.passes.staging.copy_request import CopyRequest, plan_copy
from rocke.passes.staging.parts import slice_from_load
from rocke.passes.staging.staged_loads import staged_loads


def share_loads(function: Function, context: Context) -> None:
    staged = set(filter(is_rereadable, staged_loads(function, through_conversions=True)))
    if not staged:
        return
    for block in all_blocks(function.body):
        block.ops = [new for op in block.ops for new in _from_load(op, staged)]
    bodies = {op.body for op in function.body.walk() if isinstance(op, AnyLoop)}
    for block in all_blocks(function.body):
        is_prefetched = block in bodies and context.options.stages > 1
        _merge_equal_loads(block, staged, is_prefetched, context)
    converts = [op for op in function.body.walk() if isinstance(op, Convert)]
    for convert in converts:
        while isinstance(earlier := convert.source.op, Convert) and earlier.source.op in staged:
            convert.source = earlier.source
        load = convert.source.op
        if isinstance(load, Load) and load in staged and crosses_threads(convert):
            _add_reader(load, convert.result)
    if converts:
        remove_unused(function)
    for op in function.body.walk():
        if isinstance(op, SliceInLds) and not op.start and op.source.op in staged:
            assert isinstance(op.source.op, Load)
            _add_reader(op.source.op, op.result)


def _add_reader(load: Load, value: Value) -> None:
    assert value.layout and load.result.layout
    known = (load.result.layout, *load.readers)
    if all(layout.threads != value.layout.threads for layout in known):
        load.readers += (value.layout,)


def crosses_threads(op: Convert) -> bool:
    assert op.source.layout and op.result.layout
    pairs = zip(op.source.layout.threads, op.result.layout.threads, strict=True)
    return any(old and old != new for old, new in pairs)


def _from_load(op: Op, staged: set[Load]) -> list[Op]:
    """For a conversion of a view or a cast of a staged load: that view or cast of a conversion."""
    if isinstance(op, SliceInLds) and (op.start or op.source.op not in staged):
        assert op.result.layout
        ir = IRBuilder(at=op.at)
        part = slice_from_load(ir, op, op.result.layout, staged)
        return [*ir.block.ops, replace(op, Convert(part))] if part else [op]
    if not (isinstance(op, Convert) and crosses_threads(op)) or op.source.op in staged:
        return [op]

    def from_source(value: Value, layout: ThreadLayout) -> Value | None:
        if isinstance(value.op, Convert):
            return again.in_layout(value.op.source, layout)
        if isinstance(value.op, Slice):
            ir = IRBuilder(at=op.at)
            part = slice_from_load(ir, value.op, layout, staged)
            again.ops += ir.block.ops
            return part
        if value.op not in staged:
            return None
        convert = Convert(value).define([value.twin()])
        convert.at = op.at
        convert.result.layout = layout
        again.ops.append(convert)
        return convert.result

    assert op.result.layout
    again = Recomputation(from_source, is_cheap)
    result = again.in_layout(op.source, op.result.layout)
    if result is None:
        return [op]
    op.source = result  # Now it changes nothing.
    return [*again.ops, op]


def _merge_equal_loads(
    block: Block, staged: set[Load], is_prefetched: bool, context: Context
) -> None:
    """A load that repeats a staged one becomes a conversion of it, if its reads stay as fast."""
    earlier: dict[Hashable, Load] = {}
    for position, op in enumerate(block.ops):
        # Without a prefetch, a tile leaves LDS at once, and would then wait in registers.
        outlives_buffer = isinstance(op, TiledMma) and not is_prefetched
        if op.effects & (Effect.WRITE | Effect.ORDERED) or outlives_buffer:
            earlier.clear()
        if not (isinstance(op, Load) and op in staged):
            continue
        key = (*map(identity, op.operands), op.shape, op.extents)
        first = earlier.setdefault(key, op)
        if first is not op and _can_share(first, op, context):
            block.ops[position] = replace(op, Convert(first.result))
            _add_reader(first, op.result)


def _can_share(first: Load, second: Load, context: Context) -> bool:
    assert first.result.layout and second.result.layout
    if first.result.layout.threads == second.result.layout.threads:
        return True
    requests = (CopyRequest(load, context, context.options.waves) for load in (first, second))
    if len({request.shared_axis for request in requests}) > 1:
        return False
    both = clone(first, lambda value: value)
    assert isinstance(both, Load)
    _add_reader(both, second.result)
    plan = plan_copy(both, context)
    reads = [read for _, read in plan.other_reads]
    return conflicts(plan.shared, reads, context.target) == 0


def reads_in(op: Op, tile: Value, readers: Sequence[ThreadLayout]) -> bool:
    """Whether `op`, on a staged tile with these further layouts, can be a read of its buffer."""
    if isinstance(op, SliceInLds) and not op.start and tile.layout:
        readers = [*readers, tile.layout]
    elif not isinstance(op, Convert):
        return False
    assert op.result.layout
    return any(layout.threads == op.result.layout.threads for layout in readers)


def read_again(function: Function, context: Context) -> None:
    sliced = {op.source for op in function.body.walk() if isinstance(op, SliceInLds)}
    for block in all_blocks(function.body):
        for read in [op for op in block.ops if isinstance(op, Read)]:
            if read.buffer.plan.other_reads or read.result in sliced:
                _read_again(block, read)


def _read_again(block: Block, read: Read) -> None:
    """Each read goes where its conversion was, or else before the buffer could be refilled."""
    readers = [layout for layout, _ in read.buffer.plan.other_reads]

    def is_reader(op: Op) -> bool:
        return read.result in op.operands and reads_in(op, read.result, readers)

    def ends_buffer(op: Op) -> bool:
        inner, ends = Block(ops=[op]).walk(), (RingBarrier, Release, Free)
        return any(isinstance(it, ends) and it.ring is read.ring for it in inner)

    later = block.ops[block.ops.index(read) + 1 :]
    end = next(filter(ends_buffer, later), None)
    in_time = set(Block(ops=later[: later.index(end)] if end else later).walk())
    too_late = []
    for inner in all_blocks(block):
        for convert in [op for op in inner.ops if is_reader(op)]:
            is_whole = convert.result.type == read.result.type
            attrs = read.attrs | ({} if is_whole else {"shape": convert.result.tile.shape})
            again = replace(convert, Read.create(read.name, read.operands[:2], attrs))
            if convert in in_time:
                inner.ops[inner.ops.index(convert)] = again
            else:
                inner.ops.remove(convert)
                too_late.append(again)
    if end:
        position = block.ops.index(end)
        block.ops[position:position] = too_late
