"""Lets waves share an accumulating mma along K, where its tile is too small to share otherwise.

Through the loop, the waves that seem to hold copies of the accumulator hold parts of its sum.
"""

from __future__ import annotations

from collections.abc import Iterator

from rocke.ir.control import AnyLoop, Carried
from rocke.ir.layout_ops import SumParts, TiledMma
from rocke.ir.mma_plan import MmaPlan
from rocke.ir.nodes import Block, Function
from rocke.ir.ops import AnyMma
from rocke.ir.utils import all_blocks, count_uses
from rocke.passes.context import Context
from rocke.passes.mma.partial_sums import is_zero
from rocke.passes.mma.widening import is_widened

_FEW_ROWS = 32


def _accumulations(root: Block) -> Iterator[tuple[Block, AnyLoop, Carried, TiledMma]]:
    """Each mma that adds to a carried tile, which nothing else in its loop sees."""
    for block in all_blocks(root):
        for loop in [op for op in block.ops if isinstance(op, AnyLoop)]:
            for carried in loop.carried():
                mma = carried.following.op
                if isinstance(mma, TiledMma) and mma.acc is carried.argument:
                    uses = count_uses(loop.body)
                    if uses[mma.acc] == uses[mma.result] == 1:
                        yield block, loop, carried, mma


def may_split_k(function: Function, context: Context) -> set[TiledMma]:
    if "loader_waves" not in context.target.features:
        return set()
    return {
        mma
        for *_, carried, mma in _accumulations(function.body)
        if is_zero(carried.initial) and (mma.is_asynchronous or is_low_and_widens(mma))
    }


def is_low_and_widens(mma: AnyMma) -> bool:
    """Whether it takes a few rows times a widened tile, so that its pace is that of widening."""
    return mma.result.tile.shape[0] <= _FEW_ROWS and is_widened(mma.b)


def k_bits(plan: MmaPlan) -> tuple[int, ...]:
    """The bits of a thread's number that choose its part of K."""
    first = len(plan.layout("d").threads) - len(plan.waves)
    return tuple(at for at, bit in enumerate(plan.waves, first) if bit and bit[0] == "k")


def sum_parts(function: Function) -> None:
    """Add up the parts behind the loop, for each plan that did split K."""
    mmas = (op for op in function.body.walk() if isinstance(op, TiledMma))
    split = {mma: bits for mma in mmas if mma.plan and (bits := k_bits(mma.plan))}
    for block, loop, carried, mma in list(_accumulations(function.body)):
        if mma in split:
            parts = carried.result.twin()
            loop.define([parts if value is carried.result else value for value in loop.results])
            total = SumParts(parts, split.pop(mma)).define([carried.result])
            total.at = mma.at
            block.ops.insert(block.ops.index(loop) + 1, total)
    assert not split, "the parts of a sum were left apart"
