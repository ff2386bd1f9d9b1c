"""From a compiler's output to a code object that has passed the verifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rocke.catalog.target import is_nvidia, reusing_mnemonics
from rocke.ir.lane import LaneKernel
from rocke.machine_code.findings import Finding, Insertion, VerificationError
from rocke.machine_code.program import read_program
from rocke.machine_code.reuse import rehinted
from rocke.machine_code.verifier import verify
from rocke.toolchain import Toolchain, elf, listing
from rocke.toolchain.linker import finish
from rocke.toolchain.patching import insert_instructions, set_hints


class Code(NamedTuple):
    binary: bytes
    insertions: tuple[Insertion, ...]
    """What rocke added to the compiler's instructions."""
    instructions: Sequence[listing.Line] = ()


def verified_code(output: bytes, kernel: LaneKernel, toolchain: Toolchain) -> Code:
    """Finish what the toolchain made of `kernel`. PTX passes as it is: the driver compiles it."""
    if is_nvidia(kernel.target):
        return Code(output, ())
    file = elf.ElfFile(output, "the compiler's output")
    lines = listing.read_listing(file)
    if reusing_mnemonics(kernel.target):
        texts = rehinted(read_program(listing.as_assembly(lines)), kernel.target)
        file, lines = set_hints(file, lines, texts)
    findings = _findings(lines, kernel, toolchain)
    if not findings:
        return Code(finish(file.data, kernel.target), (), lines)
    insertions = tuple(insertion for finding in findings for insertion in finding.repair)
    if all(finding.repair for finding in findings):
        file = insert_instructions(file, lines, insertions, kernel.target.isa)
        lines = listing.read_listing(file)
        findings = _findings(lines, kernel, toolchain)
    if findings:
        worst = min(findings, key=lambda finding: len(finding.repair))
        raise _refusal(worst, lines, kernel, toolchain)
    return Code(finish(file.data, kernel.target, is_patched=True), insertions, lines)


def _findings(lines: list[listing.Line], kernel: LaneKernel, toolchain: Toolchain) -> list[Finding]:
    program = read_program(listing.as_assembly(lines))
    waves = kernel.threads // kernel.target.wave_size
    return verify(program, kernel.target, toolchain.llvm_major, kernel.copy_bounds, waves)


def _refusal(
    finding: Finding, lines: list[listing.Line], kernel: LaneKernel, toolchain: Toolchain
) -> VerificationError:
    line = lines[finding.position]
    error = VerificationError(
        f"the code that {toolchain.name} ({toolchain.version}) made of {kernel.name} for"
        f" {kernel.target.gfx} breaks the rule {finding.rule} at `{line.text}`"
        f" (byte {line.offset:#x}): {finding.message}",
        fix="use another toolchain (`rocke doctor` lists them), and please report this kernel",
        at=kernel.at,
    )
    error.rule = finding.rule
    return error
