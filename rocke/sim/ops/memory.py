"""Pointers and the plain memory instructions, in every address space."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from rocke.integers import align_up
from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm import program as ir
from rocke.sim.llvm.program import Instruction, Type
from rocke.sim.memory.global_memory import LDS_REGION, PRIVATE_REGION, REGION_BITS
from rocke.sim.ops.arithmetic import Function, rounded
from rocke.sim.ops.intrinsics import max_number, min_number
from rocke.sim.values import (
    Array,
    choose,
    choose_poison,
    entry_at,
    from_bytes,
    intersect,
    merge_poison,
    poison_where,
    regroup_poison,
    signed,
    to_bytes,
    uniform,
)

RULES = Rules()

_APERTURES = {ir.LDS: LDS_REGION, ir.PRIVATE: PRIVATE_REGION}
_MAX_STACK_BYTES = 1 << 17


def address_in(context: ExecutionContext, at: Instruction, vreg: int, align: int = 1) -> Array:
    """The addresses in a pointer operand, which must not be poison or break their alignment."""
    context.refuse_poison(at, context.poison[vreg], "the address")
    address: Array = context.values[vreg].astype(np.int64)
    low_bits = address & (align - 1)
    if np.count_nonzero(low_bits) and (index := context.first(low_bits != 0)):
        raise context.fault(
            at,
            index,
            f"the address is {entry_at(low_bits, index)} past the alignment of {align}"
            " that it needs",
        )
    return address


def _by_space(
    context: ExecutionContext, space: int, address: Array
) -> Iterator[tuple[int, Array, Any]]:
    """The spaces that a pointer reaches, each with its own addresses and the lanes that use it."""
    if space != ir.FLAT:
        yield space, address, context.mask
        return
    region = address >> REGION_BITS
    elsewhere = np.ones((1, 1, 1, 1), bool)
    for inner, aperture in _APERTURES.items():
        if (here := intersect(context.mask, region == aperture)).any():
            elsewhere = elsewhere & ~here
            yield inner, address & 0xFFFFFFFF, here
    yield (
        ir.GLOBAL,
        address,
        context.mask if elsewhere.all() else intersect(context.mask, elsewhere),
    )


def _read(
    context: ExecutionContext, at: Instruction, space: int, address: Array, size: int
) -> tuple[Array, Array | None]:
    state = context.state
    data = None
    poison = None
    for inner, offsets, mask in _by_space(context, space, address):
        if inner in _APERTURES:
            memory = state.lds if inner == ir.LDS else state.private
            part, part_poison = memory.read(context, at, offsets, size, mask)
        else:
            part = state.global_memory.read(context, at, offsets, size, mask)
            part_poison = None
            # A wave-uniform address may become a scalar load, which another counter counts.
            if offsets.shape[2] > 1:
                state.ordering.issue_load(context, "vmcnt")
        if data is not None:
            part = choose(mask, part, data)
            part_poison = choose_poison(mask, part_poison, poison)
        data = part
        poison = part_poison
    assert data is not None
    return data, poison


def _write(
    context: ExecutionContext,
    at: Instruction,
    space: int,
    address: Array,
    data: Array,
    poison: Array | None,
) -> None:
    state = context.state
    for inner, offsets, mask in _by_space(context, space, address):
        if inner in _APERTURES:
            memory = state.lds if inner == ir.LDS else state.private
            memory.write(context, at, offsets, data, mask, poison)
        else:
            context.refuse_poison(at, poison, "the stored value", mask)
            state.global_memory.write(context, at, offsets, data, mask)


def _require_plain(instruction: Instruction, type: Type, pointer: Type) -> None:
    if type.kind in ("struct", "array") or type.space == ir.RESOURCE:
        raise Unsupported(instruction, f"the simulator cannot {instruction.opcode} a {type}")
    if pointer.space > ir.PRIVATE:
        raise Unsupported(instruction, f"the simulator cannot {instruction.opcode} at a {pointer}")


@RULES.add("load")
def _load(decoder: Decoder, load: Instruction) -> Step:
    type = load.type
    (pointer,) = load.operands
    _require_plain(load, type, pointer.type)
    vreg = decoder.use(pointer)
    out = decoder.result(load)

    def step(context: ExecutionContext) -> None:
        address = address_in(context, load, vreg, load.align)
        data, poison = _read(context, load, pointer.type.space, address, type.stored_bytes)
        context.values[out] = from_bytes(data, type)
        context.poison[out] = None if poison is None else regroup_poison(poison, type.length)

    return step


@RULES.add("store")
def _store(decoder: Decoder, store: Instruction) -> Step:
    type, pointer = (operand.type for operand in store.operands)
    _require_plain(store, type, pointer)
    source, vreg = decoder.uses(store.operands)

    def step(context: ExecutionContext) -> None:
        address = address_in(context, store, vreg, store.align)
        poison = context.poison[source]
        poison = None if poison is None else regroup_poison(poison, type.stored_bytes)
        _write(
            context, store, pointer.space, address, to_bytes(context.values[source], type), poison
        )

    return step


def atomic_operation(at: Instruction, name: str, type: Type) -> Callable[[Array, Array], Array]:
    """The function from old bytes and operand bytes to new bytes."""
    operations: dict[str, Function] = {
        "xchg": lambda old, new: new,
        "add": np.add,
        "sub": np.subtract,
        "and": np.bitwise_and,
        "nand": lambda old, new: ~(old & new),
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
        "min": lambda old, new: np.minimum(signed(old, type), signed(new, type)),
        "max": lambda old, new: np.maximum(signed(old, type), signed(new, type)),
        "umin": np.minimum,
        "umax": np.maximum,
        "uinc_wrap": lambda old, limit: np.where(old >= limit, 0, old + 1),
        "udec_wrap": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
        "fadd": rounded(np.add, type),
        "fsub": rounded(np.subtract, type),
        "fmin": rounded(min_number, type),
        "fmax": rounded(max_number, type),
    }
    if name not in operations:
        raise Unsupported(at, f"the simulator has no atomic {name}")
    operation = operations[name]
    return lambda old, new: to_bytes(operation(from_bytes(old, type), from_bytes(new, type)), type)


def decode_atomic(decoder: Decoder, atomic: Instruction) -> Step:
    type = atomic.type
    space = atomic.operands[0].type.space
    _require_plain(atomic, type, atomic.operands[0].type)
    compares = atomic.detail == "cmpxchg"
    if compares and space == ir.LDS:
        raise Unsupported(atomic, "the simulator has cmpxchg only for global memory")
    combine = atomic_operation(atomic, "xchg" if compares else atomic.detail, type)
    vreg, *expected, source = decoder.uses(atomic.operands)

    def update(context: ExecutionContext) -> Array:
        address = address_in(context, atomic, vreg, atomic.align)
        context.refuse_poison(atomic, context.poison[source], "the stored value")
        data = to_bytes(context.values[source], type)
        for each in expected:
            context.refuse_poison(atomic, context.poison[each], "the expected value")
        only_if = [to_bytes(context.values[each], type) for each in expected]
        old = None
        for inner, offsets, mask in _by_space(context, space, address):
            if inner == ir.PRIVATE:
                raise context.fault(atomic, context.leader(), "an atomic cannot act on the stack")
            memory, access = context.state.global_memory, (context, atomic, offsets, data, mask)
            if inner == ir.LDS and not compares:
                part = context.state.lds.update(*access, combine)
            else:
                part = memory.update(*access, combine, *only_if)
            old = part if old is None else np.where(mask, part, old)
        assert old is not None
        return from_bytes(old, type)

    return decoder.computed(atomic, update)


RULES.add("atomicrmw")(decode_atomic)


@RULES.add("cmpxchg")
def _compare_exchange(decoder: Decoder, atomic: Instruction) -> Step:
    """Its result is the old value, and whether that was the expected one."""
    exchange, out = decode_atomic(decoder, atomic), decoder.result(atomic)
    expected = decoder.use(atomic.operands[1])

    def step(context: ExecutionContext) -> None:
        wanted = context.values[expected]
        exchange(context)
        old = context.values[out]
        context.values[out], context.poison[out] = (old, old == wanted), (None, None)

    return step


@RULES.add("llvm.memset", "llvm.memcpy", "llvm.memmove")
def _fill_or_copy(decoder: Decoder, call: Instruction) -> Step:
    destination, source, length = decoder.uses(call.operands[:3])
    to_space, from_space = (operand.type.space for operand in call.operands[:2])
    is_fill = call.detail.startswith("llvm.memset")
    piece = 256

    def move(context: ExecutionContext, size: int) -> None:
        pieces = [(start, min(piece, size - start)) for start in range(0, size, piece)]
        if is_fill:
            byte = context.values[source]
            poison = context.poison[source]
            loaded = [(byte.repeat(count, axis=3), poison) for _, count in pieces]
        else:
            address = address_in(context, call, source)
            loaded = [_read(context, call, from_space, address + at, n) for at, n in pieces]
        address = address_in(context, call, destination)
        for (start, _), (data, poison) in zip(pieces, loaded, strict=True):
            _write(context, call, to_space, address + start, data, poison)

    def step(context: ExecutionContext) -> None:
        context.refuse_poison(call, context.poison[length], "the length")
        sizes = context.values[length]
        for size in np.unique(sizes):
            mask = context.mask if sizes.size == 1 else intersect(context.mask, sizes == size)
            if size and (mask is None or mask.any()):
                move(replace(context, mask=mask), int(size))

    return step


@RULES.add("alloca")
def _alloca(decoder: Decoder, alloca: Instruction) -> Step:
    count = alloca.operands[0].term if alloca.operands else 1
    if not isinstance(count, int):
        raise Unsupported(alloca, "the simulator needs the size of an alloca to be a constant")
    start = align_up(decoder.private_bytes, alloca.align)
    decoder.private_bytes = start + count * alloca.pointee.pitch_bytes
    if decoder.private_bytes > _MAX_STACK_BYTES:
        raise Unsupported(alloca, f"a lane's stack is larger than {_MAX_STACK_BYTES} bytes")
    address = uniform(start, np.uint32)
    return decoder.computed(alloca, lambda context: address)


@RULES.add("addrspacecast")
def _cast_address_space(decoder: Decoder, cast: Instruction) -> Step:
    source = cast.operands[0].type.space
    space = cast.type.space
    if max(source, space) > ir.PRIVATE:
        raise Unsupported(cast, f"the simulator cannot cast {cast.operands[0].type} to {cast.type}")
    aperture = _APERTURES.get(source, 0) << REGION_BITS
    return decoder.lanewise(
        cast, lambda p: (p.astype(np.uint64) | aperture).astype(cast.type.dtype)
    )


def _outside_object(context: ExecutionContext, space: int, base: Array, result: Array) -> Array:
    """Whether either pointer is outside the object that `base` points into; its end is inside."""
    state = context.state
    if space in _APERTURES:
        size = state.lds.size if space == ir.LDS else state.private.size
        return np.asarray(np.maximum(base, result) > size)
    base = base.view(np.int64)
    result = result.view(np.int64)
    region = (base >> REGION_BITS) & 255
    start = state.global_memory.starts[region]
    end = state.global_memory.ends[region]
    outside = (np.minimum(base, result) < start) | (np.maximum(base, result) > end)
    return np.asarray(outside & (region < LDS_REGION) if space == ir.FLAT else outside)


@RULES.add("getelementptr")
def _element_pointer(decoder: Decoder, gep: Instruction) -> Step:
    pointer, *indices = gep.operands
    type = pointer.type
    if type.space > ir.PRIVATE:
        raise Unsupported(gep, f"the simulator cannot offset a {type}")
    constant = 0
    terms = []
    inside = ir.array(0, gep.pointee)
    for index in indices:
        if inside.kind == "struct":
            if not isinstance(index.term, int):
                raise Unsupported(gep, "the simulator needs a struct's index to be a number")
            constant += inside.member_offsets[index.term]
            inside = inside.members[index.term]
            continue
        inside = inside.members[0]
        if isinstance(index.term, int):
            sign = 1 << (index.type.bits - 1)
            constant += ((index.term ^ sign) - sign) * inside.pitch_bytes
        else:
            terms.append((decoder.use(index), index.type, inside.pitch_bytes))
    vreg = decoder.use(pointer)
    out = decoder.result(gep)
    vregs = [vreg, *(index_vreg for index_vreg, _, _ in terms)]
    fixed = [uniform(constant % 2**64, np.uint64).view(np.int64)] if constant or not terms else []
    flags = gep.flags
    cause = decoder.cause(gep, f"the claim `getelementptr {' '.join(flags)}` is false")

    def step(context: ExecutionContext) -> None:
        values = context.values
        base = values[vreg]
        offsets = [signed(values[s], t).astype(np.int64) * pitch for s, t, pitch in terms] + fixed
        offset = reduce(np.add, offsets)
        values[out] = result = base + offset.astype(type.dtype)
        poison = merge_poison(context.poison[s] for s in vregs)
        if flags:
            exact = base.astype(np.int64) + offset
            bad = (exact >> min(type.bits, 63)) != 0
            if "nuw" in flags:
                bad = reduce(np.logical_or, (part < 0 for part in offsets), bad)
            if "inbounds" in flags:
                bad = bad | _outside_object(context, type.space, base, result)
            if np.count_nonzero(bad):
                poison = merge_poison((poison, poison_where(bad & (offset != 0), cause)))
        context.poison[out] = poison

    return step


@RULES.add("llvm.experimental.noalias.scope.decl")
def _declare_scope(decoder: Decoder, call: Instruction) -> Step:
    scopes = decoder.program.metadata.references(str(call.operands[0].term))

    def step(context: ExecutionContext) -> None:
        for scope in scopes:
            context.state.ordering.start_scope(context, scope)

    return step
