"""Lowers loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rocke.codegen.backends.loaders import lower_specialized
from rocke.codegen.tiles import WORD_BITS, from_registers, to_registers
from rocke.codegen.values import Values
from rocke.ir.control import AnyLoop, Control, DoFor, For, If, Loop, OnlyWaves, Specialized
from rocke.ir.lane import I32, Node, signed
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.layout_ops import TiledMma
from rocke.ir.nodes import Block, Value
from rocke.ir.types import TOKEN
from rocke.layout.thread import ThreadLayout


class ControlLowering:
    def __init__(self, values: Values, lower_block: Callable[[Block], None]) -> None:
        self.values = values
        self.state = values.state
        self.b = values.b
        self.lower_block = lower_block

    def lower(self, op: Control) -> None:
        match op:
            case If():
                results = self._if(op)
            case OnlyWaves():
                results = self._only_waves(op)
            case Specialized():
                results = lower_specialized(self.values, op, self.lower_block)
            case Loop():
                results = self._loop(op)
            case _:
                assert isinstance(op, For)
                results = self._for(op)
        self._bind_registers(op.results, results, op.results)
        inside = (each for block in op.blocks for each in block.walk())
        if self.b.region.parent is None and any(isinstance(each, TiledMma) for each in inside):
            self.state.renew_thread()

    def _registers(self, values: Sequence[Value], results: Sequence[Value]) -> list[Node]:
        """The registers in which `values` are handed to `results`. Tokens need none."""
        nodes = []
        for value, result in zip(values, results, strict=True):
            if value.type != TOKEN:
                nodes += to_registers(self.b, self.values.tile(value), self._carried_as(result))
        return nodes

    def _bind_registers(
        self, values: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
    ) -> None:
        """The inverse of `_registers`. A loop's argument may be packed unlike its result."""
        remaining = list(nodes)
        for value, result in zip(values, results, strict=True):
            if value.type != TOKEN:
                tile = from_registers(remaining, value.tile, self._carried_as(result))
                self.values[value] = tile._replace(layout=self.values.layout(value))

    def _carried_as(self, value: Value) -> ThreadLayout:
        """Whole words stay in vectors only where instructions need neighbouring registers."""
        layout = self.values.layout(value)
        if self.state.backend.has_register_tuples or value.tile.dtype.bits < WORD_BITS:
            return layout
        return ThreadLayout(layout.threads)

    def _path(self, op: Control, block: Block) -> list[Node]:
        self.lower_block(block)
        return self._registers(block.yields, op.results)

    def _if(self, op: If) -> list[Node]:
        condition, (first, second) = self.values.scalar(op.condition), op.blocks
        return self.b.branch(
            condition, lambda: self._path(op, first), lambda: self._path(op, second)
        )

    def _only_waves(self, op: OnlyWaves) -> list[Node]:
        b, state, wave_size = self.b, self.state, self.state.target.wave_size
        yielded: list[Node] = []

        def run() -> list[Node]:
            with state.led_by(op.first * wave_size):
                yielded.extend(self._path(op, op.blocks[0]))
            return yielded

        place = b.integer("sub", state.first_thread, op.first * wave_size)
        takes_part = b.compare("ult", place, op.count * wave_size)
        return b.branch(takes_part, run, lambda: [b.bits(0, node.type) for node in yielded])

    def _iteration(self, op: AnyLoop, registers: Sequence[Node]) -> list[Node]:
        self._bind_registers([each.argument for each in op.carried()], registers, op.results)
        self.state.loop_depth += 1
        has_mmas = any(isinstance(each, TiledMma) for each in op.body.ops)
        with self.state.backend.iteration(), self.state.beside_mmas(has_mmas):
            self.lower_block(op.body)
        self.state.loop_depth -= 1
        self.b.at = op.at
        return self._registers(op.yielded(), op.results)

    def _loop(self, op: Loop) -> list[Node]:
        def iteration(registers: list[Node]) -> list[Node]:
            following = self._iteration(op, registers)
            return [self.values.scalar(op.goes_on), *following]

        return self.b.loop(self._registers(op.initial, op.results), iteration, _is_innermost(op))

    def _for(self, op: For) -> list[Node]:
        b, (start, stop, step) = self.b, self.values.scalars([op.start, op.stop, op.step])
        initial = self._registers(op.initial, op.results)

        def is_before(counter: Node, end: Node) -> Node:
            ahead = b.select(
                b.compare("sgt", step, 0),
                b.compare("slt", counter, end),
                b.compare("sgt", counter, end),
            )
            return b.all([ahead, b.compare("ne", step, 0)])

        def iteration(registers: list[Node]) -> list[Node]:
            counter, *carried = registers
            counter.zeros = min(start.zeros, step.zeros)
            self.values.bind(op.counter, [counter])
            following, after = self._iteration(op, carried), b.add(counter, step)
            if step.constant is not None and abs(signed(step.constant, I32)) == 1:
                return [is_before(after, stop), after, *following]
            # A longer step could carry the counter past the largest integer.
            return [is_before(counter, _step_back(b, stop, step)), after, *following]

        def run() -> list[Node]:
            _, *results = b.loop([start, *initial], iteration, _is_innermost(op))
            return results

        if isinstance(op, DoFor):
            return run()
        return b.branch(is_before(start, stop), run, lambda: initial)


def _step_back(b: LaneBuilder, stop: Node, step: Node) -> Node:
    """`stop - step`, saturated."""
    forwards = b.integer("smax", stop, b.add(step, -(2**31)))
    backwards = b.integer("smin", stop, b.add(step, 2**31 - 1))
    return b.integer("sub", b.select(b.compare("sgt", step, 0), forwards, backwards), step)


def _is_innermost(loop: AnyLoop) -> bool:
    """Invariants leave only innermost loops; elsewhere they would hold registers for little."""
    return not any(isinstance(op, AnyLoop) for op in loop.body.walk())
