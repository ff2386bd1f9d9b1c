"""Runs mma.sync, wgmma, ldmatrix and stmatrix. The catalog supplies only the lane maps."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np

from rocke.catalog import MmaOp
from rocke.integers import next_power_of_two
from rocke.layout.lane import LaneLayout
from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import LDS, Instruction, Operand
from rocke.sim.ops import minifloats
from rocke.sim.ops.matrix import ARRAY_TYPES, gather, lane_map, reader
from rocke.sim.ops.memory import address_in
from rocke.sim.ptx import descriptors
from rocke.sim.ptx.assembly import Statement, set_outputs, statement
from rocke.sim.ptx.engine import require_whole_warpgroups
from rocke.sim.ptx.ordering import WARPGROUP_WAVES
from rocke.sim.ptx.state import lds_of, ordering_of
from rocke.sim.values import (
    Array,
    concatenate,
    intersect,
    merge_poison,
    narrow,
    poison_or_none,
    regroup_poison,
    reinterpret,
)

RULES = Rules()

# Each wave's float64 matrix, and its poison in the same shape.
_Matrix: TypeAlias = tuple[Array, Array | None]
_Source: TypeAlias = Callable[[ExecutionContext], _Matrix]

_FORMATS = {"f64": "fp64", "f32": "fp32", "tf32": "tf32", "f16": "fp16", "bf16": "bf16"}
_FORMATS |= {"e4m3": "fp8e4m3", "e5m2": "bf8e5m2", "s32": "i32", "s8": "i8", "u8": "u8"}
_SHAPE = r"m\d+n\d+k\d+"
_TYPE = f"(?:{'|'.join(_FORMATS)})"
_WAVE_ROWS = 16
_LANE = np.arange(32).reshape(1, 1, -1, 1)


def opcode_shape(opcode: str) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\.m(\d+)n(\d+)k(\d+)", opcode)[0])
    return m, n, k


def _find_atom(decoder: Decoder, found: Statement, family: str) -> MmaOp:
    """The atom of an opcode, whose types are D's, A's, B's and, for mma.sync, C's."""
    d, a, b, *c = (_FORMATS[word] for word in found.opcode.split(".") if word in _FORMATS)
    m, n, k = opcode_shape(found.opcode)
    if family == "wgmma" and d == "fp32" and n % 8 == 0 and n:  # It fills the first columns.
        n = next_power_of_two(n)
    wanted = family, (m, n, k), a, b, c[0] if c else d, d
    for op in decoder.target.mma.ops:
        if (op.family, op.shape, op.a_dtype, op.b_dtype, op.c_dtype, op.d_dtype) == wanted:
            return op
    raise found.refusal(
        f"the catalog of {decoder.target.gfx} has no such atom", "`rocke atoms` lists those it has"
    )


@cache
def _of_one_wave(layout: LaneLayout) -> LaneLayout:
    """The layout of the first wave. Wave `w` holds rows `16 * w` and up in the same way."""
    if layout.lanes == 32:
        return layout
    return replace(layout, shape=(_WAVE_ROWS, layout.shape[1]), lane=layout.lane[:5])


def _joined_poison(context: ExecutionContext, vregs: list[int]) -> Array | None:
    poisons = [context.poison[vreg] for vreg in vregs]
    if all(poison is None for poison in poisons):
        return None
    clean = np.zeros((1, 1, 1, 1), np.int32)
    return concatenate([clean if poison is None else poison for poison in poisons])


def _fragment_vregs(
    decoder: Decoder, found: Statement, operands: list[Operand], atom: MmaOp, role: str
) -> list[int]:
    carrier = atom.fragment(role).carrier
    if any(o.type.bits * o.type.length * carrier.count != carrier.bits for o in operands):
        raise found.refusal(f"{role.upper()} must be {carrier}")
    return decoder.uses(operands)


def _from_registers(
    decoder: Decoder, found: Statement, position: int, atom: MmaOp, role: str
) -> _Source:
    vregs = _fragment_vregs(decoder, found, found.operands(position), atom, role)
    layout = _of_one_wave(atom.layout(role))
    dtype = getattr(atom, f"{role}_dtype")
    read = reader(dtype, dtype.bits, layout)

    def matrix(context: ExecutionContext) -> _Matrix:
        raw_bytes = concatenate([reinterpret(context.values[vreg], np.uint8) for vreg in vregs])
        poison = _joined_poison(context, vregs)
        if poison is not None:
            poison = poison.repeat(layout.slots // poison.shape[3] or 1, axis=3)
            poison = gather(context.spread(poison), lane_map(layout).positions)
        return read(context.spread(raw_bytes)), poison

    return matrix


def _from_lds(
    decoder: Decoder, found: Statement, position: int, atom: MmaOp, role: str, is_transposed: bool
) -> _Source:
    call = found.call
    (operand,) = found.operands(position)
    what = f"the descriptor of {role.upper()}"
    if operand.type.name != "i64":
        raise found.refusal(f"{what} must be an i64")
    vreg = decoder.use(operand)
    dtype = getattr(atom, f"{role}_dtype")
    rows = atom.m if role == "a" else opcode_shape(found.opcode)[1]

    def for_each_wave(elements: Array, waves: int) -> Array:
        """From each warpgroup's elements in the order read, to each wave's operand."""
        lines = elements.reshape(*elements.shape[:2], atom.k if is_transposed else rows, -1)
        by_row = lines.swapaxes(2, 3) if is_transposed else lines
        wave = np.arange(waves)
        warpgroup = np.minimum(wave // WARPGROUP_WAVES, by_row.shape[1] - 1)
        if role == "b":
            return (by_row if by_row.shape[1] == 1 else by_row[:, warpgroup]).swapaxes(2, 3)
        quarters = by_row.reshape(*by_row.shape[:2], WARPGROUP_WAVES, _WAVE_ROWS, atom.k)
        return quarters[:, warpgroup, wave % WARPGROUP_WAVES]

    def matrix(context: ExecutionContext) -> _Matrix:
        descriptor = _warpgroup_uniform(context, call, vreg, what)
        reading = replace(context, mask=context.waves(), has_lanes=False)
        for rule, broken in descriptors.broken_rules(descriptor).items():
            if index := reading.first(broken):
                raise reading.fault(call, index, f"{what} {rule}")
        address = descriptors.chunk_addresses(descriptor, rows, is_transposed)
        raw_bytes, poison = lds_of(context).read_for_wgmma(reading, call, address)
        if dtype in ARRAY_TYPES:
            values = raw_bytes.view(ARRAY_TYPES[dtype]).astype(np.float64)
        else:
            values = minifloats.code_values(dtype).take(raw_bytes)
        waves = context.batch.shape.waves
        if poison is not None:
            poison = for_each_wave(regroup_poison(poison, values.shape[3]), waves)
        return for_each_wave(values, waves), poison

    return matrix


def _warpgroup_uniform(context: ExecutionContext, call: Instruction, vreg: int, what: str) -> Array:
    context.refuse_poison(call, context.poison[vreg], what)
    value = context.values[vreg]
    leaders = np.arange(value.shape[1]) // WARPGROUP_WAVES * WARPGROUP_WAVES
    if index := context.first(value != value[:, leaders, :1]):
        raise context.fault(call, index, f"{what} differs between the lanes of a warpgroup")
    first: Array = value[:, :, :1]
    return first[:, :1] if (first == first[:, :1]).all() else first


def _multiply_add(
    decoder: Decoder,
    found: Statement,
    atom: MmaOp,
    sources: tuple[_Source, _Source],
    start: list[Operand],
    sign: int = 1,
) -> Step:
    """The step for `D = sign * A @ B + C`. C is the registers `start`, or zero without any."""
    found.require_writes_outputs()
    call = found.call
    dtype = ARRAY_TYPES[atom.d_dtype]
    vregs = _fragment_vregs(decoder, found, start, atom, "c")
    out = decoder.result(call)
    _, n, _ = opcode_shape(found.opcode)
    in_atom = lane_map(_of_one_wave(atom.d_layout())).elements[:, : atom.d_frag_len * n // atom.n]
    elements = in_atom // atom.n * n + in_atom % atom.n
    held_as = call.type.members[0].dtype

    def step(context: ExecutionContext) -> None:
        (a, a_poison), (b, b_poison) = (source(context) for source in sources)
        total = gather(a @ b if sign > 0 else -(a @ b), elements)
        if vregs:
            total = total + concatenate([context.values[vreg].view(dtype) for vreg in vregs])
        result = total.astype(np.int64).astype(dtype) if dtype.kind == "i" else narrow(total, dtype)
        poisons = [_joined_poison(context, vregs)]
        if a_poison is not None:
            poisons.append(a_poison.max(axis=3).take(elements // n, axis=2))
        if b_poison is not None:
            poisons.append(b_poison.max(axis=2).take(elements % n, axis=2))
        _set_registers(context, call, out, result.view(held_as), merge_poison(poisons))

    return step


def _set_registers(
    context: ExecutionContext, call: Instruction, out: int, result: Array, poison: Array | None
) -> None:
    each = [np.s_[..., n : n + 1] for n in range(result.shape[3])]
    poisons = [None if poison is None else poison_or_none(poison[register]) for register in each]
    set_outputs(context, call, out, [result[register] for register in each], poisons)


@statement(f"mma.sync.aligned.{_SHAPE}.row.col(.{_TYPE}){{4}}")
def _mma_sync(decoder: Decoder, found: Statement) -> Step:
    atom = _find_atom(decoder, found, "mma_sync")
    found.require_arguments(atom.d_frag_len, atom.a_frag_len, atom.b_frag_len, atom.c_frag_len)
    a, b = (_from_registers(decoder, found, n, atom, role) for n, role in ((1, "a"), (2, "b")))
    multiply = _multiply_add(decoder, found, atom, (a, b), found.operands(3))

    def step(context: ExecutionContext) -> None:
        context.require_whole_waves(found.call, "a matrix instruction")
        multiply(context)

    return step


@statement(f"wgmma.mma_async.sync.aligned.{_SHAPE}(.{_TYPE}){{3}}")
def _wgmma(decoder: Decoder, found: Statement) -> Step:
    atom = _find_atom(decoder, found, "wgmma")
    a_in_lds = [len(argument) for argument in found.arguments[1:2]] == [1]
    names = ["scale_d"]
    if atom.d_dtype != "i32":
        names += ["scale_a", "scale_b"]
    if atom.a_dtype.bits == 16:
        names += ["trans_a", "trans_b"] if a_in_lds else ["trans_b"]
    registers = atom.d_frag_len * opcode_shape(found.opcode)[1] // atom.n
    found.require_arguments(registers, 1 if a_in_lds else 4, 1, *[1] * len(names))
    flags = {name: found.literal(3 + n) for n, name in enumerate(names)}
    for name, value in flags.items():
        if value not in ((-1, 1) if name in ("scale_a", "scale_b") else (0, 1)):
            raise found.refusal(f"{name} cannot be {value}")
    if a_in_lds:
        a = _from_lds(decoder, found, 1, atom, "a", bool(flags.get("trans_a")))
    else:
        a = _from_registers(decoder, found, 1, atom, "a")
    b = _from_lds(decoder, found, 2, atom, "b", bool(flags.get("trans_b")))
    start = found.operands(0) if flags["scale_d"] else []
    sign = flags.get("scale_a", 1) * flags.get("scale_b", 1)
    multiply = _multiply_add(decoder, found, atom, (a, b), start, sign)

    def step(context: ExecutionContext) -> None:
        require_whole_warpgroups(context, found.call, "wgmma")
        ordering = ordering_of(context)
        ordering.last_wgmma[ordering.active_waves(context)] = time = ordering.record(found.call)
        ordering.wgmma_shapes[time] = opcode_shape(found.opcode)
        multiply(context)

    return step


@statement("wgmma.(fence|commit_group|wait_group).sync.aligned")
def _wgmma_control(decoder: Decoder, found: Statement) -> Step:
    call = found.call
    kind = found.opcode.split(".")[1]
    if kind == "wait_group":
        found.require_arguments(1)
        allowed = found.literal(0)
    else:
        found.require_arguments()
        allowed = 0

    def step(context: ExecutionContext) -> None:
        require_whole_warpgroups(context, call, "wgmma")
        ordering = ordering_of(context)
        time = ordering.record(call)
        if kind == "fence":
            ordering.last_wgmma_fence[ordering.active_waves(context)] = time
        elif kind == "commit_group":
            ordering.issue_copy(context, "wgmma")
        else:
            ordering.wait_for_copies(context, "wgmma", allowed)

    return step


def _matrix_positions(opcode: str, count: int) -> Array:
    """For each half of each lane's registers, its place among the rows that lanes address."""
    lane, register, half = np.ogrid[:32, :count, :2]
    row = lane // 4
    column = lane % 4 * 2 + half
    if ".trans" in opcode:
        row, column = column, row
    return np.asarray((8 * register + row) * 8 + column).reshape(32, -1)


