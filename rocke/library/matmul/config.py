"""A matmul kernel's identity: every option, as one name that a person can read and type."""

from __future__ import annotations

import re
from typing import NamedTuple

from rocke.errors import InputError
from rocke.formats import ScaleLayout
from rocke.library.matmul.methods import METHOD_NAMES

_NUMBER = r"[1-9]\d{0,5}"
_LAYOUT = "|".join(ScaleLayout)
_NAME = re.compile(
    rf"({'|'.join(METHOD_NAMES)})-({_NUMBER})x({_NUMBER})x({_NUMBER})-w({_NUMBER})-s({_NUMBER})"
    rf"(?:-band({_NUMBER}))?(?:-xcd({_NUMBER}))?(?:-(?:split({_NUMBER})|stream({_NUMBER})))?"
    rf"(?:-a:({_LAYOUT}))?(?:-b:({_LAYOUT}))?",
    re.ASCII,
)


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

    def __str__(self) -> str:
        labels = ("band", "xcd", "split", "stream", "a:", "b:")
        options = [
            f"-{label}{getattr(self, field)}"
            for label, (field, usual) in zip(labels, self._field_defaults.items(), strict=True)
            if getattr(self, field) != usual
        ]
        tile = f"{self.bm}x{self.bn}x{self.bk}"
        return f"{self.method}-{tile}-w{self.waves}-s{self.stages}{''.join(options)}"

    @staticmethod
    def parse(name: object) -> Config:
        found = _NAME.fullmatch(name) if isinstance(name, str) else None
        if found is None:
            raise InputError(
                f"{name!r:.100} names no matmul kernel",
                fix='take a name from plan.explain(), such as "native-128x128x128-w4-s2"',
            )
        method, *texts, a_layout, b_layout = found.groups()
        usual = (0, 0, 0, 0, 0, 1, 1, 1, 0)
        bm, bn, bk, waves, stages, band, chiplets, split_k, stream_k = (
            int(text or default) for text, default in zip(texts, usual, strict=True)
        )
        return Config(
            method, bm, bn, bk, waves, stages, band, chiplets, split_k, stream_k
        )._replace(
            a_layout=ScaleLayout(a_layout or "compact"), b_layout=ScaleLayout(b_layout or "compact")
        )
