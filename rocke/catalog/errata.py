"""Known faults of the hardware and of LLVM, with their cures and checks."""

from functools import cache
from typing import NamedTuple

from rocke.catalog.entry import Entry, checked_name, packaged_text, parse
from rocke.catalog.target import ArchTarget, known_arches
from rocke.validation import located, one_of

EVIDENCE = ("emulated", "compiled", "reported", "documented")
EVERY_AMD_TARGET = "AMD"


class Erratum(NamedTuple):
    """One row of catalogs/errata.toml, which explains the fields."""

    name: str
    targets: tuple[str, ...]
    llvm: tuple[int, ...]
    fixed_in: int | None
    fault: str
    cure: str
    rule: str
    pattern: str
    limit: int
    option: str
    feature: str
    signs: tuple[str, ...]
    known_by: str
    source: str

    def is_open(self, llvm: int) -> bool:
        return self.fixed_in is None or llvm < self.fixed_in


@cache
def all_errata() -> tuple[Erratum, ...]:
    with located("catalogs/errata.toml"):
        rows = parse(packaged_text("errata"), ["erratum"]).items("erratum", dict)
        return tuple(_erratum(Entry(row, Erratum._fields)) for row in rows)


def _erratum(row: Entry) -> Erratum:
    targets = row.items("targets", str, required=True)
    for gfx in targets:
        one_of(gfx, (*known_arches(), EVERY_AMD_TARGET), "target")
    return Erratum(
        name=checked_name(row.get("name", str), "the name", dotted=True),
        targets=targets,
        llvm=row.items("llvm", int),
        fixed_in=row.optional("fixed_in", int),
        fault=" ".join(row.get("fault", str).split()),
        cure=" ".join(row.get("cure", str).split()),
        rule=row.get("rule", str),
        pattern=row.get("pattern", str, ""),
        limit=row.get("limit", int, 0),
        option=row.get("option", str, ""),
        feature=row.get("feature", str, ""),
        signs=row.items("signs", str),
        known_by=one_of(row.get("known_by", str), EVIDENCE, "kind of evidence"),
        source=row.get("source", str),
    )


@cache
def errata_of(gfx: str) -> tuple[Erratum, ...]:
    names = {gfx} if ArchTarget.from_gfx(gfx).isa == "ptx" else {gfx, EVERY_AMD_TARGET}
    return tuple(erratum for erratum in all_errata() if names.intersection(erratum.targets))


@cache
def has_erratum(gfx: str, name: str) -> bool:
    one_of(name, [erratum.name for erratum in all_errata()], "erratum")
    return any(erratum.name == name for erratum in errata_of(gfx))
