"""Spells a lane kernel as one LLVM module. No optimiser runs on it, only the code generator."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from functools import cache

from rocke.errors import Location
from rocke.ir.lane import IN_AGPRS, Assembly, LaneKernel, LaneType, Node, Region, signed
from rocke.ir.names import distinct_identifiers, identifier, printable

from ..mma_calls import AssemblyCall, Immediate, assembly_call, llvm_type, mma_call
from . import amdgpu, nvptx

_ELEMENTS = {
    "f16": "half",
    "bf16": "bfloat",
    "f32": "float",
    "f64": "double",
    "global": "ptr addrspace(1)",
    "lds": "ptr addrspace(3)",
    "buffer": "ptr addrspace(8)",
    "tensor_map": "ptr",
}
_BINARY = {
    *("add", "sub", "mul", "udiv", "sdiv", "urem", "and", "or", "xor", "shl", "lshr", "ashr"),
    *("fadd", "fsub", "fmul", "fdiv"),
}
_CASTS = {
    *("zext", "sext", "trunc", "fpext", "fptrunc", "bitcast"),
    *("sitofp", "uitofp", "fptosi", "fptoui"),
}
_GENERIC_INTRINSICS = {
    *("smin", "smax", "umin", "umax", "minimum", "maximum", "minnum", "maxnum"),
    *("fma", "fabs", "sqrt", "floor", "rint"),
}
_MMA_ARGUMENTS = ("a", "b", "c", "a_scale", "b_scale")


def emit(kernel: LaneKernel, llvm_version: int) -> str:
    return _Module(kernel, llvm_version).text()


@cache
def _type(type: LaneType) -> str:
    element = _ELEMENTS.get(type.element, type.element)
    return element if type.length == 1 else f"<{type.length} x {element}>"


def _literal(bits: int, type: LaneType) -> str:
    if type.length > 1:
        one = LaneType(type.element)
        return f"splat ({_type(one)} {_literal(bits, one)})" if bits else "zeroinitializer"
    if type.element == "i1":
        return "true" if bits else "false"
    if type.element == "f32":
        # LLVM writes a float as the double of the same value.
        value = struct.unpack("<f", bits.to_bytes(4, "little"))[0]
        bits = int.from_bytes(struct.pack("<d", value), "little")
    if type.element in ("f16", "bf16"):
        return f"0x{'H' if type.element == 'f16' else 'R'}{bits:04X}"
    return f"0x{bits:016X}" if type.is_float else str(signed(bits, type))


def _mask(indices: Sequence[int | str]) -> str:
    return f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"


class _Module:
    def __init__(self, kernel: LaneKernel, llvm_version: int) -> None:
        self.kernel, self.llvm_version, self.symbol = kernel, llvm_version, identifier(kernel.name)
        self.dialect = nvptx if kernel.target.isa == "ptx" else amdgpu
        self.lines: list[str] = []
        self.registers: dict[Node, list[str]] = {}  # Results of assembly, one by one.
        self.names: dict[Node, str] = {}
        self.declarations: set[str] = set()
        self.metadata: dict[str, str] = {}
        self.places: dict[Location | None, str] = {None: ""}
        self.block, self.place, self.scope, self.count = "entry", "", "", 0

    def text(self) -> str:
        kernel, parameters = self.kernel, self.kernel.body.parameters
        for node, name in zip(
            parameters, distinct_identifiers(n.attr for n in parameters), strict=True
        ):
            self.names[node] = f"%{name}"
        subprogram, named = self._debug_scope()
        self.lines.append("entry.0:")
        self.block = "entry.0"
        self._region(kernel.body)
        lds = f"@__lds = {self.dialect.lds_definition(kernel)}"
        return "\n".join(
            [
                f"; {printable(kernel.name)} for {kernel.target.target_id}",
                f'target triple = "{self.dialect.TRIPLE}"',
                "",
                *([lds, ""] if kernel.lds_bytes else []),
                f"define {self.dialect.KERNEL} void @{self.symbol}("
                + ", ".join(map(self._parameter, parameters))
                + f") #0 !dbg {subprogram} {{",
                *self.lines,
                "  ret void",
                "}",
                "",
                *sorted(self.declarations),
                "",
                f"attributes #0 = {{ {' '.join(self.dialect.attributes(kernel))} }}",
                "",
                *named,
                *(f"{number} = {node}" for node, number in self.metadata.items()),
                "",
            ]
        )

    def _parameter(self, node: Node) -> str:
        by_value = node.type.element == "tensor_map"
        return f"{nvptx.TENSOR_MAP} {self.names[node]}" if by_value else self._typed(node)

    def _node(self, text: str) -> str:
        return self.metadata.setdefault(text, f"!{len(self.metadata)}")

    def _file(self, at: Location | None) -> str:
        name = printable(os.path.basename(at.file) if at else "kernel").replace('"', "_")
        return self._node(f'!DIFile(filename: "{name}", directory: "")')

    def _debug_scope(self) -> tuple[str, list[str]]:
        """Source positions for the simulator. With NoDebug they leave no trace in the object."""
        file = self._file(self.kernel.at)
        unit = self._node(
            f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, emissionKind: NoDebug)"
        )
        type = self._node(f"!DISubroutineType(types: {self._node('!{}')})")
        self.subprogram = self._node(
            f'distinct !DISubprogram(name: "{self.symbol}", file: {file}, type: {type},'
            f" spFlags: DISPFlagDefinition, unit: {unit})"
        )
        flags = [
            self._node(flag)
            for flag in (
                '!{i32 2, !"Debug Info Version", i32 3}',
                *self.dialect.module_flags(self.kernel),
            )
        ]
        return self.subprogram, [
            f"!llvm.dbg.cu = !{{{unit}}}",
            f"!llvm.module.flags = !{{{', '.join(flags)}}}",
        ]

    def _place(self, at: Location | None) -> str:
        if at not in self.places:
            assert at
            scope = self.subprogram
            if self.kernel.at and at.file != self.kernel.at.file:
                scope = self._node(
                    f"!DILexicalBlockFile(scope: {scope}, file: {self._file(at)}, discriminator: 0)"
                )
            place = self._node(
                f"!DILocation(line: {at.line}, column: {min(at.column, 65535)}, scope: {scope})"
            )
            self.places[at] = f", !dbg {place}"
        return self.places[at]

    def _fresh(self, stem: str = "%v") -> str:
        """The dot keeps these names apart from the user's."""
        self.count += 1
        return f"{stem}.{self.count}"

    def _name(self, node: Node) -> str:
        return _literal(node.attr, node.type) if node.op == "const" else self.names[node]

    def _typed(self, node: Node) -> str:
        return f"{_type(node.type)} {self._name(node)}"

    def _assign(self, instruction: str) -> str:
        name = self._fresh()
        self.lines.append(f"  {name} = {instruction}{self.place}")
        return name

    def _label(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def _region(self, region: Region) -> None:
        for node in region.nodes:
            self.place = self._place(node.at)
            instruction = self._instruction(node)
            if instruction and node.staged:
                instruction += (
                    f", !{'alias.scope' if node.effect == 'copy' else 'noalias'} {self.scope}"
                )
            if instruction and node.type.element == "void":
                self.lines.append(f"  {instruction}{self.place}")
            elif instruction:
                self.names[node] = self._assign(instruction)

    def _instruction(self, node: Node) -> str | None:
        op, args = node.op, node.args
        if op in _BINARY:
            return f"{op} {self._typed(args[0])}, {self._name(args[1])}"
        if op == "bitcast" and node.attr == IN_AGPRS:
            return self._inline(
                Assembly("", "=a,0"), _type(node.type), [self._typed(args[0])], "pure"
            )
        if op in _CASTS:
            return f"{op} {self._typed(args[0])} to {_type(node.type)}"
        if op in _GENERIC_INTRINSICS:
            vector = f"v{node.type.length}" * (node.type.length > 1)
            return self._call_to(f"llvm.{op}.{vector}{node.type.element}", node)
        if op in ("icmp", "fcmp"):
            return f"{op} {node.attr} {self._typed(args[0])}, {self._name(args[1])}"
        if op in ("select", "fneg"):
            return f"{op} {', '.join(map(self._typed, args))}"
        instruction: str | None = getattr(self, f"_{op}")(node)
        return instruction

    def _call_to(self, name: str, node: Node) -> str:
        types = ", ".join(_type(arg.type) for arg in node.args)
        self.declarations.add(f"declare {_type(node.type)} @{name}({types})")
        return f"call {_type(node.type)} @{name}({', '.join(map(self._typed, node.args))})"

    def _call(self, node: Node) -> str:
        return self._call_to(node.attr.llvm, node)

    def _assembly(self, node: Node) -> str:
        return self._inline(
            node.attr, _type(node.type), [*map(self._typed, node.args)], node.effect
        )

    def _inline(
        self, assembly: Assembly | AssemblyCall, type: str, arguments: list[str], effect: str
    ) -> str:
        kind = "asm sideeffect" if effect == "ordered" else "asm"
        attributes = {"ordered": "convergent", "wave": "convergent memory(none)"}.get(
            effect, "memory(none)"
        )
        callee = f'{kind} "{assembly.text}", "{assembly.constraints}"'
        return f"call {type} {callee}({', '.join(arguments)}) nounwind {attributes}"

    def _scalars(self, node: Node) -> list[str]:
        one = LaneType(node.type.element)
        if node.type.length == 1 or node.op == "const":
            return [
                _literal(node.attr, one) if node.op == "const" else self.names[node]
            ] * node.type.length
        places = range(node.type.length)
        return self.registers.get(node) or [
            self._assign(f"extractelement {self._typed(node)}, i32 {at}") for at in places
        ]

    def _vector(self, type: LaneType, scalars: Sequence[str]) -> str:
        vector, element = "poison", _type(LaneType(type.element))
        for place, item in enumerate(scalars):
            vector = self._assign(
                f"insertelement {_type(type)} {vector}, {element} {item}, i32 {place}"
            )
        return vector

    def _assembly_mma(self, node: Node) -> None:
        a_in_lds, a_transposed, b_transposed = node.attr.in_lds or (False, False, False)
        call = assembly_call(
            node.attr.atom, a_in_lds=a_in_lds, a_transposed=a_transposed, b_transposed=b_transposed
        )
        ordered = node.args if node.attr.in_lds else (node.args[2], *node.args[:2])
        arguments = [
            f"{_type(LaneType(arg.type.element))} {item}"
            for arg in ordered
            for item in self._scalars(arg)
        ]
        fields = f"{{{', '.join([_type(LaneType(node.type.element))] * node.type.length)}}}"
        result = self._assign(self._inline(call, fields, arguments, node.effect))
        self.registers[node] = [
            self._assign(f"extractvalue {fields} {result}, {at}") for at in range(node.type.length)
        ]
        if not node.attr.in_lds:
            self.names[node] = self._vector(node.type, self.registers[node])

    def _mma(self, node: Node) -> str | None:
        use = node.attr
        if use.atom.signature.assembly:
            self._assembly_mma(node)
            return None
        call = mma_call(use.atom, self.llvm_version, a_select=use.a_select, b_select=use.b_select)
        self.declarations.add(call.declaration)
        arguments = [
            f"{arg.type} {_literal(arg.value, LaneType(arg.type))}"
            if isinstance(arg, Immediate)
            else self._typed(node.args[_MMA_ARGUMENTS.index(arg.role)])
            for arg in call.args
        ]
        return f"call {llvm_type(call.result)} @{call.intrinsic}({', '.join(arguments)})"

    def _in_vector_register(self, node: Node) -> str:
        return self._inline(
            Assembly("", "=v,0"), _type(node.type), [self._typed(node.args[0])], "pure"
        )

    def _keeping_live(self, node: Node) -> str:
        arguments = [*map(self._typed, node.args)]
        return self._inline(Assembly("", "=v,0,v"), _type(node.type), arguments, "pure")

    def _slice(self, node: Node) -> str | None:
        source = node.args[0]
        if node.type.length == 1 and source in self.registers:
            self.names[node] = self.registers[source][node.attr]
            return None
        if node.type.length == 1:
            return f"extractelement {self._typed(source)}, i32 {node.attr}"
        mask = _mask(range(node.attr, node.attr + node.type.length))
        return f"shufflevector {self._typed(source)}, {_type(source.type)} poison, {mask}"

    def _concat(self, node: Node) -> None:
        element = _type(LaneType(node.type.element))
        parts, length = [self._name(arg) for arg in node.args], node.args[0].type.length
        if length > 1 and all(arg.type.length == length for arg in node.args):
            while len(parts) > 1:
                half, total = f"<{length} x {element}>", min(2 * length, node.type.length)
                pairs = zip(parts[::2], [*parts[1::2], "poison"], strict=False)
                parts = [
                    self._assign(f"shufflevector {half} {a}, {half} {b}, {_mask(range(total))}")
                    for a, b in pairs
                ]
                length = total
            self.names[node] = parts[0]
            return
        self.names[node] = self._vector(
            node.type, [item for arg in node.args for item in self._scalars(arg)]
        )

    def _offset_pointer(self, node: Node) -> str:
        return f"getelementptr i8, {self._typed(node.args[0])}, {self._typed(node.args[1])}"

    def _pointer_bits(self, node: Node) -> str:
        return f"ptrtoint {self._typed(node.args[0])} to i64"

    def _lds_base(self, node: Node) -> str:
        return "ptrtoint ptr addrspace(3) @__lds to i32"

    def _lds_pointer(self, node: Node) -> str:
        base = f"getelementptr i8, ptr addrspace(3) @__lds, {self._typed(node.args[0])}"
        return (
            f"getelementptr i8, ptr addrspace(3) {self._assign(base)}, i32 {node.attr}"
            if node.attr
            else base
        )

    def _load(self, node: Node) -> str:
        return f"load {_type(node.type)}, {self._typed(node.args[0])}, align {node.type.bits // 8}"

    def _store(self, node: Node) -> str:
        value, pointer = node.args
        return f"store {self._typed(value)}, {self._typed(pointer)}, align {value.type.bits // 8}"

    def _atomic_add(self, node: Node) -> None:
        value, pointer = node.args
        kind = "fadd" if value.type.is_float else "add"
        operands = f"{self._typed(pointer)}, {self._typed(value)}"
        order = f'syncscope("{self.dialect.DEVICE_SCOPE}") monotonic, align {value.type.bits // 8}'
        tags = "".join(f", !{tag} {self._node('!{}')}" for tag in self.dialect.ATOMIC_TAGS)
        self._assign(f"atomicrmw {kind} {operands} {order}{tags}")

    def _fence(self, node: Node) -> str:
        ordering, scope, space = node.attr
        only = f", !mmra {self._node(amdgpu.only_lds(self.llvm_version))}" if space == "lds" else ""
        return f'fence syncscope("{scope}") {ordering}{only}'

    def _alias_scope(self, node: Node) -> str:
        """Until the next one, copies and reads use different buffers. LLVM would wait otherwise."""
        domain = self._node('!{!"rings"}')
        scope = self._node(f'!{{!"between barriers", {domain}}}')
        self.scope = self._node(f"!{{{scope}}}")
        self.declarations.add("declare void @llvm.experimental.noalias.scope.decl(metadata)")
        return f"call void @llvm.experimental.noalias.scope.decl(metadata {self.scope})"

    def _if(self, node: Node) -> None:
        regions, results = node.attr
        number = self._fresh("")
        labels, after = [f"then{number}", f"else{number}"], f"after{number}"
        skips = not regions[1].nodes
        self.lines.append(
            f"  br {self._typed(node.args[0])}, label %{labels[0]},"
            f" label %{after if skips else labels[1]}{self.place}"
        )
        ends = [self.block, self.block]
        for index, region in enumerate(regions[: 2 - skips]):
            self._label(labels[index])
            self._region(region)
            self.lines.append(f"  br label %{after}")
            ends[index] = self.block
        self._label(after)
        self.place = ""
        for result, *values in zip(results, *(region.yields for region in regions), strict=True):
            incoming = ", ".join(
                f"[{self._name(v)}, %{end}]" for v, end in zip(values, ends, strict=True)
            )
            self.names[result] = self._assign(f"phi {_type(result.type)} {incoming}")

    def _loop(self, node: Node) -> None:
        (region,), results = node.attr
        before, number, place = self.block, self._fresh(""), self.place
        self.lines.append(f"  br label %loop{number}")
        self._label(f"loop{number}")
        top = len(self.lines)
        self.names |= {parameter: self._fresh() for parameter in region.parameters}
        self._region(region)
        goes_on, *following = region.yields
        self.lines[top:top] = [
            f"  {self.names[own]} = phi {_type(own.type)}"
            f" [{self._name(start)}, %{before}], [{self._name(value)}, %{self.block}]"
            for own, start, value in zip(region.parameters, node.args, following, strict=True)
        ]
        self.lines.append(
            f"  br {self._typed(goes_on)}, label %loop{number}, label %after{number}{place}"
        )
        self._label(f"after{number}")
        self.names |= dict(zip(results, map(self._name, following), strict=True))
