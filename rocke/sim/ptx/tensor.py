"""TMA: bulk copies between global and shared memory, through a tensor map."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Step
from rocke.sim.llvm.program import Instruction
from rocke.sim.memory.tensor_map import TensorMap
from rocke.sim.ops.memory import address_in
from rocke.sim.ptx.assembly import Statement, defined, statement
from rocke.sim.ptx.descriptors import CHUNK_BYTES, swizzled
from rocke.sim.ptx.lds import MBARRIER_BYTES
from rocke.sim.ptx.state import lds_of, ordering_of
from rocke.sim.values import Array, compact_mask, entry_at, first_true, intersect

_LDS_ALIGNMENT = 128


@statement(
    "cp.async.bulk.tensor.[1-5]d.shared::(cluster|cta).global(.tile)?.mbarrier::complete_tx::bytes"
    "(.L2::cache_hint)?"
)
def _bulk_tensor_copy(decoder: Decoder, found: Statement) -> Step:
    rank = int(found.opcode.split(".")[4][0])
    _require_arguments(found, 1, 1 + rank, 1)
    call = found.call
    operands = found.operands(0) + found.operands(1) + found.operands(2)
    if any(coordinate.type.bits != 32 for coordinate in operands[2:-1]):
        raise found.refusal("its coordinates must be i32")
    destination, handle, *starts, barrier = decoder.uses(operands)

    def step(context: ExecutionContext) -> None:
        handles = defined(context, call, handle, "the tensor map")
        place = address_in(context, call, destination, _LDS_ALIGNMENT)
        corner = [defined(context, call, vreg, "a coordinate").astype(np.int32) for vreg in starts]
        mbarrier = address_in(context, call, barrier, MBARRIER_BYTES)
        lds_of(context).use_mbarrier(context, call, mbarrier)
        for issuer, base, tensor in _issuers(context, call, handles, rank):
            _copy(issuer, call, base, tensor, corner, place, mbarrier)

    return step


@statement("cp.async.bulk.tensor.[1-5]d.global.shared::cta(.tile)?.bulk_group(.L2::cache_hint)?")
def _bulk_tensor_store(decoder: Decoder, found: Statement) -> Step:
    rank = int(found.opcode.split(".")[4][0])
    _require_arguments(found, 1 + rank, 1)
    call = found.call
    operands = found.operands(0) + found.operands(1)
    if any(coordinate.type.bits != 32 for coordinate in operands[1:-1]):
        raise found.refusal("its coordinates must be i32")
    handle, *starts, source = decoder.uses(operands)

    def step(context: ExecutionContext) -> None:
        handles = defined(context, call, handle, "the tensor map")
        place = address_in(context, call, source, _LDS_ALIGNMENT)
        corner = [defined(context, call, vreg, "a coordinate").astype(np.int32) for vreg in starts]
        for issuer, base, tensor in _issuers(context, call, handles, rank):
            _store(issuer, call, base, tensor, corner, place)

    return step


@statement("cp.async.bulk.commit_group")
def _commit_stores(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments()
    return lambda context: lds_of(context).stores.commit(context)


@statement("cp.async.bulk.wait_group(.read)?")
def _wait_for_stores(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments(1)
    allowed, only_reads = found.literal(0), found.opcode.endswith("read")
    return lambda context: lds_of(context).stores.wait(context, allowed, only_reads)


@statement("prefetch(.param)?.tensormap")
def _prefetch_map(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments(1)
    (handle,) = decoder.uses(found.operands(0))

    def step(context: ExecutionContext) -> None:
        handles = defined(context, found.call, handle, "the tensor map")
        if index := context.first(~np.isin(handles, list(context.state.tensor_maps))):
            raise context.fault(found.call, index, "the prefetch's pointer is not to a tensor map")

    return step


def _require_arguments(found: Statement, *lengths: int) -> None:
    """Check a copy's operands. A cache policy may follow them, and changes no result."""
    if not found.opcode.endswith("cache_hint"):
        found.require_arguments(*lengths)
        return
    found.require_arguments(*lengths, 1)
    policy = found.inputs.get(found.arguments[-1][0])
    if policy and policy.type.name != "i64":
        raise found.refusal("its cache policy must be an i64")


def _issuers(
    context: ExecutionContext, call: Instruction, handles: Array, rank: int
) -> Iterator[tuple[ExecutionContext, int, TensorMap]]:
    """Each thread that issues a copy, in the workgroups where it does, with its tensor."""
    threads = np.arange(context.batch.shape.waves * 32).reshape(1, -1, 32, 1)
    for handle in np.unique(handles).tolist():
        holding = intersect(context.mask, (handles == handle) & (threads >= 0))
        for thread in np.flatnonzero(holding.any(axis=0)).tolist():
            issuer = replace(context, mask=compact_mask(holding & (threads == thread)))
            yield issuer, *_look_up(issuer, call, handle, rank)


def _look_up(
    issuer: ExecutionContext, call: Instruction, handle: int, rank: int
) -> tuple[int, TensorMap]:
    if handle not in issuer.state.tensor_maps:
        raise issuer.fault(call, issuer.leader(), "the copy's pointer is not to a tensor map")
    base, tensor = issuer.state.tensor_maps[handle]
    if len(tensor.dims) != rank:
        message = f"a {rank}-D copy uses the {len(tensor.dims)}-D map of {tensor.buffer.name}"
        raise issuer.fault(call, issuer.leader(), message)
    return base, tensor


