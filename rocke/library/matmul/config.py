"""A matmul kernel's identity: every option, as one name that a person can read and type."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from rocke.errors import InputError
from rocke.formats import ScaleLayout
from rocke.library.matmul.methods import METHOD_NAMES

_NUMBER = r"[1-9]\d{0,5}"
_LAYOUT = "|".join(ScaleLayout)
_NAME = re.compile(
    rf"(?P<method>{'|'.join(METHOD_NAMES)})"
    rf"-(?P<bm>{_NUMBER})x(?P<bn>{_NUMBER})x(?P<bk>{_NUMBER})"
    rf"-w(?P<waves>{_NUMBER})-s(?P<stages>{_NUMBER})"
    rf"(?P<swaps>-swap)?(?:-band(?P<band>{_NUMBER}))?(?:-xcd(?P<chiplets>{_NUMBER}))?"
    rf"(?:-split(?P<split_k>{_NUMBER})|-stream(?P<stream_k>{_NUMBER})"
    rf"|-parts(?P<parts>{_NUMBER})|-persistent(?P<workers>{_NUMBER}))?"
    rf"(?:-a:(?P<a_layout>{_LAYOUT}))?(?:-b:(?P<b_layout>{_LAYOUT}))?",
    re.ASCII,
)

# The options that a name leaves out while they have their defaults.
_OPTION_LABELS = {
    "band": "band",
    "chiplets": "xcd",
    "split_k": "split",
    "stream_k": "stream",
    "parts": "parts",
    "workers": "persistent",
    "a_layout": "a:",
    "b_layout": "b:",
}


class Config(NamedTuple):
    method: str
    bm: int
    bn: int
    bk: int
    waves: int
    stages: int
    band: int = 1
    chiplets: int = 1
    split_k: int = 1
    stream_k: int = 0
    """How many workgroups share all the K steps; 0 without Stream-K."""
    a_layout: ScaleLayout = ScaleLayout.COMPACT
    b_layout: ScaleLayout = ScaleLayout.COMPACT
    swaps: bool = False
    """Whether instructions compute the transposed result, with b as their first operand."""
    parts: int = 1
    """As `split_k`, but the last workgroup to finish its part of a tile adds them up."""
    workers: int = 0
    """How many workgroups take the tiles in turn; 0 if each has its own."""

    @property
    def k_parts(self) -> int:
        """However they are added up."""
        return max(self.split_k, self.parts)

    def __str__(self) -> str:
        name = f"{self.method}-{self.bm}x{self.bn}x{self.bk}-w{self.waves}-s{self.stages}"
        name += "-swap" if self.swaps else ""
        for field, label in _OPTION_LABELS.items():
            value = getattr(self, field)
            if value != self._field_defaults[field]:
                name += f"-{label}{value}"
        return name

    @staticmethod
    def parse(name: object) -> Config:
        found = _NAME.fullmatch(name) if isinstance(name, str) else None
        if found is None:
            raise InputError(
                f"{name!r:.100} names no matmul kernel",
                fix='take a name from plan.explain(), such as "native-128x128x128-w4-s2"',
            )
        texts = {field: text for field, text in found.groupdict().items() if text is not None}
        values: dict[str, Any] = {"method": texts.pop("method")}
        values["swaps"] = bool(texts.pop("swaps", ""))
        for field, text in texts.items():
            values[field] = ScaleLayout(text) if field.endswith("_layout") else int(text)
        return Config(**values)
