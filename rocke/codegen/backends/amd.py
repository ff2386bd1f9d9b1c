"""The backend for AMD's GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rocke.catalog.waits import waits_of
from rocke.codegen.backends.amdgcn import amdgcn, wait_for, without_builtin
from rocke.codegen.backends.base import Space
from rocke.ir.lane import CONSTANT, F32, I16, I32, VOID, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder, Term
from rocke.passes.context import Context

_SWIZZLE_LANES = 32
_SWIZZLE_XOR_SHIFT = 10
_GRID_SIZE_WORD = 3  # Where an HSA kernel dispatch packet counts the threads along x, y and z.


class AmdBackend:
    has_register_tuples = True

    def __init__(self, b: LaneBuilder, context: Context) -> None:
        self.b = b
        self.target = context.target
        self.thread = b.call(amdgcn("workitem.id.x"), I32, [])
        self.thread.varies = True
        self._threads = context.threads
        self._waits = waits_of(self.target.isa)
        copies = context.instructions("direct_copy") + context.instructions("tensor_copy")
        self._fence_drains_copies = any(op.counter in self._waits.drained_by_fence for op in copies)
        self._global_barriers = 0

    def workgroup(self, axis: int) -> Node:
        return self.b.call(amdgcn(f"workgroup.id.{'xyz'[axis]}"), I32, [])

    def workgroups(self, axis: int) -> Node:
        """From the dispatch packet, which every host fills in, unlike hidden arguments."""
        b = self.b
        packet = b.call(amdgcn("dispatch.ptr"), CONSTANT, [])
        words = b.effect("load", LaneType("i32", 8), [packet], effect="load")
        threads = b.slice(words, _GRID_SIZE_WORD + axis)
        return b.integer("udiv", threads, self._threads) if axis == 0 else threads

    def uniform(self, word: Node) -> Node:
        if word.op == "const":
            return word
        same = self.b.call(amdgcn("readfirstlane", ".i32"), I32, [word], "wave")
        same.varies = False
        return same

    def exchange(self, word: Node, mask: int) -> Node:
        b = self.b
        if mask < _SWIZZLE_LANES:
            pattern = (mask << _SWIZZLE_XOR_SHIFT) | (_SWIZZLE_LANES - 1)
            return b.call(amdgcn("ds.swizzle"), I32, [word, pattern], "wave")
        lane = b.integer("and", self.thread, self.target.wave_size - 1)
        address = b.mul(b.integer("xor", lane, mask), 4)
        return b.call(amdgcn("ds.bpermute"), I32, [address, word], "wave")

    def read_lane(self, word: Node, lane: int) -> Node:
        same = self.b.call(amdgcn("readlane", ".i32"), I32, [word, lane], "wave")
        same.varies = False
        return same

    def for_wave(self, condition: Node) -> Node:
        lanes = self.target.wave_size
        ballot = Intrinsic(f"llvm.amdgcn.ballot.i{lanes}", f"__builtin_amdgcn_ballot_w{lanes}")
        votes = self.b.call(ballot, LaneType(f"i{lanes}"), [condition], "wave")
        votes.varies = False
        return self.b.compare("ne", votes, 0)

    def approximate(self, name: str, x: Node) -> Node:
        name = name.replace("log2", "log")
        intrinsic = Intrinsic(f"llvm.amdgcn.{name}.f32", f"__builtin_amdgcn_{name}f")
        return self.b.call(intrinsic, F32, [x])

    def permute_bytes(self, high: Term, low: Term, selectors: Term) -> Node:
        return self.b.call(amdgcn("perm"), I32, [high, low, selectors])

    def lookup_nibbles(self, table_high: Term, table_low: Term, word: Node) -> tuple[Node, Node]:
        b = self.b
        even, odd = (
            b.integer("and", half, 0x07070707) for half in (word, b.integer("lshr", word, 4))
        )
        halves = [self.permute_bytes(odd, even, order) for order in (0x05010400, 0x07030602)]
        first, second = (self.permute_bytes(table_high, table_low, codes) for codes in halves)
        return first, second

    def exact_fp16_pair(self, low: Node, high: Node) -> Node:
        """Only the instruction that truncates converts two at once on every target."""
        intrinsic = Intrinsic("llvm.amdgcn.cvt.pkrtz", "rk_truncate_pair")
        return self.b.call(intrinsic, LaneType("f16", 2), [low, high])

    def barrier(self, space: Space, keeps_copies: bool = False) -> None:
        b, waits = self.b, self._waits
        # LLVM may drop the waits of a fence (erratum barrier-wait), but never explicit ones.
        counters = waits.before_lds_barrier
        if space == "all":
            counters += waits.before_global_barrier
        wait_for(b, self.target.isa, dict.fromkeys(counters, 0))
        # A narrower fence drains nothing, but still keeps the compiler from moving accesses.
        scope = "wavefront" if keeps_copies and self._fence_drains_copies else "workgroup"
        b.effect("fence", VOID, [], ("release", scope, space))
        b.call(amdgcn("s.barrier"), VOID, [], "ordered")
        b.effect("fence", VOID, [], ("acquire", scope, space))
        if space == "all":
            self._global_barriers += 1
            if waits.marks_global_barrier:
                b.call(without_builtin("s.nop"), VOID, [b.bits(2, I16)], "ordered")

    def finish_global_accesses(self) -> None:
        wait_for(self.b, self.target.isa, dict.fromkeys(self._waits.before_device_barrier, 0))

    def publish_stores(self, global_too: bool = False) -> None:
        """Every unit reaches memory by the same path, so a barrier is enough."""

    def set_priority(self, level: int) -> None:
        self.b.call(amdgcn("s.setprio"), VOID, [self.b.bits(level, I16)], "ordered")

    @contextmanager
    def iteration(self) -> Iterator[None]:
        before = self._global_barriers
        yield
        if self._global_barriers > before and self._waits.fence_ends_iteration:
            self.b.effect("fence", VOID, [], ("release", "workgroup", "all"))

    def scheduling_fence(self) -> list[Node]:
        return [Node("call", VOID, [self.b.bits(0)], amdgcn("sched.barrier"), "ordered")]
