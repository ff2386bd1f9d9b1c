"""The instructions that convert floats of up to 8 bits to and from wider ones."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from rocke.catalog.entry import Entry, packaged_text, parse
from rocke.catalog.target import ArchTarget, stepping_of
from rocke.dtypes import DType, normalize_dtype
from rocke.validation import located, one_of

WIDE_TYPES = {"f32": DType.FP32, "f16": DType.FP16, "bf16": DType.BF16}
_ARGUMENTS = ("codes", "values", "even", "odd", "part", "power", "e8m0", "zero")
_OVERFLOWS = ("saturates", "mode", "finite-mode")


class Conversion(NamedTuple):
    """One instruction of catalogs/conversions.toml, which explains the fields."""

    direction: str
    mnemonic: str
    intrinsic: str
    targets: tuple[str, ...]
    narrow: DType
    wide: DType
    length: int
    codes: str
    arguments: tuple[str, ...]
    overflow: str
    vgprs_only: bool
    may_overlap: bool
    min_llvm: int
    source: str

    @property
    def is_scaled(self) -> bool:
        return "power" in self.arguments or "e8m0" in self.arguments


@cache
def all_conversions() -> tuple[Conversion, ...]:
    with located("catalogs/conversions.toml"):
        rows = parse(packaged_text("conversions"), ["conversion"]).items("conversion", dict)
        return tuple(each for row in rows for each in _expanded(Entry(row, Conversion._fields)))


def _expanded(row: Entry) -> Iterator[Conversion]:
    direction = one_of(row.get("direction", str), ("widen", "narrow"), "direction")
    narrow_types = row.get("narrow", dict)
    arguments = tuple(one_of(name, _ARGUMENTS, "argument") for name in row.items("arguments", str))
    overflow = ""
    if direction == "narrow":
        overflow = one_of(row.get("overflow", str), _OVERFLOWS, "kind of overflow")
    for narrow, wide in product(narrow_types, row.items("wide", str, required=True)):
        yield Conversion(
            direction=direction,
            mnemonic=row.get("mnemonic", str).format(narrow=narrow, wide=wide),
            intrinsic=row.get("intrinsic", str).format(narrow=narrow, wide=wide),
            targets=row.items("targets", str, required=True),
            narrow=normalize_dtype(narrow_types[narrow]),
            wide=WIDE_TYPES[one_of(wide, WIDE_TYPES, "wide type")],
            length=row.get("length", int),
            codes=row.get("codes", str),
            arguments=arguments,
            overflow=overflow,
            vgprs_only=row.get("vgprs_only", bool, False),
            may_overlap=row.get("may_overlap", bool, False),
            min_llvm=row.get("min_llvm", int, 0),
            source=row.get("source", str),
        )


def conversions_of(
    target: ArchTarget, direction: str, narrow: DType, llvm_version: int
) -> list[Conversion]:
    """The target's instructions that "widen" from one type, or "narrow" to it."""
    stepping = stepping_of(target)
    return [
        each
        for each in all_conversions()
        if each.narrow is narrow
        and each.direction == direction
        and target.gfx in each.targets
        and llvm_version >= each.min_llvm
        and (stepping is None or stepping.has(each.mnemonic))
    ]
