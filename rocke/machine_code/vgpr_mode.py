"""Checks that instructions reach the registers they mean, on targets with more than 256 VGPRs.

An instruction encodes 8 bits of each VGPR's number. A mode supplies two more for each of its
three sources and its destination (CDNA5 manual, 3.3.2.3).
"""

from __future__ import annotations

from rocke.machine_code.findings import Finding, Insertion, insert_before
from rocke.machine_code.instructions import VECTOR_REGISTERS, Instruction, Operation, Unit
from rocke.machine_code.program import Block, Program

RULE = "vgpr-mode"

_ENCODED_BITS = 8
_FIELD_MASK = 0b11
_MODE_MASK = 0xFF
_SOURCE_SHIFTS = (0, 2, 4)
_DESTINATION_SHIFT = 6
_SETREG_MODE_SHIFT = 12
_SECOND_RESULT = ("_co_", "v_div_scale", "v_mad_u64", "v_mad_i64")


def check_vgpr_mode(program: Program) -> list[Finding]:
    findings: dict[Block, list[Finding]] = {}
    instructions = program.instructions

    def run(block: Block, possible: frozenset[int]) -> frozenset[int]:
        findings[block] = []
        intended = max(possible)
        for position in range(block.start, block.stop):
            instruction = instructions[position]
            if instruction.mnemonic == "s_set_vgpr_msb":
                if position and _writes_mode_register(instructions[position - 1]):
                    message = "it may be dropped, right after a write to the mode register"
                    repair = insert_before(position, RULE, "s_nop 0")
                    findings[block].append(Finding(RULE, position, message, repair))
                intended = int(instruction.operands[0].text, 0) & _MODE_MASK
                possible = frozenset([intended])
            elif _writes_mode_register(instruction):
                # Some steppings take the mode from the constant, whichever bits it is meant for.
                intended = _mode_in_constant(instruction)
                possible |= {intended}
            elif (instruction.reads | instruction.writes) & VECTOR_REGISTERS:
                fields, needed = _needed_mode(instruction)
                if wrong := [mode for mode in possible if mode & fields != needed]:
                    message = f"it needs VGPR mode {needed:#x}, and may run in mode {wrong[0]:#x}"
                    repair = _switch(program, position, intended, (intended & ~fields) | needed)
                    findings[block].append(Finding(RULE, position, message, repair))
                    possible = frozenset([intended])
        return possible

    program.forward_states(frozenset([0]), run, frozenset.union)
    return [finding for found in findings.values() for finding in found]


def _writes_mode_register(instruction: Instruction) -> bool:
    return instruction.mnemonic == "s_setreg_imm32_b32" and "WAVE_MODE" in instruction.text


def _mode_in_constant(setreg: Instruction) -> int:
    """The VGPR mode that a write to the mode register sets, as s_set_vgpr_msb encodes it.

    The register has the destination's field first, and s_set_vgpr_msb has it last.
    """
    fields = (int(setreg.operands[1].text, 0) >> _SETREG_MODE_SHIFT) & _MODE_MASK
    return (fields >> 2) | ((fields & _FIELD_MASK) << _DESTINATION_SHIFT)


def _needed_mode(instruction: Instruction) -> tuple[int, int]:
    """A mask of the mode's fields that the instruction uses, and their values."""
    fields = needed = 0
    for operation in instruction.operations:
        for vgpr, shift in zip(_vgprs(operation), _shifts(operation, instruction), strict=False):
            if vgpr is not None:
                fields |= _FIELD_MASK << shift
                needed |= (vgpr >> _ENCODED_BITS) << shift
    return fields, needed


def _vgprs(operation: Operation) -> list[int | None]:
    vgprs = [operand.vgpr for operand in operation.operands]
    if any(mark in operation.mnemonic for mark in _SECOND_RESULT):
        del vgprs[1]
    return vgprs


def _shifts(operation: Operation, instruction: Instruction) -> tuple[int, ...]:
    # A buffer store's data, and a copy's address in LDS, take the destination's field.
    is_in_first_field = instruction.unit is Unit.COPY or operation.mnemonic.startswith("buffer_")
    if operation.has_result or is_in_first_field:
        return (_DESTINATION_SHIFT, *_SOURCE_SHIFTS)
    return _SOURCE_SHIFTS


def _switch(program: Program, position: int, around: int, own: int) -> tuple[Insertion, ...]:
    """Run one instruction in its own mode. The high byte tells a trap handler the mode before."""
    texts = [f"s_set_vgpr_msb {(around << 8) | own:#x}"]
    if position and _writes_mode_register(program.instructions[position - 1]):
        texts.insert(0, "s_nop 0")
    repair = insert_before(position, RULE, *texts)
    if own == around:
        return repair
    return (*repair, Insertion(position, True, f"s_set_vgpr_msb {(own << 8) | around:#x}", RULE))
