"""Interleaves the instructions of Triton's LLVM IR, as the published loops' own scheduler does.

`in_order` leaves a mark with one letter for each instruction to place: M a matrix instruction,
R an LDS read, W an LDS write, G a global load. V places as much vector work as hides under a matrix
instruction of 32 cycles. What an instruction needs comes with it, and the rest comes last.
"""

import re

MARK = re.compile(r' asm sideeffect "; order (\w*)"')
FENCE = "  call void @llvm.amdgcn.sched.barrier(i32 0)"
STARTS_REGION = re.compile(r"^\S|= phi |llvm\.amdgcn\.sched\.barrier")
KINDS = {
    "M": r"@llvm\.amdgcn\.mfma",
    "R": r"= load .*addrspace\(3\)|@llvm\.amdgcn\.ds\.read",
    "W": r"^\s*store .*addrspace\(3\)",
    "G": r"@llvm\.amdgcn\.raw\.ptr\.buffer\.load",
    "V": r"= f(add|sub|mul|ptrunc) |@llvm\.(fma|fmuladd|maxnum|maximum|amdgcn\.exp2)\.",
}
KEEPS_ITS_PLACE = re.compile(rf"call void|fence |sideeffect|{KINDS['R']}|{KINDS['W']}|{KINDS['G']}")
PIN = 'asm "", "=a,0"'  # It holds a sum in AGPRs.
HIDDEN_CYCLES = 24


def with_orders(llvm_ir):
    numbered = set(re.findall(r"^  %(\d+) = ", llvm_ir, re.MULTILINE))  # These must come in order.
    llvm_ir = re.sub(r"%(\d+)\b", lambda n: f"%v.{n[1]}" if n[1] in numbered else n[0], llvm_ir)
    done, region = [], []
    for line in llvm_ir.split("\n"):
        if mark := MARK.search(line):
            done += Region(region).ordered(mark[1])
            region = []
        elif STARTS_REGION.search(line):
            done += [*region, line]
            region = []
        else:
            region.append(line)
    return "\n".join(done + region)


def vector_cycles(line):
    if "exp2" in line:
        return 8
    if "@llvm.max" in line:  # Two make one v_max3.
        return 2
    is_pair = "<2 x float>" in line
    if "fptrunc" in line:
        return 4 if is_pair else 2
    return 8 if is_pair else 4


class Region:
    def __init__(self, lines):
        self.waiting = dict(enumerate(lines))
        names = (re.match(r"\s*(%[\w.]+) = ", line) for line in lines)
        self.definitions = {name[1]: index for index, name in enumerate(names) if name}
        self.placed = []

    def ordered(self, order):
        for letter in order:
            budget = HIDDEN_CYCLES if letter == "V" else 0
            for index, line in list(self.waiting.items()):
                if re.search(KINDS[letter], line) and index in self.waiting:
                    budget -= vector_cycles(line)
                    if letter == "V" and budget < 0:
                        break
                    self.place(index)
                    if letter != "V":
                        break
            self.placed.append(FENCE)
        return [*self.placed, *self.waiting.values(), FENCE]

    def place(self, index):
        line = self.waiting.pop(index, None)
        if line is None:
            return
        if KEEPS_ITS_PLACE.search(line):
            for other, text in list(self.waiting.items()):
                if other < index and KEEPS_ITS_PLACE.search(text):
                    self.place(other)
        for name in re.findall(r"%[\w.]+", line):
            self.place(self.definitions.get(name))
        self.placed.append(line)
        if PIN in self.waiting.get(index + 1, "") and re.search(KINDS["M"], line):
            self.place(index + 1)


def without_pin_nops(assembly):
    """LLVM takes the empty assembly that pins a sum for a hazard. The best published loops go
    through a peephole pass, and this stands for it."""
    return re.sub(r"(;;#ASMEND\n(?:\s*[;.].*\n)*)\s*s_nop 0\n", r"\1", assembly)
