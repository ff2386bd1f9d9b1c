"""AMD's buffer instructions, copies from global memory to LDS, and transposed LDS reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction
from rocke.sim.ops.matrix import gather
from rocke.sim.ops.memory import address_in, atomic_operation
from rocke.sim.strand import Strand
from rocke.sim.values import (
    Array,
    both,
    concatenate,
    from_bytes,
    regroup_poison,
    reinterpret,
    to_bytes,
    worst,
)

RULES = Rules()

_GFX9 = ("gfx9",)
_UNCHECKED = 1 << 62


@RULES.add("llvm.amdgcn.make.buffer.rsrc")
def _make_descriptor(decoder: Decoder, call: Instruction) -> Step:
    """A descriptor is held as two elements: its base and its number of bytes."""
    isa = decoder.target.isa
    base_bits, record_bits = (57, 45) if isa == "gfx1250" else (48, 32)
    stride, flags = decoder.immediate(call, 1), decoder.immediate(call, 3)
    if isa == "gfx9":
        checked, is_raw = True, flags >> 15 & 15 and not flags >> 23 & 1
    elif isa == "gfx1250":
        checked, is_raw = True, not flags & 15
    else:
        checked, is_raw = flags >> 28 & 3 == 3, flags >> 28 & 2 and not flags >> 23 & 1
    if stride or not is_raw:
        raise Unsupported(
            call,
            f"stride {stride} and flags {flags:#x} make no raw buffer on {decoder.target.gfx}",
            f"use stride 0 and flags {decoder.target.buffer_flags:#x}",
        )

    def pack(base: Array, stride: Array, records: Array) -> Array:
        size = records.astype(np.uint64) & (1 << record_bits) - 1
        return concatenate([base & (1 << base_bits) - 1, size if checked else size | _UNCHECKED])

    return decoder.lanewise(call, pack, arity=3)


class _Piece(NamedTuple):
    """Bytes of a buffer access that pass or fail the range check together."""

    start: int
    size: int
    address: Array
    mask: Array | None


def _buffer_pieces(
    decoder: Decoder, call: Instruction, positions: tuple[int, int, int], size: int, extra: int = 0
) -> Callable[[Strand], list[_Piece]]:
    """Decode the descriptor, voffset and soffset at `positions`. `extra` is an immediate offset."""
    if size > 4 and size % 4:
        raise Unsupported(call, f"no buffer instruction moves {size} bytes")
    if decoder.immediate(call, len(call.operands) - 1) & (
        8 if "12" not in decoder.target.isa else 64
    ):
        raise Unsupported(call, "the simulator has no swizzled buffer accesses")
    slots = decoder.uses([call.operands[n] for n in positions])
    unit, is_gfx9 = min(size, 4), decoder.target.isa == "gfx9"

    def pieces(strand: Strand) -> list[_Piece]:
        strand.refuse_poison(call, worst(strand.poison[slot] for slot in slots), "the address")
        descriptor, voffset, soffset = (strand.values[slot].astype(np.int64) for slot in slots)
        address = descriptor[..., :1] + (soffset + extra) + voffset
        # gfx9 tests where a dword starts and ignores soffset; later targets test where it ends.
        limit = descriptor[..., 1:] - extra - (1 if is_gfx9 else soffset + unit)
        inside = voffset <= limit - (size - unit)
        if inside.all():
            return [_Piece(0, size, address, strand.mask)]
        if inside.shape != address.shape:
            address = address + np.zeros(inside.shape, np.int64)
        if (inside == (voffset <= limit)).all():
            return [_Piece(0, size, address, both(strand.mask, inside))]
        return [
            _Piece(start, unit, address + start, both(strand.mask, voffset + start <= limit))
            for start in range(0, size, unit)
        ]

    return pieces


def _read_pieces(strand: Strand, call: Instruction, pieces: list[_Piece]) -> Array:
    read = strand.batch.memory.read
    parts = [read(strand, call, piece.address, piece.size, piece.mask) for piece in pieces]
    return parts[0] if len(parts) == 1 else concatenate(parts)


def _refuse_variants(call: Instruction) -> None:
    if ".format" in call.detail or ".async" in call.detail:
        raise Unsupported(call, f"the simulator cannot call {call.detail}")


@RULES.add("llvm.amdgcn.raw.ptr.buffer.load")
def _buffer_load(decoder: Decoder, call: Instruction) -> Step:
    _refuse_variants(call)
    pieces = _buffer_pieces(decoder, call, (0, 1, 2), call.type.stored_bytes)

    def load(strand: Strand) -> Array:
        strand.batch.ordering.issue_load(strand, "vmcnt")
        return from_bytes(_read_pieces(strand, call, pieces(strand)), call.type)

    return decoder.computed(call, load)


@RULES.add("llvm.amdgcn.raw.ptr.buffer.store")
def _buffer_store(decoder: Decoder, call: Instruction) -> Step:
    _refuse_variants(call)
    source, type = decoder.use(call.operands[0]), call.operands[0].type
    pieces = _buffer_pieces(decoder, call, (1, 2, 3), type.stored_bytes)

    def step(strand: Strand) -> None:
        data, poison = to_bytes(strand.values[source], type), strand.poison[source]
        if poison is not None:
            poison = regroup_poison(poison, data.shape[3]) + np.zeros(data.shape[3], np.int32)
        for start, size, address, mask in pieces(strand):
            part = np.s_[..., start : start + size]
            if poison is not None:
                strand.refuse_poison(call, poison[part], "the stored value", mask)
            strand.batch.memory.write(strand, call, address, data[part], mask)

    return step


_ATOMICS = {"swap": "xchg", "smin": "min", "smax": "max", "inc": "uinc_wrap", "dec": "udec_wrap"}


@RULES.add("llvm.amdgcn.raw.ptr.buffer.atomic")
def _buffer_atomic(decoder: Decoder, call: Instruction) -> Step:
    name, type = call.detail.split(".")[6], call.type
    combine = atomic_operation(call, _ATOMICS.get(name, name), type)
    source, size = decoder.use(call.operands[0]), type.stored_bytes
    pieces = _buffer_pieces(decoder, call, (1, 2, 3), size)

    def update(strand: Strand) -> Array:
        # An atomic is in range whole or not at all, so its last piece decides.
        start, _, address, mask = pieces(strand)[-1]
        address = address - start
        if index := strand.first(both(mask, address % size != 0)):
            raise strand.fault(call, index, f"the atomic is not aligned to its {size} bytes")
        strand.refuse_poison(call, strand.poison[source], "the stored value", mask)
        data = to_bytes(strand.values[source], type)
        old = strand.batch.memory.update(strand, call, address, data, mask, combine)
        return from_bytes(old, type)

    return decoder.computed(call, update)


def _signed_immediate(decoder: Decoder, call: Instruction, position: int) -> int:
    return (decoder.immediate(call, position) ^ 1 << 31) - (1 << 31)


@RULES.add(
    "llvm.amdgcn.raw.ptr.buffer.load.lds",
    "llvm.amdgcn.global.load.lds",
    "llvm.amdgcn.load.to.lds",
    generations=_GFX9,
)
def _load_to_lds(decoder: Decoder, call: Instruction) -> Step:
    size, offset = decoder.immediate(call, 2), _signed_immediate(decoder, call, -2)
    sizes = (1, 2, 4, 12, 16) if decoder.target.architecture == "CDNA4" else (1, 2, 4)
    if size not in sizes:
        raise Unsupported(
            call,
            f"{decoder.target.gfx} cannot copy {size} bytes per lane to LDS",
            f"it copies {', '.join(map(str, sizes))}",
        )
    pointer = decoder.use(call.operands[1])
    lanes = np.arange(decoder.target.wave_size).reshape(1, 1, -1, 1)
    spacing = lanes * (4 if size <= 4 else 16) + offset
    if ".buffer." in call.detail:
        pieces = _buffer_pieces(decoder, call, (0, 3, 4), size, offset)
    else:
        source = decoder.use(call.operands[0])

        def pieces(strand: Strand) -> list[_Piece]:
            return [_Piece(0, size, address_in(strand, call, source) + offset, strand.mask)]

    def step(strand: Strand) -> None:
        data = _read_pieces(strand, call, pieces(strand))
        if size < 4:
            data = reinterpret(reinterpret(data, f"u{size}").astype(np.uint32), np.uint8)
        base = address_in(strand, call, pointer)
        address = strand.require_wave_uniform(call, base, "the LDS pointer") + spacing & 0xFFFFFFFF
        strand.batch.lds.write(strand, call, address, data, strand.mask, counter="vmcnt")

    return step


_ASYNC = "llvm.amdgcn.global.load.async.to.lds.b"


@RULES.add(*(f"{_ASYNC}{bits}" for bits in (8, 32, 64, 128)), generations=("gfx1250",))
def _load_async_to_lds(decoder: Decoder, call: Instruction) -> Step:
    size, offset = int(call.detail.removeprefix(_ASYNC)) // 8, _signed_immediate(decoder, call, 2)
    source, pointer = decoder.uses(call.operands[:2])

    def step(strand: Strand) -> None:
        batch, mask = strand.batch, strand.mask
        data = batch.memory.read(
            strand, call, address_in(strand, call, source) + offset, size, mask
        )
        address = address_in(strand, call, pointer) + offset & 0xFFFFFFFF
        batch.lds.write(strand, call, address, data, mask, counter="asynccnt")

    return step


class _Transpose(NamedTuple):
    """Element `e` of lane `l` is element `l % elements` of what lane `source(l, e)` addresses."""

    generation: str
    element_bytes: int
    elements: int
    source: Callable[[Array, Array], Array]


_TRANSPOSES = {
    "ds.read.tr16.b64": _Transpose("CDNA4", 2, 4, lambda n, e: n & 48 | e << 2 | n >> 2 & 3),
    "ds.read.tr8.b64": _Transpose("CDNA4", 1, 8, lambda n, e: n & 48 | e << 1 | n >> 3 & 1),
    "ds.load.tr16.b128": _Transpose("gfx1250", 2, 8, lambda n, e: n & 24 | e),
    "ds.load.tr8.b64": _Transpose(
        "gfx1250", 1, 8, lambda n, e: n & 16 | (e & 4) << 1 | (n & 8) >> 1 | e & 3
    ),
}


@RULES.add(*(f"llvm.amdgcn.{name}" for name in _TRANSPOSES))
def _transposed_read(decoder: Decoder, call: Instruction) -> Step:
    generation, element_bytes, count, source = _TRANSPOSES[".".join(call.detail.split(".")[2:6])]
    decoder.require_generation(call, (generation,))
    lane, element = np.indices((decoder.target.wave_size, count))
    order = source(lane, element) * count + lane % count
    pointer, out, size = decoder.use(call.operands[0]), decoder.result(call), element_bytes * count
    if call.type.stored_bytes != size:
        raise Unsupported(call, f"{call.detail} returns {size} bytes, not a {call.type}")

    def transpose(elements: Array) -> Array:
        return gather(elements, order)

    def step(strand: Strand) -> None:
        strand.require_whole_waves(call, "a transposed read")
        address = strand.spread(address_in(strand, call, pointer, 8))
        data, poison = strand.batch.lds.read(strand, call, address, size, strand.mask)
        strand.values[out] = transpose(data.view(f"u{element_bytes}")).view(call.type.dtype)
        if poison is not None:
            poison = regroup_poison(transpose(regroup_poison(poison, count)), call.type.length)
        strand.poison[out] = poison

    return step
