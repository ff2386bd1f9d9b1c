"""Walks a function's operations and lowers each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rocke.codegen import arithmetic, lds, reductions, views
from rocke.codegen.addressing import LaneMemRef
from rocke.codegen.backends.wgmma import AsyncProduct, InLds, await_tile
from rocke.codegen.mma import Product
from rocke.codegen.staged_copies import StagedCopy, write_fetched
from rocke.codegen.state import State
from rocke.codegen.tile_access import IndexedAccess, TileAccess
from rocke.codegen.tiles import (
    WORD_BITS,
    Element,
    LaneTile,
    from_registers,
    node_of,
    register_type,
    to_registers,
)
from rocke.dtypes import DType
from rocke.integers import trailing_zeros
from rocke.ir.builder import located
from rocke.ir.lane import GLOBAL, I32, VOID, Node, signed
from rocke.ir.mma_plan import MmaPlan
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import ELEMENTWISE, WRITES
from rocke.ir.types import TileType
from rocke.layout.thread import ThreadLayout
from rocke.passes.context import Context
from rocke.passes.mma.tiling import depth
from rocke.passes.staging.copy_plan import Staging


def lower(function: Function, context: Context) -> State:
    """The state's builder then holds the kernel's body."""
    lowering = _Lowering(context)
    lowering.run(function)
    return lowering.state


class _Lowering:
    def __init__(self, context: Context) -> None:
        self.state = State(context)
        self.b, self.layouts = self.state.b, context.layouts
        self.everywhere = ThreadLayout((None,) * trailing_zeros(context.threads))
        self.values: dict[Value, Any] = {}
        self.has_written = False

    def run(self, function: Function) -> None:
        b = self.b
        for parameter in function.parameters:
            type = parameter.type
            # A scalar narrower than a word is passed in one.
            passed = GLOBAL if not isinstance(type, TileType) else register_type(type.dtype)
            node = Node(
                "parameter", I32 if passed.bits < WORD_BITS else passed, attr=parameter.name
            )
            node.region = b.region
            b.region.parameters.append(node)
            if isinstance(type, TileType):
                self._bind(
                    parameter, [b.compare("ne", node, 0) if type.dtype is DType.BOOL else node]
                )
            else:
                self.values[parameter] = node
        # Arrays that the author allocated live as long as the kernel, below everything else.
        for op in function.body.walk():
            if op.name == "shared":
                with located(op.at):
                    self._bind(op.result, [b.bits(self.state.allocate(op.attrs["bytes"]))])
        self._block(function.body)

    def _layout(self, value: Value) -> ThreadLayout:
        return self.layouts[value] if value.is_tile else self.everywhere

    def _bind(self, value: Value, elements: Sequence[Element]) -> None:
        self.values[value] = LaneTile(value.tile, self._layout(value), list(elements))

    def _tile(self, value: Value) -> LaneTile:
        if value.constant is None:
            tile: LaneTile = self.values[value]
            return tile
        node = arithmetic.constant(self.b, value.constant, value.tile.dtype)
        return LaneTile(value.tile, self.everywhere, [node])

    def _scalar(self, value: Value) -> Node:
        return node_of(self.b, self._tile(value).elements[0], value.tile.dtype)

    def _scalars(self, values: Sequence[Value]) -> list[Node]:
        return [self._scalar(value) for value in values]

    def _block(self, block: Block) -> None:
        for op in block.ops:
            self.b.at = op.at
            self.has_written |= op.name in WRITES
            with located(op.at):
                name = "elementwise" if op.name in ELEMENTWISE else op.name.replace(".", "_")
                first = len(self.b.region.nodes)
                tile = getattr(self, f"_{name}")(op)
            if op.attrs.get("in_trip"):
                for node in self.b.region.nodes[first:]:
                    node.staged = node.effect in ("read", "copy")
            if tile is not None:
                self.values[op.result] = tile
                if op.name in ("load", "gather", "reduce", "reshape") and not op.result.is_tile:
                    self._make_uniform(op.result)

    def _make_uniform(self, scalar: Value) -> None:
        """LLVM cannot see that all lanes agree, and would branch and address lane by lane."""
        b, node = self.b, self._scalar(scalar)
        words = b.bitcast(
            b.convert("zext", node, I32) if node.type.bits < WORD_BITS else node, "i32"
        )
        same = b.concat(
            [self.state.backend.uniform(b.slice(words, at)) for at in range(words.type.length)]
        )
        is_bool = node.type.bits < WORD_BITS
        self._bind(
            scalar, [b.compare("ne", same, 0) if is_bool else b.bitcast(same, node.type.element)]
        )

    def _program_id(self, op: Op) -> None:
        self._bind(op.result, [self.state.backend.workgroup(op.attrs["axis"])])

    def _arange(self, op: Op) -> None:
        layout = self._layout(op.result)
        first = self.state.coordinate(layout, 0)
        self._bind(
            op.result, [self.b.add(first, g.start[0]) for g in layout.groups(op.result.tile.shape)]
        )

    def _elementwise(self, op: Op) -> LaneTile:
        operands = [self._tile(value) for value in op.operands]
        return arithmetic.elementwise(
            self.state, op.name, op.attrs, operands, op.result.tile, self._layout(op.result)
        )

    def _broadcast(self, op: Op) -> LaneTile:
        return views.broadcast(self._tile(op.operands[0]), op.result.tile, self._layout(op.result))

    def _reshape(self, op: Op) -> LaneTile:
        return LaneTile(
            op.result.tile, self._layout(op.result), self._tile(op.operands[0]).elements
        )

    def _transpose(self, op: Op) -> LaneTile:
        return views.transpose(
            self._tile(op.operands[0]), op.attrs["order"], op.result.tile, self._layout(op.result)
        )

    def _slice(self, op: Op) -> LaneTile:
        return views.take(self._tile(op.operands[0]), **op.attrs)

    def _reshape_by_lds(self, op: Op) -> LaneTile:
        tile, type = self._tile(op.operands[0]), op.result.tile
        corner = (0,) * len(type.shape)
        return lds.view(self.state, tile, type.shape, corner, type, self._layout(op.result))

    def _slice_by_lds(self, op: Op) -> LaneTile:
        tile, type = self._tile(op.operands[0]), op.result.tile
        corner = tuple(
            op.attrs["start"] * (axis == op.attrs["axis"]) for axis in range(len(type.shape))
        )
        return lds.view(self.state, tile, tile.type.shape, corner, type, self._layout(op.result))

    def _convert(self, op: Op) -> LaneTile:
        return lds.convert(self.state, self._tile(op.operands[0]), self._layout(op.result))

    def _reduce(self, op: Op) -> LaneTile:
        elements = reductions.reduce(self.state, self._tile(op.operands[0]), **op.attrs)
        return LaneTile(op.result.tile, self._layout(op.result), elements)

    def _mma(self, op: Op) -> LaneTile:
        plan: MmaPlan = op.attrs["plan"]
        operands = [self.values[value] for value in op.operands]
        if not plan.oriented.atom.signature.lds_operands:
            return Product(self.state, plan, operands, op.result.tile).lower()
        a, b, acc = operands
        return AsyncProduct(self.state, plan, op.result.tile, depth(op)).lower(
            a, b, acc, op.attrs.get("waits", True)
        )

    def _shared(self, op: Op) -> None:
        return None

    def _barrier(self, op: Op) -> None:
        self.state.backend.barrier("all")

    def _memref(self, op: Op) -> LaneMemRef:
        type, (start, *numbers) = op.result.memref, op.operands
        pointer = self._scalar(start) if isinstance(start.type, TileType) else self.values[start]
        return LaneMemRef(
            type, pointer, self._scalars(numbers[: type.rank]), self._scalars(numbers[type.rank :])
        )

    def _access(self, op: Op, tile: Value, origin: Sequence[Value]) -> TileAccess:
        memref, known = self.values[op.operands[0]], op.attrs["known"]
        return TileAccess(
            self.state, memref, self._scalars(origin), known, tile.tile, self._layout(tile)
        )

    def _load(self, op: Op) -> LaneTile:
        return self._access(op, op.result, op.operands[1:]).load()

    def _store(self, op: Op) -> None:
        self._access(op, op.operands[1], op.operands[2:]).store(self._tile(op.operands[1]))

    def _atomic_add(self, op: Op) -> None:
        self._access(op, op.operands[1], op.operands[2:]).add(self._tile(op.operands[1]))

    def _indexed(self, op: Op, indices: Sequence[Value]) -> IndexedAccess:
        return IndexedAccess(self.state, self.values[op.operands[0]], [*map(self._tile, indices)])

    def _gather(self, op: Op) -> LaneTile:
        return self._indexed(op, op.operands[1:]).load(op.result.tile)

    def _scatter(self, op: Op) -> None:
        self._indexed(op, op.operands[2:]).store(self._tile(op.operands[1]))

    def _scatter_add(self, op: Op) -> None:
        self._indexed(op, op.operands[2:]).add(self._tile(op.operands[1]))

    def _signals(self, op: Op, start: int) -> list[Node]:
        return [
            self.state.lds_address(self.b.bits(start + offset)) for offset in op.attrs["signals"]
        ]

    def _stage_allocate(self, op: Op) -> int:
        state, start = self.state, self.state.allocate(op.attrs["bytes"], op.attrs["alignment"])
        if signals := self._signals(op, start):
            state.by_one_thread(lambda: state.nvidia.open_signals(signals, op.attrs["arrivals"]))
            state.backend.publish_stores(global_too=self.has_written or state.loop_depth > 0)
            state.backend.barrier("lds")
        return start

    def _stage_release(self, op: Op) -> None:
        state, start = self.state, self.values[op.operands[0]]
        if op.attrs["drain"]:
            state.amd.wait_for_copies(0)
        if signals := self._signals(op, start):
            state.backend.barrier("lds")
            state.by_one_thread(lambda: state.nvidia.close_signals(signals))
        state.release(start)

    def _stage_barrier(self, op: Op) -> None:
        if op.attrs["fences_stores"]:
            self.state.backend.publish_stores()
        self.state.backend.barrier("lds", op.attrs["copies"])

    def _stage_await(self, op: Op) -> None:
        signal = self.state.lds_address(self._buffer(op))
        self.state.nvidia.await_signal(signal, self._scalar(op.operands[2]))

    def _stage_signalling_copy(self, op: Op) -> None:
        copy, start = self._staged(op, op.operands[2], op.operands[4:]), self._buffer(op)
        signal = self.state.lds_address(self.b.add(start, op.attrs["signal"] - op.attrs["offset"]))
        self.state.by_one_thread(
            lambda: copy.mapped_copy(start, signal), self._scalar(op.operands[3])
        )

    def _stage_await_earlier_product(self, op: Op) -> None:
        self.state.nvidia.await_products(1, [])

    def _stage_finish(self, op: Op) -> LaneTile:
        return await_tile(self.state, self._tile(op.operands[0]))

    def _stage_trip(self, op: Op) -> None:
        self.b.effect("alias_scope", VOID, [])

    def _buffer(self, op: Op) -> Node:
        return self.b.add(
            self._scalar(op.operands[1]), self.values[op.operands[0]] + op.attrs["offset"]
        )

    def _staged(self, op: Op, memref: Value, origin: Sequence[Value]) -> StagedCopy:
        return StagedCopy(
            self.state, op.attrs["staging"], self.values[memref], self._scalars(origin)
        )

    def _advanced(
        self, op: Op, memref: Value, trips: Value, zero: Value, *origin: Value
    ) -> StagedCopy:
        copy = self._staged(op, memref, origin)
        copy.window.advance_by(self._scalar(trips), op.attrs["step"], self._scalar(zero))
        return copy

    def _stage_fetch(self, op: Op) -> LaneTile:
        return self._advanced(op, *op.operands).fetch()

    def _stage_copy(self, op: Op) -> None:
        self._advanced(op, *op.operands[2:]).copy(self._buffer(op))

    def _stage_patch(self, op: Op) -> None:
        self._staged(op, op.operands[2], op.operands[3:]).patch(self._buffer(op))

    def _stage_write(self, op: Op) -> None:
        nodes, first = self.b.region.nodes, len(self.b.region.nodes)
        write_fetched(self.state, op.attrs["staging"], self._buffer(op), self._tile(op.operands[2]))
        for node in nodes[first:]:
            if op.attrs["movable"] and node.op == "store":
                node.effect = "copy"

    def _stage_read(self, op: Op) -> LaneTile | InLds:
        staging: Staging = op.attrs["staging"]
        if staging.read is None:
            return InLds(staging.shared, self._buffer(op), op.attrs["operand"].k_axis)
        type, layout = op.result.tile, self._layout(op.result)
        return lds.read_tile(
            self.state, staging.shared, staging.read, self._buffer(op), type, layout
        )

    def _registers(self, values: Sequence[Value], models: Sequence[Value]) -> list[Node]:
        pairs = zip(values, models, strict=True)
        return [
            n
            for v, model in pairs
            for n in to_registers(self.b, self._tile(v), self._carried_as(model))
        ]

    def _bind_registers(self, values: Sequence[Value], nodes: Sequence[Node]) -> None:
        remaining = list(nodes)
        for value in values:
            tile = from_registers(remaining, value.tile, self._carried_as(value))
            self.values[value] = tile._replace(layout=self._layout(value))

    def _carried_as(self, value: Value) -> ThreadLayout:
        """Whole words stay in vectors only where instructions need neighbouring registers."""
        layout, has_tuples = self._layout(value), self.state.backend.has_register_tuples
        return (
            layout
            if has_tuples or value.tile.dtype.bits < WORD_BITS
            else ThreadLayout(layout.threads)
        )

    def _if(self, op: Op) -> None:
        def path(block: Block) -> list[Node]:
            self._block(block)
            return self._registers(block.yields, op.results)

        condition, (first, second) = self._scalar(op.operands[0]), op.blocks
        self._bind_registers(
            op.results, self.b.branch(condition, lambda: path(first), lambda: path(second))
        )

    def _trip(self, op: Op, carried: Sequence[Node]) -> list[Node]:
        body, skipped = op.blocks[0], op.name == "for"
        self._bind_registers(body.arguments[skipped:], carried)
        self.state.loop_depth += 1
        with self.state.backend.iteration():
            self._block(body)
        self.state.loop_depth -= 1
        self.b.at = op.at
        return self._registers(body.yields[op.name == "loop" :], op.results)

    def _loop(self, op: Op) -> None:
        def trip(carried: list[Node]) -> list[Node]:
            following = self._trip(op, carried)
            return [self._scalar(op.blocks[0].yields[0]), *following]

        starts = self._registers(op.operands, op.results)
        self._bind_registers(op.results, self.b.loop(starts, trip, _is_innermost(op)))

    def _for(self, op: Op) -> None:
        b, (start, stop, step) = self.b, self._scalars(op.operands[:3])
        starts = self._registers(op.operands[3:], op.results)

        def is_before(counter: Node, end: Node) -> Node:
            ahead = b.select(
                b.compare("sgt", step, 0),
                b.compare("slt", counter, end),
                b.compare("sgt", counter, end),
            )
            return b.all([ahead, b.compare("ne", step, 0)])

        def trip(carried: list[Node]) -> list[Node]:
            counter = carried[0]
            counter.zeros = min(start.zeros, step.zeros)
            self._bind(op.blocks[0].arguments[0], [counter])
            following, after = self._trip(op, carried[1:]), b.add(counter, step)
            # A longer step could carry the counter past the largest integer.
            by_one = step.constant is not None and abs(signed(step.constant, I32)) == 1
            goes_on = (
                is_before(after, stop)
                if by_one
                else is_before(counter, b.integer("sub", stop, step))
            )
            return [goes_on, after, *following]

        def run() -> list[Node]:
            return b.loop([start, *starts], trip, _is_innermost(op))[1:]

        results = (
            run() if op.attrs.get("runs") else b.branch(is_before(start, stop), run, lambda: starts)
        )
        self._bind_registers(op.results, results)


def _is_innermost(loop: Op) -> bool:
    """Invariants leave only innermost loops; elsewhere they would hold registers for little."""
    return not any(op.name in ("for", "loop") for op in loop.blocks[0].walk())
