"""Reads one kernel of a code object, by way of llvm-objdump."""

from __future__ import annotations

import re
from pathlib import Path

from rocke.catalog import ArchTarget
from rocke.errors import CompileError, InputError, Location
from rocke.machine_code.program import read_program
from rocke.timing.assembly import Listing, Needs, choose_kernel
from rocke.toolchain import bundles, discovery
from rocke.toolchain.code_object import read_code_object
from rocke.toolchain.programs import run_program, scratch_folder

_SYMBOL = re.compile(r"[0-9a-f]+ <(.*)>:")
_SOURCE_LINE = re.compile(r"; (.*):(\d{1,9})")
_INSTRUCTION = re.compile(r"\s+(\S.*?)\s*// ([0-9A-F]+): ([0-9A-F]{8}(?: [0-9A-F]{8})*)")
_WORD_BYTES = 4


def read_disassembly(data: bytes, name: str, kernel: str | None = None) -> Listing:
    """Its line numbers are those of `llvm-objdump -d -l`."""
    code_object = read_code_object(data, name)
    kernels = {each.name: each for each in code_object.kernels}
    if not kernels:
        raise InputError("it holds no kernel", fix="give a code object that does")
    chosen = kernels[choose_kernel(list(kernels), kernel)]
    target = ArchTarget.from_gfx(code_object.target_id.partition(":")[0])
    failures = []
    for objdump in discovery.find("llvm-objdump"):
        try:
            text = _disassembled(objdump.path, bundles.single_code_object(data, name), target)
            listing = _listing(text, chosen.name, set(kernels))
        except (CompileError, InputError) as error:
            failures.append(f"by {objdump.path}, {error.fact}")
            continue
        needs = Needs(
            chosen.max_threads, chosen.wave_size, chosen.vgprs, chosen.sgprs, chosen.lds_bytes
        )
        return listing._replace(target_id=target.target_id, needs=needs)
    raise InputError(
        f"it cannot be read: {failures[0] if failures else 'llvm-objdump is missing'}",
        fix="install ROCm or a recent LLVM, or give the compiler's assembly instead",
    )


def _disassembled(objdump: str, code_object: bytes, target: ArchTarget) -> str:
    command = [objdump, "--disassemble", "--line-numbers", "kernel.hsaco"]
    if target.wave_size == 32:
        command.append("--mattr=+real-true16")
    with scratch_folder("cannot disassemble") as folder:
        Path(folder, "kernel.hsaco").write_bytes(code_object)
        return run_program("disassembly failed", command, folder=folder).output.decode(
            errors="replace"
        )


def _listing(text: str, kernel: str, kernels: set[str]) -> Listing:
    rows, numbers, places = [], [], []
    is_inside, place, last_pc = False, None, None
    for number, line in enumerate(text.split("\n")):
        if (symbol := _SYMBOL.fullmatch(line)) and symbol[1] in kernels:
            is_inside, place = symbol[1] == kernel, None
        elif source := _SOURCE_LINE.match(line):
            place = Location(source[1], int(source[2])) if int(source[2]) else None
        elif is_inside and (found := _INSTRUCTION.match(line)):
            instruction, address, words = found[1], int(found[2], 16), found[3].split()
            if instruction.startswith((".", "<")):
                raise InputError(f"the instruction at {address:#x} is unknown")
            end = address + _WORD_BYTES * len(words)
            rows += [f".L{address}:", _with_label(instruction, words, end, last_pc)]
            last_pc = end if instruction.startswith(("s_getpc", "s_get_pc")) else None
            numbers.append(number)
            places.append(place)
    program = read_program("\n".join(rows))._replace(lines=numbers)
    return Listing(kernel, "", Needs(), program, places)


def _with_label(instruction: str, words: list[str], end: int, last_pc: int | None) -> str:
    """A branch as a compiler would write it. A long one adds a distance to the program counter."""
    mnemonic = instruction.split()[0]
    if mnemonic.startswith(("s_branch", "s_cbranch")):
        distance = int.from_bytes(bytes.fromhex(words[0][4:]), signed=True)
        return f"{mnemonic} .L{end + _WORD_BYTES * distance}"
    origin = end if mnemonic == "s_add_pc_i64" else last_pc
    if origin is None or not mnemonic.startswith("s_add") or len(words) < 2:
        return instruction
    distance = int.from_bytes(bytes.fromhex(words[1]), signed=True)
    return f"{instruction.rpartition(' ')[0]} .L{origin + distance}-.Lpc"
