"""Turns tokens into counts: a wave's copies complete in order, and it waits for all but n."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocke.ir.control import AnyLoop, OnlyWaves
from rocke.ir.lane import CopyBounds
from rocke.ir.layout_ops import Convert
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ring_ops import AllocateRing, Copy, Release, RingBarrier, Wait
from rocke.ir.utils import all_blocks
from rocke.passes.context import Context


class _Token(NamedTuple):
    later_copies: int
    """The fewest that each of its waves can have started since."""
    waves: range
    counter: str
    ring: Value


class _InFlight(NamedTuple):
    tokens: dict[Value, _Token]
    rings: frozenset[Value]
    """Those into which counted copies may be on their way."""

    def either(self, other: _InFlight) -> _InFlight:
        tokens = {
            value: min(token, other.tokens[value], key=lambda each: each.later_copies)
            for value, token in self.tokens.items()
            if value in other.tokens
        }
        return _InFlight(tokens, self.rings | other.rings)

    def handing(self, values: Sequence[Value], to: Sequence[Value]) -> _InFlight:
        pairs = zip(values, to, strict=True)
        moved = {new: self.tokens[old] for old, new in pairs if old in self.tokens}
        return self._replace(tokens=self.tokens | moved)


def count_copies(function: Function, context: Context) -> None:
    """Set `pending` of each wait, `keeps_copies` of each barrier and `drains` of each release."""
    _count(function.body, _InFlight({}, frozenset()), range(context.options.waves))


def _count(block: Block, state: _InFlight, waves: range) -> _InFlight:
    for op in block.ops:
        if isinstance(op, Copy) and op.buffer.plan.counted_copies:
            state = _after_copy(op, state, waves)
        elif isinstance(op, Wait) and op.buffer.plan.counted_copies:
            newest = _Token(0, waves, op.buffer.plan.counter, op.ring)
            op.pending = min(state.tokens.get(value, newest).later_copies for value in op.tokens)
            if op.pending == 0 and all(_covers(newest, each) for each in state.tokens.values()):
                state = state._replace(rings=frozenset())
        elif isinstance(op, RingBarrier):
            op.keeps_copies = bool(state.rings)
        elif isinstance(op, Release):
            op.drains = op.ring in state.rings
            # Its tokens go too, or every later copy would take the time to count past them.
            tokens = {
                value: each for value, each in state.tokens.items() if each.ring is not op.ring
            }
            state = _InFlight(tokens, state.rings - {op.ring})
        elif isinstance(op, AnyLoop):
            state = _after_loop(op, state, waves)
        elif op.blocks:
            state = _after_branch(op, state, waves)
    return state


def _covers(outer: _Token, inner: _Token) -> bool:
    """Whether every wave of `inner` counts the copies of `outer` on the same counter."""
    has_waves = outer.waves.start <= inner.waves.start and inner.waves.stop <= outer.waves.stop
    return has_waves and outer.counter == inner.counter


def _after_copy(op: Copy, state: _InFlight, waves: range) -> _InFlight:
    plan, tokens = op.buffer.plan, dict(state.tokens)
    new = _Token(0, waves, plan.counter, op.ring)
    for value, token in state.tokens.items():
        if _covers(new, token):
            tokens[value] = token._replace(later_copies=token.later_copies + plan.counted_copies)
    tokens[op.result] = new
    return _InFlight(tokens, state.rings | {op.ring})


def _after_branch(op: Op, state: _InFlight, waves: range) -> _InFlight:
    if isinstance(op, OnlyWaves):
        waves = range(op.first, op.first + op.count)
    ends = [_count(block, state, waves).handing(block.yields, op.results) for block in op.blocks]
    return ends[0].either(ends[-1])


def _after_loop(loop: AnyLoop, state: _InFlight, waves: range) -> _InFlight:
    carried = list(loop.carried())
    arguments = [each.argument for each in carried]
    head = state.handing([each.initial for each in carried], arguments)
    while True:
        end = _count(loop.body, head, waves)
        merged = head.either(end.handing([each.following for each in carried], arguments))
        if merged == head:
            return head.handing(arguments, loop.results)
        head = merged


def copy_bounds(function: Function) -> CopyBounds:
    """From the sizes of the rings alone, so that the verifier can hold the waits to them."""
    live: dict[Value, AllocateRing] = {}
    at_reads = at_peak = pipelines = 0
    for op in function.body.walk():
        if isinstance(op, AllocateRing):
            live[op.result] = op
            rings = live.values()
            at_reads = max(at_reads, sum(ring.lead * ring.counted_copies for ring in rings))
            in_stages = sum(ring.most_unpublished * ring.counted_copies for ring in rings)
            at_peak = max(at_peak, in_stages + op.first_bands_copies)
            if op.lead and op.counted_copies:
                pipelines += 1
        elif isinstance(op, Release):
            del live[op.ring]
    if any(map(_prologue_has_barrier, all_blocks(function.body))):
        pipelines = 0
    return CopyBounds(at_reads, at_peak, pipelines)


def _prologue_has_barrier(block: Block) -> bool:
    """Whether a barrier may lie between a pipeline's first copy and its loop."""
    is_filling = False
    for op in block.ops:
        for each in Block(ops=[op]).walk():
            if isinstance(each, AnyLoop):
                is_filling = False
                break
            if isinstance(each, Copy):
                is_filling = each.allocation.lead > 0
            elif is_filling and isinstance(each, RingBarrier | Convert):
                return True
    return False
