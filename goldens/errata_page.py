"""The table of docs/errata.md, from the catalog."""

from goldens import FOLDER
from rocke.catalog.errata import all_errata

FILE = FOLDER.parent / "docs" / "errata.md"
_HEADER = "| Erratum | Targets | LLVM | Fault | Cure | Checked by | Known by |\n"


def _row(erratum):
    cells = [
        f"`{erratum.name}`",
        ", ".join(erratum.targets),
        ", ".join(map(str, erratum.llvm)) or "any",
        erratum.fault,
        erratum.cure,
        f"`{erratum.rule}`",
        f"{erratum.known_by}: {erratum.source}",
    ]
    return f"| {' | '.join(cells)} |\n".replace("*", "\\*")


def refreshed():
    """The page, whose last part is the table."""
    before, _, _ = FILE.read_text().partition(_HEADER)
    return "".join([before, _HEADER, "|---" * 7, "|\n", *map(_row, all_errata())])
