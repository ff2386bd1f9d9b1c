"""Checks the conversions of narrow floats: their registers, and the mode that they run in."""

from __future__ import annotations

import re

from rocke.machine_code.findings import Finding
from rocke.machine_code.program import Program

_SEVERAL_PASSES = re.compile(r"v_cvt_scale(f32)?_(pk(8|16|32)|2xpk16)_")
_TO_8_BITS = re.compile(r"v_cvt_(scalef32_)?pk8?_(fp8|bf8)_")
_SETS_OVERFLOW_MODE = re.compile(r"s_setreg\w+ hwreg\(\w+_MODE, 23, 1\)")


def _check_overlap(program: Program, rule: str) -> list[Finding]:
    """A conversion of many elements writes some results before it has read all its sources."""
    return [
        Finding(rule, position, "its destination overlaps one of its sources")
        for position, instruction in enumerate(program.instructions)
        if instruction.reads & instruction.writes and _SEVERAL_PASSES.match(instruction.mnemonic)
    ]


def _check_mode(program: Program, rule: str) -> list[Finding]:
    """If a kernel makes its conversions saturate, it must do so before any of them can run."""
    instructions = program.instructions
    switches = (at for at, each in enumerate(instructions) if _SETS_OVERFLOW_MODE.match(each.text))
    switch = next(switches, None)
    if switch is None:
        return []
    is_early = switch < program.blocks[0].stop
    return [
        Finding(rule, position, "it may run before the mode that makes it saturate is set")
        for position, instruction in enumerate(instructions[:switch] if is_early else instructions)
        if _TO_8_BITS.match(instruction.mnemonic)
    ]


CONVERSION_RULES = {"conversion-overlap": _check_overlap, "conversion-mode": _check_mode}
