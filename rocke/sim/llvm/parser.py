"""Reads the text of an LLVM module that holds one kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from rocke.errors import SimulationError
from rocke.sim.llvm import program as ir
from rocke.sim.llvm.metadata import Metadata, unescape
from rocke.sim.llvm.program import Global, Instruction, Operand, Program, Term, Type

# Vector and pointer types are one token each, so that most types cost one dictionary lookup.
_TOKEN = re.compile(r'ptr addrspace\(\d+\)|[%@!c]?"[^"]*"|[-+%@!#$\w.]+|<\d+ x [\w ()]+>|\S')
_LABEL = re.compile(r'("[^"]*"|[-$\w.]+):$')
_BEFORE_COMMENT = re.compile(r'(?:[^;"]|"[^"]*")*')
_CONVENTION = re.compile(r" (amdgpu_kernel|ptx_kernel) ")
_THREAD_LIMIT = re.compile(
    r'"(?:amdgpu-flat-work-group-size"="\d+, ?|nvvm.(?:max|req)ntid"=")(\d+)'
)
_TENSOR_MAP = re.compile(
    r"ptr(?=[^,%]* byval\(\[128 x i8\]\))(?=[^,%]* align (?:64|128) )"
    r'(?=[^,%]* "nvvm.grid_constant")[^,%]*(%"[^"]*"|%[-$\w.]+)'
)
_END = "\n"

_FLAGS = frozenset(
    {"nsw", "nuw", "exact", "disjoint", "nneg", "samesign", "inbounds", "nusw", "volatile"}
    | {"atomic", "weak", "fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"}
)
BINARY = frozenset(
    {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or"}
    | {"xor", "fadd", "fsub", "fmul", "fdiv", "frem"}
)
CASTS = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
    | {"ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"}
)
_KEYWORD_VALUES: dict[str, Term] = {"true": 1, "false": 0} | {
    word: word for word in ("poison", "undef", "null", "zeroinitializer")
}
_VALUE_WORDS = frozenset({*_KEYWORD_VALUES, *BINARY, *CASTS, "splat", "getelementptr"})
_NAMED_TYPES = {t.name: t for t in (ir.VOID, ir.HALF, ir.BFLOAT, ir.FLOAT, ir.DOUBLE)} | {
    "ptr": ir.pointer(ir.FLAT),
    "metadata": ir.VOID,
    "label": ir.VOID,
}


@cache
def _simple_type(token: str) -> Type | None:
    if found := re.fullmatch(r"i(\d+)", token):
        return ir.integer(int(found[1]))
    if found := re.fullmatch(r"ptr addrspace\((\d+)\)", token):
        return ir.pointer(int(found[1]))
    if (found := re.fullmatch(r"<(\d+) x (.*)>", token)) and (element := _simple_type(found[2])):
        return ir.vector(int(found[1]), element)
    return _NAMED_TYPES.get(token)


def _float_bits(text: str, type: Type, payload: int) -> int:
    """The bits of a float literal, in the spellings of LLVM 20 to 23."""
    if text.startswith(("0xH", "0xR", "f0x")):
        return int(text[3:], 16)
    held = ir.integer(type.bits).dtype
    if text.endswith("nan"):
        infinity = int(np.array(np.inf, type.dtype).view(held))
        quiet = 0 if text.endswith("snan") else (infinity & -infinity) >> 1
        sign = 1 << (type.bits - 1) if text.startswith("-") else 0
        return sign | infinity | quiet | payload
    wide = np.uint64(int(text, 16)).view(np.float64) if text[:2] == "0x" else np.float64(text)
    with np.errstate(all="ignore"):
        return int(np.array(wide).astype(type.dtype).view(held))


class _LineParser:
    """Recursive descent over the tokens of one line."""

    def __init__(self) -> None:
        self.struct_texts: dict[str, str] = {}
        self.tokens: list[str] = []
        self.at = 0

    def start(self, line: str) -> None:
        self.tokens = [*_TOKEN.findall(line), _END]
        self.at = 0

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, token: str) -> bool:
        if self.tokens[self.at] != token:
            return False
        self.at += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise ValueError(f"expected {token!r} before {self.tokens[self.at]!r}")

    def after(self, token: str) -> str | None:
        """The token that follows the next `token` of this line."""
        rest = self.tokens[self.at :]
        return rest[rest.index(token) + 1] if token in rest else None

    def skip_attribute(self) -> None:
        if self.take() == "align":
            self.at += 1
        elif self.accept("("):
            depth = 1
            while depth:
                depth += {"(": 1, ")": -1}.get(self.take(), 0)

    def flags(self) -> tuple[str, ...]:
        first = self.at
        while self.tokens[self.at] in _FLAGS:
            self.at += 1
        return tuple(self.tokens[first : self.at])

    def type(self) -> Type:
        token = self.take()
        if simple := _simple_type(token):
            return simple
        if token == "[":
            length = int(self.take())
            self.expect("x")
            element = self.type()
            self.expect("]")
            return ir.array(length, element)
        if token == "{" or (token == "<" and self.accept("{")):
            members = []
            while not self.accept("}"):
                members.append(self.type())
                self.accept(",")
            return ir.struct(tuple(members), token == "<" and self.accept(">"))
        if token in self.struct_texts:
            inner = _LineParser()
            inner.struct_texts = self.struct_texts
            inner.start(self.struct_texts[token])
            return inner.type()
        raise ValueError(f"the type {token!r} is not supported")

    def operand(self) -> Operand:
        return self.value(self.type())

    def operands(self, closer: str) -> tuple[Operand, ...]:
        found = []
        while not self.accept(closer):
            found.append(self.operand())
            self.accept(",")
        return tuple(found)

    def value(self, type: Type) -> Operand:
        token = self.take()
        if token[0] in "%@!":
            return Operand(type, token)
        if token[0] in "0123456789-+" or token.startswith("f0x"):
            if type.kind != "float":
                return Operand(type, int(token) & ((1 << type.bits) - 1))
            payload = 0
            if token.endswith("nan") and self.accept("("):
                payload = int(self.take(), 16)
                self.expect(")")
            return Operand(type, _float_bits(token, type, payload))
        if token in _KEYWORD_VALUES:
            return Operand(type, _KEYWORD_VALUES[token])
        if token.startswith('c"'):
            return Operand(type, unescape(token[2:-1]))
        if token == "<" and self.accept("{"):
            members = self.operands("}")
            self.expect(">")
            return Operand(type, members)
        if token in "<[{":
            return Operand(type, self.operands({"<": ">", "[": "]", "{": "}"}[token]))
        if token == "splat":
            self.expect("(")
            return Operand(type, self.operands(")") * type.length)
        if token in _VALUE_WORDS:
            return Operand(type, self.constant_expression(token, type))
        if token[0] == '"':
            if self.accept("="):  # An attribute of the form "key"="value".
                self.take()
            return self.value(type)
        if not token[0].isalpha():
            raise ValueError(f"expected a value before {token!r}")
        self.at -= 1
        self.skip_attribute()
        return self.value(type)

    def constant_expression(self, opcode: str, type: Type) -> Instruction:
        expression = Instruction(opcode, type=type, flags=self.flags())
        self.expect("(")
        if opcode in BINARY:
            expression.operands = self.operands(")")
        else:
            _FORMS[opcode](self, expression)
            self.expect(")")
        return expression

    def instruction(self, line: str) -> Instruction:
        code, comma, attachments = line.partition(", !")
        self.start(code)
        result = None
        if self.tokens[1] == "=":
            result = self.tokens[0]
            self.at = 2
        opcode = self.take()
        if opcode in ("tail", "notail", "musttail"):
            opcode = self.take()
        if opcode not in _FORMS:
            raise ValueError(f"the instruction {opcode!r} is not supported")
        found = Instruction(opcode, result, flags=self.flags(), attachments=comma + attachments)
        _FORMS[opcode](self, found)
        return found

    def listed(self) -> tuple[Operand, ...]:
        """Operands with commas between them, up to an alignment or an index."""
        found = [self.operand()]
        while self.tokens[self.at] == ",":
            following = self.tokens[self.at + 1]
            if following == "align" or following.isdigit():
                break
            self.at += 1
            found.append(self.operand())
        return tuple(found)

    def binary(self, into: Instruction) -> None:
        into.type = self.type()
        left = self.value(into.type)
        self.expect(",")
        into.operands = left, self.value(into.type)

    def compare(self, into: Instruction) -> None:
        into.detail = self.take()
        self.binary(into)
        into.type = ir.vector(into.type.length, ir.integer(1))

    def cast(self, into: Instruction) -> None:
        into.operands = (self.operand(),)
        self.expect("to")
        into.type = self.type()

    def plain(self, into: Instruction) -> None:
        into.operands = self.listed()
        into.type = into.operands[1 if into.opcode == "select" else 0].type
        if into.opcode == "extractelement":
            into.type = into.type.members[0]
        elif into.opcode == "shufflevector":
            into.type = ir.vector(into.operands[2].type.length, into.type.members[0])

    def aggregate(self, into: Instruction) -> None:
        self.plain(into)
        while self.accept(","):
            into.indices += (int(self.take()),)
        if into.opcode == "extractvalue":
            for index in into.indices:
                into.type = into.type.members[index if into.type.kind == "struct" else 0]

    def element_pointer(self, into: Instruction) -> None:
        into.pointee = self.type()
        self.expect(",")
        self.plain(into)

    def load(self, into: Instruction) -> None:
        into.type = self.type()
        self.expect(",")
        into.operands = (self.operand(),)
        into.align = int(self.after("align") or into.type.alignment)

    def store(self, into: Instruction) -> None:
        into.operands = self.listed()
        into.align = int(self.after("align") or into.operands[0].type.alignment)

    def atomic(self, into: Instruction) -> None:
        into.detail = "cmpxchg" if into.opcode == "cmpxchg" else self.take()
        into.operands = self.listed()
        into.type = into.operands[1].type
        into.flags += tuple({"acq_rel", "seq_cst"}.intersection(self.tokens))
        into.align = int(self.after("align") or into.type.alignment)

    def alloca(self, into: Instruction) -> None:
        into.pointee = self.type()
        into.type = ir.pointer(ir.PRIVATE)
        if self.accept(",") and self.tokens[self.at] not in ("align", "addrspace"):
            into.operands = (self.operand(),)
        into.align = int(self.after("align") or into.pointee.alignment)

    def fence(self, into: Instruction) -> None:
        into.detail = self.tokens[self.at + 2].strip('"') if self.after("syncscope") else "system"
        into.flags = (self.tokens[-2],)

    def phi(self, into: Instruction) -> None:
        into.type = self.type()
        while self.accept("["):
            into.operands += (self.value(into.type),)
            self.expect(",")
            into.labels += (self.take(),)
            self.expect("]")
            self.accept(",")

    def branch(self, into: Instruction) -> None:
        """Read `br` or `switch`: the values, and the labels with the default one first."""
        values = []
        labels = []
        while self.tokens[self.at] != _END:
            if self.accept("label"):
                labels.append(self.take())
            elif not (self.accept(",") or self.accept("[") or self.accept("]")):
                values.append(self.operand())
        into.operands = tuple(values)
        into.labels = tuple(labels)

    def call(self, into: Instruction) -> None:
        while self.tokens[self.at][0].isalpha() and not _simple_type(self.tokens[self.at]):
            self.skip_attribute()
        into.type = self.type()
        callee = self.take()
        if callee == "asm":
            opening = self.tokens.index("(", self.at)
            text, _, constraints = self.tokens[opening - 3 : opening]
            into.opcode = "asm"
            into.detail = text[1:-1]
            into.flags = (constraints[1:-1],)
            self.at = opening
        elif callee[0] == "@":
            into.detail = callee[1:].strip('"')
        else:
            raise ValueError("only direct calls are supported")
        self.expect("(")
        into.operands = self.operands(")")

    def nothing(self, into: Instruction) -> None:
        """Read `ret void` or `unreachable`, which have no operands."""

    def global_variable(self, line: str) -> Global:
        self.start(line)
        space = 0
        while (word := self.take()) not in ("global", "constant"):
            if word == "addrspace":
                space = int(self.tokens[self.at + 1])
        type = self.type()
        initializer = None if self.tokens[self.at] in (",", _END) else self.value(type)
        return Global(
            type=type,
            space=space,
            align=int(self.after("align") or type.alignment),
            initializer=initializer,
        )

    def signature(self, line: str) -> tuple[str, tuple[Operand, ...]]:
        self.start(line[line.index("@") :])
        name = self.take()[1:].strip('"')
        self.expect("(")
        return name, self.operands(")")


_FORMS: dict[str, Callable[[_LineParser, Instruction], None]] = {
    **dict.fromkeys(BINARY, _LineParser.binary),
    **dict.fromkeys(CASTS, _LineParser.cast),
    **dict.fromkeys(("icmp", "fcmp"), _LineParser.compare),
    **dict.fromkeys(("fneg", "freeze", "select"), _LineParser.plain),
    **dict.fromkeys(("extractelement", "insertelement", "shufflevector"), _LineParser.plain),
    **dict.fromkeys(("extractvalue", "insertvalue"), _LineParser.aggregate),
    **dict.fromkeys(("br", "switch"), _LineParser.branch),
    **dict.fromkeys(("ret", "unreachable"), _LineParser.nothing),
    "getelementptr": _LineParser.element_pointer,
    "load": _LineParser.load,
    "store": _LineParser.store,
    **dict.fromkeys(("atomicrmw", "cmpxchg"), _LineParser.atomic),
    "alloca": _LineParser.alloca,
    "fence": _LineParser.fence,
    "phi": _LineParser.phi,
    "call": _LineParser.call,
}


def _statements(text: str) -> Iterator[str]:
    """The lines without comments, with each `switch` joined into one."""
    held = ""
    for line in text.split("\n"):
        if ";" in line and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        line = held + line.strip()
        held = line + " " if line.startswith("switch ") and "]" not in line else ""
        if line and not held and not line.startswith("#dbg_"):
            yield line


def parse(llvm_ir: str) -> Program:
    """Read a module with one `amdgpu_kernel` or `ptx_kernel`, whose calls are already inlined."""
    reader = _LineParser()
    nodes: dict[str, str] = {}
    attributes: dict[str, str] = {}
    global_lines: list[str] = []
    kernels: list[list[str]] = []
    body: list[str] | None = None
    for line in _statements(llvm_ir):
        if body is not None:
            body.append(line)
            body = None if line == "}" else body
        elif line.startswith("define "):
            body = [line]
            if _CONVENTION.search(line):
                kernels.append(body)
        elif line[0] == "@":
            global_lines.append(line)
        else:
            name, _, text = line.partition(" = ")
            if line[0] == "!":
                nodes[name] = text
            elif line[0] == "%":
                reader.struct_texts[name] = text.removeprefix("type ")
            elif line.startswith("attributes "):
                attributes[name.split()[1]] = text
    if len(kernels) != 1:
        raise SimulationError(
            f"the module must define one amdgpu_kernel or ptx_kernel, and has {len(kernels)}"
        )

    header, *lines = kernels[0]
    line = header
    try:
        name, parameters = reader.signature(header)
        numbered = sum(str(parameter.term)[1:].isdigit() for parameter in parameters)
        blocks: dict[str, list[Instruction]] = {}
        block: list[Instruction] = []
        for line in lines[:-1]:
            if line[-1] == ":" and (label := _LABEL.match(line)):
                block = blocks["%" + label[1]] = []
                continue
            if not blocks:
                blocks[f"%{numbered}"] = block
            block.append(reader.instruction(line))
        variables = {}
        for line in global_lines:
            variables[line.partition(" = ")[0]] = reader.global_variable(line)
    except (ValueError, IndexError) as problem:
        why = problem if isinstance(problem, ValueError) else "it ends too early"
        raise SimulationError(f"the simulator cannot read `{line[:200]}`: {why}") from None

    described = header + "".join(attributes.get(group, "") for group in re.findall(r"#\d+", header))
    limit = _THREAD_LIMIT.search(described)
    resident = re.search(r'"nvvm.minctasm"="([1-9]\d*)"', described)
    return Program(
        name=name,
        parameters=parameters,
        blocks=blocks,
        globals=variables,
        metadata=Metadata(nodes),
        max_threads=int(limit[1]) if limit else 1024,
        convention=_CONVENTION.findall(header)[0],
        exact_threads='"nvvm.reqntid"' in described,
        resident_groups=int(resident[1]) if resident else 1,
        tensor_map_parameters=frozenset(_TENSOR_MAP.findall(header)),
    )
