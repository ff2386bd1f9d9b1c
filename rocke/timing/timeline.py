"""Draws what each wave does during one iteration, as text and as SVG."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import groupby
from textwrap import wrap
from typing import NamedTuple

from rocke.timing.causes import Cause


class Stretch(NamedTuple):
    start: int
    stop: int
    cause: Cause | None
    """None in the row of a matrix unit, where it means busy."""


class Row(NamedTuple):
    label: str
    stretches: list[Stretch]
    cycles: int


class _Look(NamedTuple):
    letter: str
    colour: str
    meaning: str


_MATRIX = _Look("M", "#1b9e77", "matrix")
_VECTOR = _Look("v", "#7570b3", "vector")
_SCALAR = _Look("s", "#a6761d", "scalar")
_LOOKS = {
    None: _Look("#", "#00563f", "matrix unit busy"),
    Cause.MATRIX: _MATRIX,
    Cause.MATRIX_BUSY: _MATRIX,
    Cause.SCALE_FETCH: _MATRIX,
    Cause.VECTOR: _VECTOR,
    Cause.DEPENDENCY: _VECTOR,
    Cause.PACKED: _Look("p", "#e7298a", "packed fp32"),
    Cause.SCALAR: _SCALAR,
    Cause.NOP: _SCALAR,
    Cause.LDS_ISSUE: _Look("d", "#e66101", "LDS access"),
    Cause.LDS_QUEUE: _Look("D", "#b2182b", "LDS queue full"),
    Cause.LDS_WAIT: _Look("-", "#fdd49e", "waiting for LDS"),
    Cause.MEMORY_ISSUE: _Look("g", "#2b8cbe", "global access"),
    Cause.MEMORY_QUEUE: _Look("G", "#08306b", "global queue full"),
    Cause.MEMORY_WAIT: _Look("~", "#bdd7e7", "waiting for global memory"),
    Cause.BARRIER: _Look("|", "#d9d9d9", "barrier"),
}

_LABEL_PIXELS = 110
_PLOT_PIXELS = 1000
_ROW_PIXELS = 16
_LEGEND_COLUMNS = 5
_CAPTION_LETTERS = 150


def _used_looks(rows: Sequence[Row]) -> list[_Look]:
    used = {_LOOKS[stretch.cause] for row in rows for stretch in row.stretches}
    return [look for look in dict.fromkeys(_LOOKS.values()) if look in used]


def as_text(rows: Sequence[Row], columns: int) -> str:
    """A letter stands for what fills most of its cycles."""
    label_width = max(len(row.label) for row in rows) + 1
    columns = min(max(columns - label_width, 1), rows[0].cycles)
    lines = [f"{row.label:<{label_width}}{_letters(row, columns)}".rstrip() for row in rows]
    legend = ", ".join(f"{look.letter} {look.meaning}" for look in _used_looks(rows))
    scale = f"One letter is {rows[0].cycles / columns:.3g} cycles: {legend}."
    return "\n".join([*lines, *wrap(scale, label_width + max(columns, 40))])


def _letters(row: Row, columns: int) -> str:
    width = row.cycles / columns
    shares: list[dict[str, float]] = [defaultdict(float) for _ in range(columns)]
    for start, stop, cause in row.stretches:
        for column in range(int(start / width), min(int(stop / width) + 1, columns)):
            overlap = min(stop, (column + 1) * width) - max(start, column * width)
            shares[column][_LOOKS[cause].letter] += overlap
    for share in shares:
        share[" "] = width - sum(share.values())
    return "".join(max(share, key=share.__getitem__) for share in shares)


def as_svg(rows: Sequence[Row], captions: Sequence[str]) -> str:
    lines = [line for caption in captions for line in wrap(caption, _CAPTION_LETTERS)]
    parts = [_text(4, number, line) for number, line in enumerate(lines)]
    cycles, top = rows[0].cycles, len(lines) + 1
    for number, row in enumerate(rows, top):
        parts.append(_text(4 if row.label[0] != " " else 16, number, row.label.strip()))
        for look, start, stop in _merged(row):
            left, width = _PLOT_PIXELS * start / cycles, _PLOT_PIXELS * (stop - start) / cycles
            tip = f"{look.meaning}: cycles {start} to {stop}"
            parts.append(_box(_LABEL_PIXELS + left, number, width, look.colour, tip))
    axis = top + len(rows)
    parts += [
        _text(_LABEL_PIXELS + _PLOT_PIXELS * quarter / 4, axis, f"{cycles * quarter // 4}")
        for quarter in range(5)
    ]
    parts.append(_text(4, axis, "cycle"))
    looks = _used_looks(rows)
    for index, look in enumerate(looks):
        left = _LABEL_PIXELS + index % _LEGEND_COLUMNS * _PLOT_PIXELS / _LEGEND_COLUMNS
        number = axis + 2 + index // _LEGEND_COLUMNS
        parts.append(_box(left, number, 12, look.colour, look.meaning))
        parts.append(_text(left + 16, number, look.meaning))
    height = _ROW_PIXELS * (axis + 4 + len(looks) // _LEGEND_COLUMNS)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LABEL_PIXELS + _PLOT_PIXELS + 50}"'
        f' height="{height}" font-family="sans-serif" font-size="12">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>", ""])


def _merged(row: Row) -> list[tuple[_Look, int, int]]:
    merged: list[tuple[_Look, int, int]] = []
    for look, stretches in groupby(row.stretches, lambda stretch: _LOOKS[stretch.cause]):
        for start, stop, _ in stretches:
            if merged and merged[-1][0] is look and merged[-1][2] == start:
                start = merged.pop()[1]
            merged.append((look, start, stop))
    return merged


def _text(left: float, row: int, text: str) -> str:
    return f'<text x="{left:.0f}" y="{_ROW_PIXELS * row + 13}">{escape(text)}</text>'


def _box(left: float, row: int, width: float, colour: str, tip: str) -> str:
    return (
        f'<rect x="{left:.1f}" y="{_ROW_PIXELS * row + 2}" width="{width:.1f}"'
        f' height="{_ROW_PIXELS - 2}" fill="{colour}"><title>{tip}</title></rect>'
    )
