"""Atomic updates, whose old values reach every thread that holds a copy of their element."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rocke.codegen.repack import lds_array, repack
from rocke.codegen.state import State
from rocke.codegen.tile_access import IndexedAccess, TileAccess
from rocke.codegen.tiles import Element, LaneTile, node_of, pack, register_type, unpack
from rocke.dtypes import DType
from rocke.ir.known import Known
from rocke.ir.lane import I1, I32, VOID, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder

_QUIET_NANS = {32: 0x7FC0_0000, 64: 0x7FF8_0000_0000_0000}
_HALVES = {DType.FP16: "f16", DType.BF16: "bf16"}


class Atomic(NamedTuple):
    update: str
    gives_old: bool
    ordering: str | None = None


def update(
    state: State, access: TileAccess | IndexedAccess, tiles: Sequence[LaneTile], atomic: Atomic
) -> LaneTile:
    """`tiles` has the values, and for a compare and exchange then the expected ones."""
    old = _in_first_threads(state, access, tiles, atomic)
    if not (atomic.gives_old and old.layout.copies_mask):
        return old
    shape = old.type.shape
    return repack(state, old, (0,) * len(shape), shape, shape, shape, old.layout)


def ordered_update(
    state: State, access: TileAccess | IndexedAccess, scalars: Sequence[LaneTile], update: str
) -> LaneTile:
    """One thread releases and acquires for the whole workgroup, between two barriers."""
    type, layout = scalars[0].type, scalars[0].layout
    state.require_all_waves()
    state.backend.finish_global_accesses()
    state.backend.barrier("all")
    start = state.allocate(type.dtype.bits // 8, follows_barrier=True)
    array = lds_array(state, start, type.dtype, (1,))
    origin, known = [state.b.bits(0)], [Known(0, non_negative=True)]
    slot = TileAccess(state, array, origin, known, type, layout)
    slot.store(_in_first_threads(state, access, scalars, Atomic(update, True, "acq_rel")))
    state.backend.finish_global_accesses()
    state.backend.barrier("all")
    old = slot.load()
    state.release(start)
    return old


def _in_first_threads(
    state: State, access: TileAccess | IndexedAccess, tiles: Sequence[LaneTile], atomic: Atomic
) -> LaneTile:
    """The old values are zero outside the tensor, and if they are not wanted."""
    b, dtype = state.b, tiles[0].type.dtype
    in_pairs = dtype in _HALVES and _adds_pairs(state, access, dtype)
    old = list(tiles[0].elements)  # Padding may hold anything.
    for registers, at, inside in access.updates(in_pairs):
        if in_pairs:
            values = [b.bitcast(pack(b, [old[each] for each in registers], dtype), _HALVES[dtype])]
        else:
            values = [_operand(b, tile.elements[registers[0]], dtype) for tile in tiles]
        zero = b.bits(0, register_type(dtype))
        use = partial(_update_at, state, dtype, atomic, values)
        (found,) = access.window.guarded(at, inside, use, zero if atomic.gives_old else None) or [
            zero
        ]
        for register, element in zip(
            registers, unpack(found, 2) if in_pairs else [found], strict=True
        ):
            old[register] = element
    return tiles[0]._replace(elements=old)


def _adds_pairs(state: State, access: TileAccess | IndexedAccess, dtype: DType) -> bool:
    """Whether 16-bit floats go two at a time. Without an instruction, LLVM makes a loop."""
    features, advice = state.target.features, "add up in an fp32 tensor"
    if "pair_atomics" in features:
        if access.has_aligned_pairs():
            return True
        advice = f"make rows contiguous, with an even start, size and stride, or {advice}"
    if "half_atomics" not in features:
        cause = f"{state.target.gfx} has no atomic for a single {dtype}"
        state.remark(f"each add to {access.window.type.name} is a loop, since {cause}", advice)
    return False


def _operand(b: LaneBuilder, element: Element, dtype: DType) -> Node:
    node = node_of(b, element, dtype)
    if dtype in _HALVES:
        return b.bitcast(b.convert("trunc", node, LaneType("i16")), _HALVES[dtype])
    return node


def _update_at(
    state: State, dtype: DType, atomic: Atomic, values: Sequence[Node], pointer: Node
) -> list[Node]:
    """Gives the old value as a register holds it, if it is wanted."""
    b, name = state.b, atomic.update
    if dtype.is_float and name in ("max", "min"):
        old = _float_extreme(state, name, values[0], pointer)
        return [old] if atomic.gives_old else []
    if name in ("max", "min"):
        name = f"{'u' if dtype in (DType.U32, DType.U64) else 's'}{name}"
    elif name != "add":
        values = [b.bitcast(value, f"i{dtype.bits}") for value in values]
    type = values[0].type if atomic.gives_old else VOID
    old = b.effect(f"atomic_{name}", type, [*values, pointer], atomic.ordering)
    if not atomic.gives_old:
        return []
    if type.bits < I32.bits:
        return [b.convert("zext", b.bitcast(old, "i16"), I32)]
    return [b.bitcast(old, register_type(dtype).element)]


def _float_extreme(state: State, name: str, value: Node, pointer: Node) -> Node:
    """By atomics on integers, which every target has: a float's bits order as its magnitude does.

    One NaN beats all numbers in that order. Any other that this displaces, it puts back as that.
    """
    b, width = state.b, value.type.bits
    type, sign = LaneType(f"i{width}"), 1 << (width - 1)
    if_positive, if_negative = ("smax", "umin") if name == "max" else ("smin", "umax")
    nan = b.bits(_QUIET_NANS[width] | (0 if name == "max" else sign), type)

    def is_nan(number: Node) -> Node:
        return b.pure("fcmp", I1, [number, number], "uno")

    def apply(kind: str, bits: Node) -> list[Node]:
        return [b.effect(f"atomic_{kind}", type, [bits, pointer], None)]

    def put_nan_back() -> None:
        apply(if_positive if name == "max" else if_negative, nan)

    bits = b.select(is_nan(value), nan, b.bitcast(value, type.element))
    (old,) = b.branch(
        b.compare("slt", bits, 0),
        partial(apply, if_negative, bits),
        partial(apply, if_positive, bits),
    )
    old = b.bitcast(old, value.type.element)
    b.branch(is_nan(old), put_nan_back)
    return old
