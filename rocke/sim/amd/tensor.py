"""gfx1250's tensor copies to LDS, for two-dimensional tiles."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from rocke.sim.decoder import Decoder, Rules, Step, Unsupported
from rocke.sim.llvm.program import Instruction
from rocke.sim.strand import Strand
from rocke.sim.values import Array, both, concatenate, first_true, pick

RULES = Rules()

# Each field's descriptor group, first bit and width.
_FIELDS = {
    "count": (0, 0, 2),
    "restore, store and reserved bits": (0, 2, 28),
    "gather mode": (0, 31, 1),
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
    "gather mode": 0,
    "reserved bits": 0,
    "multicast mask": 0,
    "atomic barrier": 0,
    "iteration": 0,
    "third tile dimension": 0,
}


def _field(words: Array, start: int, width: int) -> Array:
    """Bits of a descriptor group. No field reaches into more than two words."""
    pair = words[..., start // 32 :].astype(np.uint64)
    joined = pair[..., :1] | pair[..., 1:2] << 32 if pair.shape[3] > 1 else pair
    return np.asarray(joined >> start % 32 & (1 << width) - 1).astype(np.int64)


@RULES.add("llvm.amdgcn.tensor.load.to.lds", generations=("gfx1250",))
def _tensor_load(decoder: Decoder, call: Instruction) -> Step:
    if [operand.type.length for operand in call.operands[:2]] != [4, 8]:
        raise Unsupported(call, "a tensor descriptor starts with groups of 4 and 8 words")
    slots = decoder.uses(call.operands[:-1])

    def step(strand: Strand) -> None:
        for slot in slots[:2]:
            strand.refuse_poison(call, strand.poison[slot], "the tensor descriptor")
        groups = [
            strand.require_wave_uniform(call, strand.values[slot], "the tensor descriptor")
            for slot in slots
        ]
        fields = {name: _field(groups[g], at, width) for name, (g, at, width) in _FIELDS.items()}
        waves = strand.waves()
        if index := first_true(both(waves, fields["count"] > 1)):
            raise strand.fault(call, index[:2], "the tensor descriptor's count must be 0 or 1")
        valid = both(waves, fields["count"] == 1)
        checks = [(f"{name} must be {n}", fields[name] != n) for name, n in _REQUIRED.items()]
        checks.append(("tile must have rows", fields["tile_rows"] == 0))
        if len(groups) > 2:
            checks.append(("higher groups must be zero", concatenate(groups[2:]) != 0))
        row_bytes = fields["tile_columns"] << fields["log2_element_bytes"]
        checks.append(
            ("padded rows must be whole dwords", row_bytes % 4 * fields["pad_enable"] != 0)
        )
        is_half_padded = (fields["pad_amount"] == 0) != (fields["pad_interval"] == 0)
        checks.append(("pad_amount and pad_interval must both be zero, or neither", is_half_padded))
        for rule, broken in checks:
            if index := first_true(valid & broken):
                fact = f"the tensor descriptor's {rule}"
                raise strand.fault(call, index[:2], fact, "only plain 2-D tiles are simulated")
        engine = replace(strand, mask=waves, has_lanes=False)
        _copy(engine, call, fields, valid & (row_bytes > 0))

    return step


def _copy(strand: Strand, call: Instruction, fields: dict[str, Array], valid: Array) -> None:
    """Move each wave's tile as equal pieces, which take the place of lanes."""
    batch, log2_bytes = strand.batch, fields["log2_element_bytes"]
    if not valid.any():
        batch.ordering.issue_load(strand, "tensorcnt")
        return
    row_bytes = np.where(valid, fields["tile_columns"] << log2_bytes, 16)
    tile_bytes = valid * row_bytes * fields["tile_rows"]
    if index := first_true(tile_bytes > batch.lds.size):
        fact = f"a tile of {pick(tile_bytes, index)} bytes is larger than the kernel's LDS"
        raise strand.fault(call, index[:2], fact)
    filled_bytes = np.minimum(fields["tensor_columns"] << log2_bytes, row_bytes)
    interval = 8 << fields["pad_interval"]
    padding = fields["pad_enable"] * 4 * (fields["pad_amount"] + 1)

    def largest_piece(*lengths: Array) -> int:
        return math.gcd(16, *(int(np.bitwise_or.reduce(valid * n, axis=None)) for n in lengths))

    def pieces(size: int) -> Array:
        return np.arange(0, tile_bytes.max(), size).reshape(1, 1, -1, 1)

    lds_piece = largest_piece(row_bytes, interval * fields["pad_enable"])
    piece = math.gcd(lds_piece, largest_piece(filled_bytes))
    row, column = np.divmod(pieces(piece), row_bytes)
    inside = (pieces(piece) < tile_bytes) & (row < fields["tensor_rows"]) & (column < filled_bytes)
    source = fields["global_address"] + (row * fields["row_stride"] << log2_bytes) + column
    source = source + np.zeros(inside.shape, np.int64)
    data = batch.memory.read(strand, call, source, piece, inside)

    position = pieces(lds_piece)
    address = fields["lds_address"] + position + position // interval * padding
    data = data.reshape(*data.shape[:2], -1, lds_piece)
    batch.lds.write(strand, call, address, data, position < tile_bytes, counter="tensorcnt")