@statement("ldmatrix.sync.aligned.m8n8.x[124](.trans)?.shared(::cta)?.b16")
def _load_matrices_in_ptx(decoder: Decoder, found: Statement) -> Step:
    found.require_arguments(int(found.opcode.split(".")[4][1]), 1)
    found.require_writes_outputs()
    return _load_matrices(decoder, found.call, found.opcode, found.operands(1)[0])


@RULES.add(
    *(f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{n}{t}.b16" for n in "124" for t in ("", ".trans"))
)
def _load_matrices_by_intrinsic(decoder: Decoder, call: Instruction) -> Step:
    if call.operands[0].type.space != LDS:
        raise Unsupported(call, "the simulator runs ldmatrix only on a pointer to LDS")
    return _load_matrices(decoder, call, call.detail.removeprefix("llvm.nvvm."), call.operands[0])


def _load_matrices(decoder: Decoder, call: Instruction, opcode: str, row: Operand) -> Step:
    """Run ldmatrix. Lanes `8 * i` and up address the rows of matrix `i`, and each gets a pair."""
    count = int(opcode.split(".")[4][1])
    vreg = decoder.use(row)
    out = decoder.result(call)
    held_as = (call.type.members[0] if call.type.kind == "struct" else call.type).dtype
    positions = _matrix_positions(opcode, count)

    def step(context: ExecutionContext) -> None:
        context.require_whole_waves(call, "ldmatrix")
        mask = context.mask if count == 4 else intersect(context.mask, 8 * count > _LANE)
        address = context.spread(address_in(replace(context, mask=mask), call, vreg, 16))
        rows = replace(context, mask=mask, has_lanes=False)
        raw_bytes, poison = context.state.lds.read(rows, call, address, 16, mask)
        if poison is not None:
            poison = regroup_poison(gather(regroup_poison(poison, 8), positions), count)
        words = gather(raw_bytes.view(np.uint16), positions).view(np.uint32)
        _set_registers(context, call, out, words.view(held_as), poison)

    return step


@statement("stmatrix.sync.aligned.m8n8.x[124](.trans)?.shared(::cta)?.b16")
def _store_matrices(decoder: Decoder, found: Statement) -> Step:
    """Run stmatrix, the inverse of ldmatrix."""
    call = found.call
    count = int(found.opcode.split(".")[4][1])
    found.require_arguments(1, count)
    if any(operand.type.bits * operand.type.length != 32 for operand in found.operands(1)):
        raise found.refusal("its registers must have 32 bits")
    place, *vregs = decoder.uses(found.operands(0) + found.operands(1))
    # Lanes past the last row address nothing, and are given the first rows again.
    sources = np.resize(np.argsort(_matrix_positions(found.opcode, count), axis=None), (32, 8))

    def step(context: ExecutionContext) -> None:
        context.require_whole_waves(call, "stmatrix")
        mask = context.mask if count == 4 else intersect(context.mask, 8 * count > _LANE)
        address = context.spread(address_in(replace(context, mask=mask), call, place, 16))
        halves = concatenate([reinterpret(context.values[vreg], np.uint16) for vreg in vregs])
        raw_bytes = reinterpret(gather(context.spread(halves), sources), np.uint8)
        poison = _joined_poison(context, vregs)
        if poison is not None:
            poison = gather(context.spread(regroup_poison(poison, count)), sources // 2)
            poison = poison.repeat(2, axis=3)
        context.state.lds.write(replace(context, mask=mask), call, address, raw_bytes, mask, poison)
        lds_of(context).note_wave_store(context)

    return step
