"""Where an iteration copies, patches and reads a load that has bands.

Iteration 0 copies the last band of the first wide tile, so that tile is complete when it is read.
"""

from __future__ import annotations

from collections.abc import Sequence

from rocke.integers import trailing_zeros
from rocke.ir.builder import IRBuilder
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.nodes import Value
from rocke.passes.staging.row_indices import LaidOut


class BandPlaces:
    def __init__(self, ir: IRBuilder, plan: CopyPlan, iteration: Value | None) -> None:
        assert plan.bands and iteration
        self.ir = ir
        self.plan = plan
        self.count, self.tiles = plan.bands
        self.iteration = iteration

    def _band(self, tiles: int) -> Value:
        """The number of the band to copy, among those of so many wide tiles."""
        copied = self.ir.op("add", self.iteration, self.count - 1)
        return self.ir.op("and", copied, self.count * tiles - 1)

    def copied_origin(self, origin: Sequence[Value]) -> list[Value]:
        """Given that of the iteration's own tile."""
        ir, shared, band, moved = self.ir, self.plan.shared, self._band(1), list(origin)
        along, across = shared.axis - 2, -1 - shared.axis
        steps_ahead, width = ir.op("sub", self.count - 1, band), shared.shape[along] // self.count
        if origin[across].is_tile:
            moved[across] = self._indices_of(band, origin[across])
        else:
            moved[across] = ir.op("add", origin[across], ir.op("mul", band, shared.rows))
        moved[along] = ir.op("add", origin[along], ir.op("mul", steps_ahead, width))
        return moved

    def _indices_of(self, band: Value, indices: Value) -> Value:
        """A thread holds the indices of its rows in every band, and chooses among them."""
        assert indices.layout
        tiles, rows = LaidOut(self.ir, indices.layout), self.plan.shared.rows
        parts = [
            tiles.op("slice", indices, axis=0, start=start, size=rows)
            for start in range(0, self.count * rows, rows)
        ]
        for bit in range(trailing_zeros(self.count)):
            is_odd = tiles.full(self.ir.op("ne", self.ir.op("and", band, 1 << bit), 0), rows)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [tiles.op("where", is_odd, odd, even) for even, odd in pairs]
        return parts[0]

    def copied_offset(self) -> Value:
        return self.ir.op("mul", self._band(self.tiles), self.plan.shared.size_bytes)

    def _step(self) -> Value:
        return self.ir.op("and", self.iteration, self.count - 1)

    def is_first_step(self) -> Value:
        return self.ir.op("eq", self._step(), 0)

    def read_offset(self) -> Value:
        ir, shared = self.ir, self.plan.shared
        first_band = ir.op("and", self.iteration, self.count * (self.tiles - 1))
        column_bytes = ir.op("mul", self._step(), shared.row_bytes // self.count)
        return ir.op("add", ir.op("mul", first_band, shared.size_bytes), column_bytes)
