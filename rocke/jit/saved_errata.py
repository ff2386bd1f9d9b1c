"""Finds the errata that a saved build may hold, since the rocke that wrote it did not know them."""

from __future__ import annotations

import re
from collections.abc import Collection

from rocke.catalog.errata import Erratum, all_errata, errata_of
from rocke.jit.saved import Saved
from rocke.machine_code.signs import signs_in
from rocke.toolchain.elf import ElfFile
from rocke.toolchain.listing import kernel_code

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
    signs = signs_in(kernel_code(ElfFile(saved.build.binary, str(saved.path))), saved.target.isa)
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
    """A release is clear if it is later than all with the fault, unless the newest tried has it."""
    newest_tried = max(release for each in all_errata() for release in each.llvm)
    is_clear = bool(erratum.llvm) and max(erratum.llvm) < min(llvm, newest_tried)
    return erratum.is_open(llvm) and not is_clear
