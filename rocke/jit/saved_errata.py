"""Finds the errata that a saved build may hold, since the rocke that wrote it did not know them."""

from __future__ import annotations

import re
from collections.abc import Collection

from rocke.catalog.errata import Erratum, errata_of
from rocke.jit.saved import Saved
from rocke.machine_code.signs import signs_in
from rocke.toolchain.elf import ElfFile

# A launch checks the first itself, and the second is how the hardware computes in any build.
_RULES_OUTSIDE_THE_CODE = ("launch", "simulator")
# Of the releases whose manifests have "max_grid", but no "errata". It never grows.
_CURED_BEFORE_THE_LIST = (
    "barrier-wait", "vgpr-mode", "wide-store", "packed-fma", "wmma-accumulator", "signed-zero",
    "grid-limit", "flushed-subnormals", "mfma-across-branch", "lanes-across-branch", "reversed-dpp",
    "mixed-mfma", "wmma-distance", "transcendental-source", "tensor-copy-limit", "entry-prefetch",
    "dual-issue-interlock", "dot-product", "bit-table", "packed-shift", "multiply-24", "divide-24",
    "zero-minus", "conversion-forwarding", "conversion-operand", "conversion-overlap",
    "conversion-overflow", "fp4-selector",
)  # fmt: skip
_TRIED_RELEASES = (22, 23)  # Every erratum of an earlier LLVM was looked for in these.
_LLVM_RELEASE = re.compile(r"(?:LLVM|clang version|clang) (\d+)")


def errata_warning(saved: Saved) -> str | None:
    """What to say before the build is launched, if anything."""
    errata = possible_errata(saved)
    if not errata:
        return None
    lines = [
        f"{saved.path} may give wrong results on {saved.target.gfx}: the rocke that built it had no"
        " cure for these errata, and its code has the instructions that they need",
        *(f"    {erratum.name}: {erratum.fault}" for erratum in errata),
        "  compile it again with this rocke, from the kernel's source or its .rk file",
    ]
    return "\n".join(lines)


def possible_errata(saved: Saved) -> list[Erratum]:
    """Those that neither its target, its compiler, its rocke nor its code rules out."""
    cured = _cured(saved)
    release = _LLVM_RELEASE.search(saved.manifest["toolchain"]["version"])
    errata = [
        erratum
        for erratum in errata_of(saved.target.gfx)
        if erratum.name not in cured
        and erratum.rule not in _RULES_OUTSIDE_THE_CODE
        and (release is None or _may_have(erratum, int(release[1])))
    ]
    if not errata:
        return []
    file = ElfFile(saved.build.binary, str(saved.path))
    text = file.section_index(b".text")
    signs = signs_in(file.content(file.sections[text]) if text else file.data, saved.target.isa)
    signs.update(["atom", "two-atoms"][: len(set(saved.build.atom_ids))])
    return [erratum for erratum in errata if signs.issuperset(erratum.signs)]


def _cured(saved: Saved) -> Collection[str]:
    """Every release so far calls itself 0.1.0, so the manifest's keys tell them apart."""
    if "errata" in saved.manifest:
        return set(saved.manifest["errata"])
    if "max_grid" not in saved.manifest:  # The first release had no verifier and no cures.
        return ()
    return _CURED_BEFORE_THE_LIST


def _may_have(erratum: Erratum, llvm: int) -> bool:
    """A fault is gone from a tried release after its last one. Earlier releases may all have it."""
    is_gone = bool(erratum.llvm) and any(
        max(erratum.llvm) < tried <= llvm for tried in _TRIED_RELEASES
    )
    return erratum.is_open(llvm) and not is_gone
