"""Pictures of a lane layout, for the terminal and as SVG.

Both show the matrix. Neighbours that one lane holds in consecutive slots merge into one cell.
"""

from __future__ import annotations

from collections.abc import Collection
from html import escape
from typing import NamedTuple

from rocke.catalog import MmaOp
from rocke.layout.lane import REGISTER_BITS, Position

_AXES = {
    "a": ("m", "k"),
    "b": ("k", "n"),
    "c": ("m", "n"),
    "d": ("m", "n"),
    "a_scale": ("m", "block"),
    "b_scale": ("n", "block"),
}
# One colour for each 16 lanes, in two shades that alternate from lane to lane.
_FILLS = (
    ("#cfe3f7", "#b7d4f2"),
    ("#fde2c2", "#fbd1a0"),
    ("#d3edcf", "#bce3b6"),
    ("#ecd9f2", "#e0c3ea"),
)
_INK, _FAINT_INK, _MARK = "#1c2430", "#566170", "#c4001a"
_LEFT = 76
_TOP = 104


class Cell(NamedTuple):
    row: int
    col: int
    first: Position


def _span(first: int, count: int) -> str:
    return str(first) if count == 1 else f"{first}-{first + count - 1}"


def _fill(lane: int) -> str:
    return _FILLS[lane // 16 % len(_FILLS)][lane % 2]


class Drawing:
    def __init__(self, op: MmaOp, role: str, select: int) -> None:
        self.op = op
        self.layout = op.layout(role, select)
        self._role = role
        self._select = select
        self._height = self._vector_length(0)
        self._width = self._vector_length(1)
        rows, cols = self.layout.shape
        self._grid = [
            [Cell(r, c, self.layout.positions(r, c)[0]) for c in range(0, cols, self._width)]
            for r in range(0, rows, self._height)
        ]

    def _vector_length(self, axis: int) -> int:
        """How many neighbours along an axis always lie in consecutive slots of one lane."""
        layout = self.layout
        length = 1
        for bit, basis in enumerate(layout.slot):
            others = layout.slot[bit + 1 :] + layout.lane
            adjacent = (length, 0) if axis == 0 else (0, length)
            if basis != adjacent or layout.origin[1] & length:
                break
            if any(other and other[axis] & length for other in others):
                break
            length *= 2
        return length

    def _title(self) -> str:
        select = f", select {self._select}" if self._role.endswith("_scale") else ""
        return f"{self.op.op_id}: {self._role}[{', '.join(_AXES[self._role])}]{select}"

    def _notes(self) -> list[str]:
        layout = self.layout
        registers = "1 register" if layout.registers == 1 else f"{layout.registers} registers"
        size = "{}x{}".format(*layout.shape)
        notes = [f"{size} elements of {layout.bits} bits, in {registers} of {layout.lanes} lanes."]
        if layout.copies > 1:
            lanes = " and ".join(str(lane) for lane, _ in layout.positions(0, 0))
            notes.append(
                f"The first of {layout.copies} copies is shown: (0, 0) is in lanes {lanes}."
            )
        if None in layout.slot:
            low = layout.register_bit(layout.origin[1])[1]
            notes.append(f"Other slots are unused; (0, 0) is in bits {_span(low, layout.bits)}.")
        if layout.single_source:
            notes.append("Only one source supports this layout.")
        return notes

    def print(self) -> None:
        from rich.console import Console
        from rich.text import Text

        console = Console(highlight=False, markup=False, soft_wrap=True)
        down, across = _AXES[self._role]
        length = self._height * self._width
        key = "Each cell is lane:slot" + (
            f", the first of {length} slots in a row." if length > 1 else "."
        )
        console.print("\n".join([self._title(), *self._notes(), key]))
        labels = [f"{down}\\{across}", *(_span(line[0].row, self._height) for line in self._grid)]
        headings = [_span(cell.col, self._width) for cell in self._grid[0]]
        margin = max(map(len, labels))
        pitch = 1 + max(len(f"{self.layout.lanes - 1}:{self.layout.slots - 1}"), len(headings[-1]))
        band = len(headings)
        while band > 1 and margin + 1 + band * pitch > console.width:
            band //= 2
        for start in range(0, len(headings), band):
            heading = "".join(text.rjust(pitch) for text in headings[start : start + band])
            console.print(f"\n{labels[0]:>{margin}} {heading}", style="bold")
            for label, cells in zip(labels[1:], self._grid, strict=True):
                line = Text.assemble((f"{label:>{margin}} ", "bold"))
                for _, _, (lane, slot) in cells[start : start + band]:
                    line.append(f"{lane}:{slot}".rjust(pitch), f"{_INK} on {_fill(lane)}")
                console.print(line)

    def svg(self, marked: Collection[Position] = ()) -> str:
        """The picture, with an outline around each cell that holds a marked position."""
        columns = len(self._grid[0])
        wide = columns <= 8  # Wide cells have one line of text, and narrow ones two.
        dx, dy = (112, 22) if wide else (46, 34)
        right = _LEFT + columns * dx
        bottom = _TOP + len(self._grid) * dy
        down, across = _AXES[self._role]
        notes = [*self._notes(), "L is the lane, and v counts the operand's registers from 0."]
        parts = [_text(16, 28, self._title(), 'font-size="15" font-weight="bold"', "start")]
        parts.append(_text(16, 49, notes[0], f'fill="{_FAINT_INK}"', "start"))
        parts.append(_text((_LEFT + right) // 2, _TOP - 28, across, 'font-weight="bold"'))
        parts.append(_text(20, (_TOP + bottom) // 2 + 4, down, 'font-weight="bold"'))
        faint = f'font-size="11" fill="{_FAINT_INK}"'
        for i, cell in enumerate(self._grid[0]):
            parts.append(
                _text(_LEFT + i * dx + dx // 2, _TOP - 8, _span(cell.col, self._width), faint)
            )
        elements = {self.layout.element(*position) for position in marked}
        outlined = {(at[0] // self._height, at[1] // self._width) for at in elements if at}
        for j, cells in enumerate(self._grid):
            y = _TOP + j * dy
            label = _span(cells[0].row, self._height)
            parts.append(_text(_LEFT - 8, y + dy // 2 + 4, label, faint, "end"))
            for i, cell in enumerate(cells):
                parts += self._svg_cell(cell, _LEFT + i * dx, y, dx, dy, wide)
        if borders := self._block_borders(dx, dy, right, bottom):
            parts += borders
            notes.append(f"Dark lines part the scale blocks of {self.op.scale_block_k} elements.")
        for j, i in sorted(outlined):
            box = f'x="{_LEFT + i * dx}" y="{_TOP + j * dy}" width="{dx}" height="{dy}"'
            parts.append(f'<rect {box} fill="none" stroke="{_MARK}" stroke-width="2.5"/>')
        for number, note in enumerate(notes[1:]):
            parts.append(
                _text(16, bottom + 26 + 18 * number, note, f'fill="{_FAINT_INK}"', "start")
            )
        width = max(right + 16, 32 + 10 * len(self._title()), 32 + 7 * max(map(len, notes)))
        height = bottom + 6 + 18 * len(notes)
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
                f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" '
                f'fill="{_INK}">',
                f"<title>{escape(self._title())}</title>",
                f'<rect width="{width}" height="{height}" fill="white"/>',
                *parts,
                "</svg>\n",
            ]
        )

    def _svg_cell(self, cell: Cell, x: int, y: int, dx: int, dy: int, wide: bool) -> list[str]:
        lane, slot = cell.first
        bits = self.layout.bits
        first = slot * bits // REGISTER_BITS
        last = ((slot + self._height * self._width) * bits - 1) // REGISTER_BITS
        registers = f"v{_span(first, last - first + 1)}"
        middle = x + dx // 2
        box = f'x="{x}" y="{y}" width="{dx}" height="{dy}"'
        parts = [f'<rect {box} fill="{_fill(lane)}" stroke="white"/>']
        if wide:
            return [*parts, _text(middle, y + 15, f"L{lane} {registers}")]
        small = f'font-size="10" fill="{_FAINT_INK}"'
        return [*parts, _text(middle, y + 15, f"L{lane}"), _text(middle, y + 28, registers, small)]

    def _block_borders(self, dx: int, dy: int, right: int, bottom: int) -> list[str]:
        block = self.op.scale_block_k
        if block is None or self._role not in ("a", "b"):
            return []
        starts = range(block, self.op.k, block)
        if self._role == "a":
            paths = [f"M{_LEFT + k * dx // self._width} {_TOP}V{bottom}" for k in starts]
        else:
            paths = [f"M{_LEFT} {_TOP + k * dy // self._height}H{right}" for k in starts]
        # A block that ends inside a cell gets a faint line, which leaves the label readable.
        inside = block < self._height * self._width
        style = 'stroke-opacity="0.35"' if inside else 'stroke-width="2"'
        return [f'<path d="{path}" stroke="{_INK}" {style}/>' for path in paths]


def _text(x: int, y: int, words: str, style: str = "", anchor: str = "middle") -> str:
    attributes = f'x="{x}" y="{y}" text-anchor="{anchor}" {style}'.strip()
    return f"<text {attributes}>{escape(words)}</text>"
