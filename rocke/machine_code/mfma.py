"""The wait states that must follow an MFMA, from the CDNA manuals' "Dependency Resolution"."""

from __future__ import annotations

import re
from typing import NamedTuple

from rocke.machine_code.instructions import Instruction

_FORMAT = re.compile(r"(?:cbsz|blgp):([2-4])")  # Those of 6 and 4 bits.


class Distances(NamedTuple):
    """Wait states after an MFMA, by what the later instruction does with its result or C."""

    vector_read: int
    vector_write: int
    memory: int
    factor: int
    """An MFMA takes the result as A or B."""
    overlap: int
    """An MFMA takes the result as C, but does not simply go on accumulating."""
    accumulator_write: int
    """A vector instruction overwrites C."""
    chains_any: bool = True
    """Whether another opcode can go on accumulating at once."""


def mfma_distances(mfma: Instruction, architecture: str) -> Distances:
    if "_f64_" in mfma.mnemonic:
        if architecture == "CDNA4":
            return Distances(19, 19, 18, 19, 17, 0)
        return Distances(11, 11, 18, 11, 9, 0)
    passes = 16 if "_32x32" in mfma.mnemonic else 8
    if architecture == "CDNA1":
        return Distances(passes + 2, passes - 1, 0, 4, 2, passes - 3)
    if architecture == "CDNA2":
        return Distances(passes + 3, passes + 3, passes + 3, passes + 3, passes, passes - 1)
    if mfma.mnemonic.endswith("_f32"):  # fp32 factors go through the vector unit.
        return Distances(passes + 2, passes + 2, passes + 2, passes + 2, 0, 0)
    has_fp8 = "f8f6f4" in mfma.mnemonic and len(_FORMAT.findall(mfma.text)) < 2
    if not has_fp8:
        passes //= 2
    done = passes + (4 if architecture == "CDNA4" else 3)
    return Distances(done, done, done, done, done - 2, passes - 1, chains_any=False)
