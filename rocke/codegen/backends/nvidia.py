"""The instructions that lowering needs, on NVIDIA's GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from rocke.catalog.memory import MemoryOp
from rocke.ir.lane import F32, I32, VOID, Assembly, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder, Term
from rocke.passes.context import Context

_ALL_LANES = 0xFFFFFFFF
_LAST_LANE = 31
_CONSTRAINTS = {"i32": "r", "f32": "f", "i64": "l", "tensor_map": "l"}


def _nvvm(name: str) -> Intrinsic:
    return Intrinsic(f"llvm.nvvm.{name}", "")


class NvidiaMachine:
    has_register_tuples = False

    def __init__(self, b: LaneBuilder, context: Context) -> None:
        self.b = b
        self.thread = b.call(_nvvm("read.ptx.sreg.tid.x"), I32, [])

    def workgroup(self, axis: int) -> Node:
        return self.b.call(_nvvm(f"read.ptx.sreg.ctaid.{'xyz'[axis]}"), I32, [])

    def _shuffle(self, mode: str, word: Node, lane: int) -> Node:
        return self.b.call(
            _nvvm(f"shfl.sync.{mode}.i32"), I32, [_ALL_LANES, word, lane, _LAST_LANE], "wave"
        )

    def uniform(self, word: Node) -> Node:
        return word if word.op == "const" else self._shuffle("idx", word, 0)

    def exchange(self, word: Node, mask: int) -> Node:
        return self._shuffle("bfly", word, mask)

    def approximate(self, name: str, x: Node) -> Node:
        opcode = {"exp2": "ex2", "log2": "lg2"}.get(name, name)
        return self.b.pure(
            "assembly", F32, [x], Assembly(f"{opcode}.approx.ftz.f32 $0, $1;", "=f,f")
        )

    def _prmt(self, high: Term, low: Term, nibbles: Term) -> Node:
        return self.b.call(_nvvm("prmt"), I32, [low, high, nibbles])

    def permute_bytes(self, high: Term, low: Term, selectors: Term) -> Node:
        b, each = self.b, self.b.term(selectors, I32)
        if each.constant is not None:
            return self._prmt(
                high, low, sum((each.constant >> 8 * at & 7) << 4 * at for at in range(4))
            )
        pairs = b.integer("or", each, b.integer("lshr", each, 4))
        return self._prmt(high, low, self._prmt(0, pairs, 0x20))

    def lookup_nibbles(self, table_high: Term, table_low: Term, word: Node) -> tuple[Node, Node]:
        later = self.b.integer("lshr", word, 16)
        return self._prmt(table_high, table_low, word), self._prmt(table_high, table_low, later)

    def _run(self, text: str, *args: Term) -> None:
        nodes = [self.b.term(arg, I32) for arg in args]
        constraints = ",".join([*(_CONSTRAINTS[node.type.element] for node in nodes), "~{memory}"])
        self.b.effect("assembly", VOID, nodes, Assembly(text, constraints))

    def barrier(self, space: str, copies: int | None = None) -> None:
        """It orders every ordinary access. Copies signal their own arrival."""
        self.b.call(_nvvm("barrier.cta.sync.aligned.all"), VOID, [0], "ordered")

    def iteration(self) -> AbstractContextManager[None]:
        return nullcontext()

    def transposed_read(self, op: MemoryOp, pointer: Node) -> Node:
        raise NotImplementedError("the catalog has no such read for NVIDIA's GPUs")

    def scheduling_fence(self) -> list[Node]:
        """There is none, since ptxas does the scheduling."""
        return []

    def publish_stores(self, global_too: bool = False) -> None:
        """Matrix instructions and copies reach memory by another path than this thread's stores."""
        self._run("fence.proxy.async;" if global_too else "fence.proxy.async.shared::cta;")

    def open_signals(self, addresses: Sequence[Node], arrivals: int) -> None:
        for address in addresses:
            self._run("mbarrier.init.shared::cta.b64 [$0], $1;", address, arrivals)

    def close_signals(self, addresses: Sequence[Node]) -> None:
        for address in addresses:
            self._run("mbarrier.inval.shared::cta.b64 [$0];", address)

    def expect_bytes(self, signal: Node, count: int) -> None:
        self._run("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", signal, count)

    def await_signal(self, signal: Node, phase: Node) -> None:
        wait = "mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1;"
        self._run(f"{{ .reg .pred p; again: {wait} @!p bra again; }}", signal, phase)

    def mapped_copy(
        self, mnemonic: str, address: Node, map: Node, corner: Sequence[Node], signal: Node
    ) -> None:
        places = ", ".join(f"${2 + axis}" for axis in range(len(corner)))
        opcode = (
            f"{mnemonic}.{len(corner)}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
        )
        self._run(
            f"{opcode} [$0], [$1, {{{places}}}], [${2 + len(corner)}];",
            address,
            map,
            *corner,
            signal,
        )

    def _pinned(self, registers: Sequence[Node]) -> list[Node]:
        """The same values, which LLVM may now neither compute later nor use earlier."""
        return [
            self.b.effect(
                "assembly",
                LaneType(node.type.element),
                [node],
                Assembly("", f"={_CONSTRAINTS[node.type.element]},0"),
            )
            for node in registers
        ]

    def start_products(self, registers: Sequence[Node]) -> list[Node]:
        pinned = self._pinned(registers)
        self._run("wgmma.fence.sync.aligned;")
        return pinned

    def commit_products(self) -> None:
        self._run("wgmma.commit_group.sync.aligned;")

    def await_products(self, pending: int, registers: Sequence[Node]) -> list[Node]:
        self._run(f"wgmma.wait_group.sync.aligned {pending};")
        return self._pinned(registers)
