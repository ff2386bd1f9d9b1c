"""The registers without which ptxas refuses an asynchronous mma, since it cannot spill those."""

from __future__ import annotations

from rocke.ir.layout_ops import TiledMma
from rocke.layout.lane import REGISTER_BITS

_BESIDE_AN_INSTRUCTION = 26  # By ptxas's own messages, in CUDA 13.


def instruction_registers(mma: TiledMma, atoms: int = 1) -> int:
    """For one instruction of this many atoms side by side."""
    operand = mma.atom.fragment("a").carrier.bits if mma.a.is_tile else 0
    result = atoms * mma.atom.fragment("d").carrier.bits
    return (operand + result) // REGISTER_BITS + _BESIDE_AN_INSTRUCTION
