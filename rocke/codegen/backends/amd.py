"""The instructions that lowering needs, on AMD's GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rocke.catalog.errata import has_erratum
from rocke.catalog.memory import MemoryOp
from rocke.ir.lane import BUFFER, F32, GLOBAL, I16, I32, I64, LDS, VOID, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder, Term
from rocke.passes.context import Context

_COUNTER_LIMIT = 63
_SWIZZLE_LANES = 32


def _amdgcn(name: str, overload: str = "") -> Intrinsic:
    return Intrinsic(f"llvm.amdgcn.{name}{overload}", f"__builtin_amdgcn_{name.replace('.', '_')}")


def _mangled(type: LaneType) -> str:
    return type.element if type.length == 1 else f"v{type.length}{type.element}"


class AmdMachine:
    has_register_tuples = True

    def __init__(self, b: LaneBuilder, context: Context) -> None:
        self.b, self.context = b, context
        self.thread = b.call(_amdgcn("workitem.id.x"), I32, [])
        self._global_barriers = 0

    def workgroup(self, axis: int) -> Node:
        return self.b.call(_amdgcn(f"workgroup.id.{'xyz'[axis]}"), I32, [])

    def uniform(self, word: Node) -> Node:
        """A word that every lane agrees on, in a scalar register."""
        if word.op == "const":
            return word
        return self.b.call(_amdgcn("readfirstlane", ".i32"), I32, [word], "wave")

    def sealed(self, word: Node) -> Node:
        """A uniform word that LLVM cannot take apart."""
        return self.b.call(_amdgcn("readfirstlane", ".i32"), I32, [word])

    def exchange(self, word: Node, mask: int) -> Node:
        """The word of the lane whose number differs from this one's by `mask`."""
        b = self.b
        if mask < _SWIZZLE_LANES:
            pattern = mask << 10 | _SWIZZLE_LANES - 1
            return b.call(_amdgcn("ds.swizzle"), I32, [word, pattern], "wave")
        lane = b.integer("and", self.thread, self.context.target.wave_size - 1)
        address = b.mul(b.integer("xor", lane, mask), 4)
        return b.call(_amdgcn("ds.bpermute"), I32, [address, word], "wave")

    def approximate(self, name: str, x: Node) -> Node:
        """The hardware's "exp2", "log2" or "rcp": good to an ulp, and blind to subnormals."""
        name = name.replace("log2", "log")
        return self.b.call(
            Intrinsic(f"llvm.amdgcn.{name}.f32", f"__builtin_amdgcn_{name}f"), F32, [x]
        )

    def permute_bytes(self, high: Term, low: Term, selectors: Term) -> Node:
        """Each byte of `selectors`, 0 to 7, picks a byte of `high`:`low`."""
        return self.b.call(_amdgcn("perm"), I32, [high, low, selectors])

    def lookup_nibbles(self, table_high: Term, table_low: Term, word: Node) -> tuple[Node, Node]:
        """The table's bytes for the eight codes, 0 to 7, in the nibbles of `word`."""
        b = self.b
        even, odd = (
            b.integer("and", half, 0x07070707) for half in (word, b.integer("lshr", word, 4))
        )
        first, second = (self.permute_bytes(odd, even, order) for order in (0x05010400, 0x07030602))
        return self.permute_bytes(table_high, table_low, first), self.permute_bytes(
            table_high, table_low, second
        )

    def descriptor(self, pointer: Node, size_bytes: Node) -> Node:
        assert pointer.type == GLOBAL
        b, wide = self.b, self.context.llvm_version > 20
        name = f"llvm.amdgcn.make.buffer.rsrc{'.p8' * wide}.p1"
        size = b.convert("zext", size_bytes, I64) if wide else size_bytes
        arguments: list[Term] = [pointer, b.bits(0, I16), size, self.context.target.buffer_flags]
        return b.call(Intrinsic(name, "rk_buffer"), BUFFER, arguments)

    def buffer_load(self, type: LaneType, address: Sequence[Term]) -> Node:
        name = f"llvm.amdgcn.raw.ptr.buffer.load.{_mangled(type)}"
        return self.b.call(Intrinsic(name, f"rk_load_b{type.bits}", 3), type, [*address, 0], "load")

    def buffer_store(self, value: Node, address: Sequence[Term]) -> None:
        # LLVM may merge stores of whole words into one that is wide enough for the erratum.
        if value.type.bits >= I32.bits and has_erratum(self.context.target.gfx, "wide-store"):
            descriptor, lane_offset, scalar_offset = address
            address = [descriptor, self.b.add(lane_offset, scalar_offset), 0]
        name = f"llvm.amdgcn.raw.ptr.buffer.store.{_mangled(value.type)}"
        intrinsic = Intrinsic(name, f"rk_store_b{value.type.bits}", 4)
        self.b.call(intrinsic, VOID, [value, *address, 0], "ordered")

    def direct_copy(self, op: MemoryOp, address: Sequence[Node], lds: Node, offset: int) -> Node:
        descriptor, lane_offset, scalar_offset = address
        arguments: list[Term] = [descriptor, lds, op.bytes, lane_offset, scalar_offset, offset, 0]
        return self.b.call(Intrinsic(op.intrinsic, op.builtin), VOID, arguments, "copy")

    def tensor_copy(self, op: MemoryOp, first: Sequence[Node], second: Sequence[Node]) -> Node:
        """The descriptor's two groups of words for a 2-D tile. The further groups are zero."""
        b = self.b
        name, unused = (
            (op.intrinsic, [4, 4, 8])
            if self.context.llvm_version > 22
            else (f"{op.intrinsic}.d2", [])
        )
        groups = [
            b.concat(first),
            b.concat(second),
            *(b.bits(0, LaneType("i32", n)) for n in unused),
        ]
        return b.call(Intrinsic(name, "rk_tensor_load", 2), VOID, [*groups, 0], "copy")

    def transposed_read(self, op: MemoryOp, pointer: Node) -> Node:
        assert pointer.type == LDS
        type = LaneType("i16", op.bytes // 2)
        intrinsic = Intrinsic(op.intrinsic, f"RK_READ({op.builtin}, i16x{type.length})")
        return self.b.call(intrinsic, type, [pointer], "read")

    @property
    def _copies_count_as_loads(self) -> bool:
        """Direct copies share vmcnt with loads; tensor copies have a counter of their own."""
        return not self.context.instructions("tensor_copy")

    def wait_for_copies(self, pending: int) -> None:
        """Until at most `pending` of this wave's asynchronous copies are in flight."""
        pending = min(pending, _COUNTER_LIMIT)
        if self._copies_count_as_loads:
            self._waitcnt(vmcnt=pending)
        else:
            self.b.call(_amdgcn("s.wait.tensorcnt"), VOID, [self.b.bits(pending, I16)], "ordered")

    def _waitcnt(self, vmcnt: int = _COUNTER_LIMIT, lgkmcnt: int = _COUNTER_LIMIT) -> None:
        """The wait of gfx9 and gfx11. A count at its limit waits for nothing."""
        if self.context.target.isa == "gfx9":
            encoded = ((vmcnt >> 4) << 14) | (min(lgkmcnt, 15) << 8) | 0x70 | (vmcnt & 15)
        else:
            encoded = (vmcnt << 10) | (lgkmcnt << 4) | 0x7
        self.b.call(_amdgcn("s.waitcnt"), VOID, [encoded], "ordered")

    def _with_immediate(self, name: str, immediate: int) -> None:
        """An instruction that clang has no builtin for, so that HIP calls the intrinsic too."""
        hip_name = f"rk_{name.replace('.', '_')}"
        intrinsic = Intrinsic(f"llvm.amdgcn.{name}", hip_name, is_declared=True)
        self.b.call(intrinsic, VOID, [self.b.bits(immediate, I16)], "ordered")

    def barrier(self, space: str, copies: int | None = None) -> None:
        """Orders the "lds" or "all" memory, and all but `copies` asynchronous copies."""
        b = self.b
        # A workgroup fence drains every load, and such copies with them. A narrower one still pins
        # the order for the compiler, and the explicit wait does the rest.
        scope = "wavefront" if copies and self._copies_count_as_loads else "workgroup"
        self._wait_before_barrier(space, copies)
        b.effect("fence", VOID, [], ("release", scope, space))
        b.call(_amdgcn("s.barrier"), VOID, [], "ordered")
        b.effect("fence", VOID, [], ("acquire", scope, space))
        if space == "all":
            self._global_barriers += 1
            if self.context.target.isa == "gfx1250":
                # Tells the verifier what kind of barrier it is, as invalidation does elsewhere.
                self._with_immediate("s.nop", 2)

    def _wait_before_barrier(self, space: str, copies: int | None) -> None:
        """LLVM may drop the waits of a fence (erratum barrier-wait), but never explicit ones."""
        isa = self.context.target.isa
        if isa == "gfx9":  # A workgroup's global accesses stay in order without a wait.
            self._waitcnt(_COUNTER_LIMIT if copies is None else min(copies, _COUNTER_LIMIT), 0)
        elif isa == "gfx11":
            self._waitcnt(0 if space == "all" else _COUNTER_LIMIT, 0)
        else:
            if copies is not None:
                self.wait_for_copies(copies)
            if space == "all":
                self._with_immediate("s.wait.loadcnt", 0)
                self._with_immediate("s.wait.storecnt", 0)
            self._with_immediate("s.wait.dscnt", 0)

    @contextmanager
    def iteration(self) -> Iterator[None]:
        """Around a loop's body. gfx11 has no explicit wait for stores, so a fence ends the body."""
        before = self._global_barriers
        yield
        if self._global_barriers > before and self.context.target.isa == "gfx11":
            self.b.effect("fence", VOID, [], ("release", "workgroup", "all"))

    def publish_stores(self, global_too: bool = False) -> None:
        """Every unit reaches memory by the same path, so a barrier is enough."""

    def scheduling_fence(self) -> list[Node]:
        """An instruction that LLVM moves nothing across. It is not placed."""
        return [Node("call", VOID, [self.b.bits(0)], _amdgcn("sched.barrier"), "ordered")]