def _copy(
    issuer: ExecutionContext,
    call: Instruction,
    base: int,
    tensor: TensorMap,
    corner: list[Array],
    place: Array,
    mbarrier: Array,
) -> None:
    """The copy of one thread, in each workgroup where it is active."""
    address = _lds_chunks(issuer, call, tensor, corner, place)
    assert issuer.mask is not None
    engine = _engine(issuer, issuer.mask)
    data = _read_box(engine, call, base, tensor, [_own(issuer, start) for start in corner])
    _, wave, _, _ = issuer.leader()
    ordering = ordering_of(issuer)
    for barrier, lanes in lds_of(issuer).mbarriers_at(issuer, call, mbarrier):
        engine = _engine(issuer, lanes)
        ordering.record(call)
        known = ordering.released(lanes)[:, wave]
        lds_of(issuer).refill(engine, call, address, data, wave, known, barrier.agent)
        barrier.complete_copy(issuer, call, lanes, tensor.box_bytes)


def _store(
    issuer: ExecutionContext,
    call: Instruction,
    base: int,
    tensor: TensorMap,
    corner: list[Array],
    place: Array,
) -> None:
    """The store of one thread, in each workgroup where it is active."""
    address = _lds_chunks(issuer, call, tensor, corner, place)
    for start in corner:
        if index := issuer.first(start < 0):
            message = f"a tensor store cannot start at the coordinate {entry_at(start, index)}"
            raise issuer.fault(call, index, message, "skip the box, or store it lane by lane")
    _, wave, _, _ = issuer.leader()
    ordering = ordering_of(issuer)
    assert issuer.mask is not None
    engine = _engine(issuer, issuer.mask)
    starts = [_own(issuer, start) for start in corner]
    target, column, inside = _global_chunks(engine, base, tensor, starts)
    row_bytes = tensor.dims[0] * tensor.element_bytes
    inside = inside & (column < row_bytes)
    if index := first_true(inside & (column + CHUNK_BYTES > row_bytes)):
        raise issuer.fault(
            call,
            (index[0], wave),
            f"rows of {row_bytes} bytes end inside 16 bytes, which the engine may write whole",
            "store such a tensor lane by lane",
        )
    ordering.record(call)
    known = ordering.released(issuer.mask)[:, wave]
    data, poison = lds_of(issuer).read_for_store(engine, call, address, wave, known)
    engine.refuse_poison(call, poison, "what this stores", inside)

    def land(groups: Array) -> None:
        mask = inside & groups.reshape(-1, 1, 1, 1)
        issuer.state.global_memory.write(engine, call, target, data, mask)

    lds_of(issuer).stores.issue(issuer, land)


def _engine(issuer: ExecutionContext, lanes: Array) -> ExecutionContext:
    """The copy engine, in the workgroups where the issuing thread is among these lanes."""
    return replace(issuer, has_lanes=False, mask=compact_mask(_own(issuer, lanes) != 0))


def _own(issuer: ExecutionContext, value: Array) -> Array:
    """What the one issuing thread holds, in each workgroup."""
    _, wave, lane, _ = issuer.leader()
    held = value[:, min(wave, value.shape[1] - 1), min(lane, value.shape[2] - 1)]
    return held.astype(np.int64).reshape(-1, 1, 1, 1)


def _lds_chunks(
    issuer: ExecutionContext,
    call: Instruction,
    tensor: TensorMap,
    corner: list[Array],
    place: Array,
) -> Array:
    """Check where a box starts, and return the address in LDS of each 16 bytes of it."""
    if index := issuer.first(corner[0] * tensor.element_bytes % CHUNK_BYTES != 0):
        message = (
            f"the inner coordinate {entry_at(corner[0], index)} is not at a multiple of 16 bytes"
        )
        raise issuer.fault(call, index, message)
    if tensor.box_bytes > issuer.state.lds.size:
        message = f"a box of {tensor.box_bytes} bytes is larger than the kernel's LDS"
        raise issuer.fault(call, issuer.leader(), message)
    chunks = np.arange(0, tensor.box_bytes, CHUNK_BYTES).reshape(1, 1, -1, 1)
    return swizzled(_own(issuer, place) + chunks, tensor.swizzle_bytes)


def _global_chunks(
    engine: ExecutionContext, base: int, tensor: TensorMap, corner: list[Array]
) -> tuple[Array, Array, Array]:
    """For each 16 bytes of a box: the address, the byte in its row, and whether that row exists."""
    shape = (*tensor.box[:0:-1], tensor.box[0] * tensor.element_bytes // CHUNK_BYTES)
    chunk, *steps = (index.reshape(1, 1, -1, 1) for index in np.indices(shape)[::-1])
    column = corner[0] * tensor.element_bytes + chunk * CHUNK_BYTES
    address = base + column
    inside = intersect(engine.mask, column >= 0)
    outer = zip(corner[1:], steps, tensor.dims[1:], tensor.strides_bytes, strict=True)
    for start, step, dim, stride in outer:
        inside = inside & (start + step >= 0) & (start + step < dim)
        address = address + (start + step) * stride
    return np.broadcast_to(address, inside.shape), column, inside


def _read_box(
    engine: ExecutionContext, call: Instruction, base: int, tensor: TensorMap, corner: list[Array]
) -> Array:
    """The box as 16-byte chunks, innermost first, with zeros outside the tensor."""
    address, column, inside = _global_chunks(engine, base, tensor, corner)
    whole, tail = divmod(tensor.dims[0] * tensor.element_bytes, CHUNK_BYTES)
    read = engine.state.global_memory.read
    data = read(engine, call, address, CHUNK_BYTES, inside & (column < whole * CHUNK_BYTES))
    if tail and first_true(partial := inside & (column == whole * CHUNK_BYTES)):
        data[..., :tail] |= read(engine, call, address, tail, partial)
    return data
