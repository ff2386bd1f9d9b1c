"""AMD's intrinsics that the catalog offers on some targets: counters and buffer descriptors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rocke.catalog.errata import has_erratum
from rocke.catalog.waits import waits_of
from rocke.integers import trailing_zeros
from rocke.ir.lane import BUFFER, F32, GLOBAL, I16, I32, I64, VOID, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder, Term
from rocke.passes.context import Context

# How s_setreg names a field of a hardware register (CDNA5 manual, S_SETREG_B32).
_SCHED_MODE_REGISTER = 26
_FIELD_OFFSET_SHIFT = 6
_MODE_FP16_OVFL = 1 | (23 << _FIELD_OFFSET_SHIFT)


class BufferAddress(NamedTuple):
    descriptor: Node
    lane_offset: Node
    scalar_offset: Node


def amdgcn(name: str, overload: str = "") -> Intrinsic:
    return Intrinsic(f"llvm.amdgcn.{name}{overload}", f"__builtin_amdgcn_{name.replace('.', '_')}")


def without_builtin(name: str) -> Intrinsic:
    """An intrinsic that clang has no builtin for, so that HIP declares and calls it too."""
    return Intrinsic(f"llvm.amdgcn.{name}", f"rk_{name.replace('.', '_')}", is_declared=True)


def wait_for(b: LaneBuilder, isa: str, limits: Mapping[str, int]) -> None:
    """Wait until each of these counters is at most its limit."""
    for instruction in waits_of(isa).instructions:
        if not limits.keys().isdisjoint(instruction.counters):
            spell = amdgcn if instruction.has_builtin else without_builtin
            immediate = b.bits(instruction.immediate(limits), LaneType(f"i{instruction.bits}"))
            b.call(spell(instruction.name), VOID, [immediate], "ordered")


def wait_immediate(isa: str, counter: str, limit: int) -> Node:
    """The operand of the instruction that waits until one counter is at most `limit`."""
    (instruction,) = (each for each in waits_of(isa).instructions if counter in each.counters)
    type = LaneType(f"i{instruction.bits}")
    return Node("const", type, attr=instruction.immediate({counter: limit}))


def set_sched_mode(mask: int) -> Node:
    """The instruction that sets one bit of SCHED_MODE, and leaves the others as they are."""
    field = _SCHED_MODE_REGISTER | (trailing_zeros(mask) << _FIELD_OFFSET_SHIFT)
    args = [Node("const", I32, attr=value) for value in (field, 1)]
    return Node("call", VOID, args, amdgcn("s.setreg"), "ordered")


def saturate_conversions(b: LaneBuilder) -> None:
    b.call(amdgcn("s.setreg"), VOID, [_MODE_FP16_OVFL, 1], "ordered")


def median(b: LaneBuilder, *values: Node) -> Node:
    """The middle one of three f32, none of which is NaN."""
    return b.call(Intrinsic("llvm.amdgcn.fmed3.f32", "__builtin_amdgcn_fmed3f"), F32, values)


def opaque(b: LaneBuilder, word: Node) -> Node:
    """A uniform word that LLVM cannot take apart."""
    return b.call(amdgcn("readfirstlane", ".i32"), I32, [word])


def descriptor(b: LaneBuilder, context: Context, pointer: Node, size_bytes: Node) -> Node:
    assert pointer.type == GLOBAL
    name, size = "llvm.amdgcn.make.buffer.rsrc.p1", size_bytes
    if context.llvm_version > 20:
        name, size = "llvm.amdgcn.make.buffer.rsrc.p8.p1", b.convert("zext", size_bytes, I64)
    arguments: list[Term] = [pointer, b.bits(0, I16), size, context.target.buffer_flags]
    return b.call(Intrinsic(name, "rk_buffer"), BUFFER, arguments)


def _mangled(type: LaneType) -> str:
    return type.element if type.length == 1 else f"v{type.length}{type.element}"


def with_policy(helper: str, policy: int) -> str:
    """A HIP helper for an access. Its cache policy must be a constant."""
    return f"{helper}<{policy}>" if policy else helper


def buffer_load(b: LaneBuilder, type: LaneType, address: BufferAddress, policy: int) -> Node:
    name = f"llvm.amdgcn.raw.ptr.buffer.load.{_mangled(type)}"
    intrinsic = Intrinsic(name, with_policy(f"rk_load_b{type.bits}", policy), 3)
    return b.call(intrinsic, type, [*address, policy], "load")


def buffer_store(
    b: LaneBuilder, context: Context, value: Node, address: BufferAddress, policy: int
) -> None:
    # LLVM may merge stores of whole words into one that is wide enough for the erratum.
    if value.type.bits >= I32.bits and has_erratum(context.target.gfx, "wide-store"):
        offset = b.add(address.lane_offset, address.scalar_offset)
        address = BufferAddress(address.descriptor, offset, b.bits(0))
    name = f"llvm.amdgcn.raw.ptr.buffer.store.{_mangled(value.type)}"
    intrinsic = Intrinsic(name, with_policy(f"rk_store_b{value.type.bits}", policy), 4)
    b.call(intrinsic, VOID, [value, *address, policy], "ordered")
