"""gfx1250's tensor copies to LDS, for two-dimensional tiles and indexed rows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction
from rocke.sim.values import Array, concatenate, entry_at, first_true, intersect

RULES = Rules()
_MAX_INDICES = 8

# Each field's descriptor group, first bit and width.
_FIELDS = {
    "count": (0, 0, 2),
    "restore, store and reserved bits": (0, 2, 28),
    "wide_indices": (0, 30, 1),
    "gathers": (0, 31, 1),
    "lds_address": (0, 32, 32),
    "global_address": (0, 64, 57),
    "reserved bits": (0, 121, 5),
    "type": (0, 126, 2),
    "multicast mask": (1, 0, 16),
    "log2_element_bytes": (1, 16, 2),
    "atomic barrier": (1, 18, 1),
    "iteration": (1, 19, 1),
    "pad_enable": (1, 20, 1),
    "pad_interval": (1, 22, 3),
    "pad_amount": (1, 25, 7),
    "tensor_columns": (1, 48, 32),
    "tensor_rows": (1, 80, 32),
    "tile_columns": (1, 112, 16),
    "tile_rows": (1, 128, 16),
    "third tile dimension": (1, 144, 16),
    "row_stride": (1, 160, 48),
}
_REQUIRED = {
    "type": 2,
    "restore, store and reserved bits": 0,
    "reserved bits": 0,
    "multicast mask": 0,
    "atomic barrier": 0,
    "iteration": 0,
    "third tile dimension": 0,
}


def _field(words: Array, start: int, width: int) -> Array:
    """Bits of a descriptor group. No field reaches into more than two words."""
    pair = words[..., start // 32 :].astype(np.uint64)
    joined = pair[..., :1] | (pair[..., 1:2] << 32) if pair.shape[3] > 1 else pair
    return np.asarray((joined >> (start % 32)) & ((1 << width) - 1)).astype(np.int64)


@RULES.add("llvm.amdgcn.tensor.load.to.lds", generations=("gfx1250",))
def _tensor_load(decoder: Decoder, call: Instruction) -> Step:
    if [operand.type.length for operand in call.operands[:2]] != [4, 8]:
        raise Unsupported(call, "a tensor descriptor starts with groups of 4 and 8 words")
    vregs = decoder.uses(call.operands[:-1])

    def step(context: ExecutionContext) -> None:
        for vreg in vregs[:4]:
            context.refuse_poison(call, context.poison[vreg], "the tensor descriptor")
        groups = [
            context.require_wave_uniform(call, context.values[vreg], "the tensor descriptor")
            for vreg in vregs
        ]
        fields = {
            name: _field(groups[group], start, width)
            for name, (group, start, width) in _FIELDS.items()
        }
        waves = context.waves()
        if index := first_true(intersect(waves, fields["count"] > 1)):
            raise context.fault(call, index[:2], "the tensor descriptor's count must be 0 or 1")
        valid = intersect(waves, fields["count"] == 1)
        checks = [(f"{name} must be {n}", fields[name] != n) for name, n in _REQUIRED.items()]
        checks.append(("tile must have rows", fields["tile_rows"] == 0))
        gathers, indices = fields["gathers"] != 0, _indices(groups[2:4])
        if len(groups) > 2:
            is_set = concatenate(groups[2:]) != 0
            checks.append(("higher groups must be zero", is_set & ~gathers))
        checks += [(rule, gathers & broken) for rule, broken in _gather_checks(fields, indices)]
        row_bytes = fields["tile_columns"] << fields["log2_element_bytes"]
        checks.append(
            ("padded rows must be whole dwords", (fields["pad_enable"] != 0) & (row_bytes % 4 != 0))
        )
        is_half_padded = (fields["pad_amount"] == 0) != (fields["pad_interval"] == 0)
        checks.append(("pad_amount and pad_interval must both be zero, or neither", is_half_padded))
        for rule, broken in checks:
            if index := first_true(valid & broken):
                message = f"the tensor descriptor's {rule}"
                raise context.fault(
                    call, index[:2], message, "only 2-D tiles and gathers are simulated"
                )
        engine = replace(context, mask=waves, has_lanes=False)
        _copy(engine, call, fields, indices, valid & (row_bytes > 0))

    return step


def _indices(groups: list[Array]) -> Array:
    """The rows that a gather names. Groups that are left out read as zeros."""
    if not groups:
        return np.zeros((1, 1, 1, _MAX_INDICES), np.int64)
    return concatenate(groups).astype(np.uint32).astype(np.int64)


def _gather_checks(fields: dict[str, Array], indices: Array) -> list[tuple[str, Array]]:
    is_used = np.arange(_MAX_INDICES) < fields["tile_rows"]
    is_outside = (is_used & (indices >= fields["tensor_rows"])).any(3, keepdims=True)
    falls = (is_used[..., 1:] & (np.diff(indices) < 0)).any(3, keepdims=True)
    return [
        ("indices must have 32 bits", fields["wide_indices"] == 0),
        (f"indices must be at most {_MAX_INDICES}", fields["tile_rows"] > _MAX_INDICES),
        # The manual promises nothing otherwise (CDNA5, 10.11.3.2).
        ("indices must be sorted if one is outside the tensor", np.asarray(is_outside & falls)),
    ]


def _copy(
    context: ExecutionContext,
    call: Instruction,
    fields: dict[str, Array],
    indices: Array,
    valid: Array,
) -> None:
    """Move each wave's tile as equal pieces, which take the place of lanes."""
    state = context.state
    log2_bytes = fields["log2_element_bytes"]
    if not valid.any():
        state.ordering.issue_load(context, "tensorcnt")
        return
    row_bytes = np.where(valid, fields["tile_columns"] << log2_bytes, 16)
    tile_bytes = np.where(valid, row_bytes * fields["tile_rows"], 0)
    if index := first_true(tile_bytes > state.lds.size):
        message = f"a tile of {entry_at(tile_bytes, index)} bytes is larger than the kernel's LDS"
        raise context.fault(call, index[:2], message)
    filled_bytes = np.minimum(fields["tensor_columns"] << log2_bytes, row_bytes)
    interval = 8 << fields["pad_interval"]
    is_padded = fields["pad_enable"] != 0
    padding = np.where(is_padded, 4 * (fields["pad_amount"] + 1), 0)

    def largest_piece(*lengths: Array) -> int:
        """The largest power of two, up to 16, that divides these lengths in every valid wave."""
        in_use = (np.where(valid, length, 0) for length in lengths)
        return math.gcd(16, *(int(np.bitwise_or.reduce(length, axis=None)) for length in in_use))

    def pieces(size: int) -> Array:
        return np.arange(0, tile_bytes.max(), size).reshape(1, 1, -1, 1)

    lds_piece = largest_piece(row_bytes, np.where(is_padded, interval, 0))
    piece = math.gcd(lds_piece, largest_piece(filled_bytes))
    row, column = np.divmod(pieces(piece), row_bytes)
    if fields["gathers"].any():
        named = np.take_along_axis(indices, np.minimum(row, _MAX_INDICES - 1), axis=3)
        row = np.where(fields["gathers"], named, row)
    inside = (pieces(piece) < tile_bytes) & (row < fields["tensor_rows"]) & (column < filled_bytes)
    source = fields["global_address"] + ((row * fields["row_stride"]) << log2_bytes) + column
    source = source + np.zeros(inside.shape, np.int64)
    data = state.global_memory.read(context, call, source, piece, inside)

    position = pieces(lds_piece)
    address = fields["lds_address"] + position + position // interval * padding
    data = data.reshape(*data.shape[:2], -1, lds_piece)
    state.lds.write(context, call, address, data, position < tile_bytes, counter="tensorcnt")
