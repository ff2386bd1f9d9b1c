"""The HIP expression for each lane instruction."""

from __future__ import annotations

from rocke.ir.lane import LaneType, Node, signed

from ..mma_calls import Immediate, mma_call
from .spelling import Expression, binary, call, is_integer, literal, number, type_name

MMA_ROLES = ("a", "b", "c", "a_scale", "b_scale")

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "udiv": "/", "urem": "%"}
_OPERATORS |= {"shl": "<<", "lshr": ">>", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/"}
_SIGNED_OPERATORS = {"sdiv": "/", "ashr": ">>"}
_LOGICAL_OPERATORS = {"and": "&&", "or": "||", "xor": "!="}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_CASTS = ("zext", "trunc", "uitofp", "fptoui", "fpext", "fptrunc", "pointer_bits")
_LIBRARY = {"minnum": "fmin", "maxnum": "fmax"}
_LIBRARY |= {name: name for name in ("fabs", "sqrt", "floor", "rint", "fma")}
_HELPERS = {"minimum": "rk_minimum", "maximum": "rk_maximum", "in_vector_register": "rk_in_vgpr"}
_HELPERS |= {"keeping_live": "rk_keeping_live"}
# By way of an integer, since a descriptor's base may lie outside its tensor.
_HELPERS |= {"offset_pointer": "rk_offset"}
_SWIZZLE_LIMIT = 16


class Expressions:
    def __init__(self, llvm_version: int) -> None:
        self.llvm_version = llvm_version
        self.known: dict[Node, Expression] = {}
        """Each earlier node's variable, or its whole expression."""
        self.joins: set[tuple[LaneType, ...]] = set()
        """The argument types of each `rk_join` that is called."""
        self.widenings: set[tuple[LaneType, LaneType]] = set()
        """The argument and result type of each `rk_widen`."""

    def value(self, node: Node) -> Expression:
        return literal(node.attr, node.type) if node.op == "const" else self.known[node]

    def converted(self, node: Node) -> Expression:
        """For a place that converts to the node's type, so that a constant needs no suffix."""
        if node.op == "const" and is_integer(node.type) and node.type.length == 1:
            return number(node.attr)
        return self.value(node)

    def _signed(self, node: Node) -> Expression:
        value = self.value(node)
        return value.as_signed or call(node.type.element, value)

    def compute(self, node: Node) -> Expression:
        op, args, type = node.op, node.args, type_name(node.type)
        if op in _OPERATORS or op in _SIGNED_OPERATORS:
            return self._arithmetic(node)
        if op in _CASTS and node.type.length > 1:
            return call("__builtin_convertvector", self.value(args[0]), type)
        if op in _CASTS:
            return call(type, self.value(args[0]))
        if op in _LIBRARY and node.type.length > 1:
            return call(f"rk_{op}{node.type.length}", *map(self.value, args))
        if op in _LIBRARY:
            suffix = "f" if type == "f32" else ""
            return call(f"__builtin_{_LIBRARY[op]}{suffix}", *map(self.value, args))
        if op in _HELPERS:
            return call(_HELPERS[op], *map(self.value, args))
        match op:
            case "icmp" | "fcmp":
                return self._comparison(node.attr, *args)
            case "umin" | "umax":
                return call(f"rk_{op[1:]}<{type}>", *map(self.converted, args))
            case "smin" | "smax":
                function = f"rk_{op[1:]}<{node.type.element}>"
                return _unsigned(call(function, *map(self._signed, args)), node.type)
            case "sext" | "sitofp":
                return call(type, self._signed(args[0]))
            case "fptosi":
                return _unsigned(call(node.type.element, self.value(args[0])), node.type)
            case "select":
                condition, first, second = (self.value(arg).operand for arg in args)
                return Expression(f"{condition} ? {first} : {second}", "?")
            case "fneg":
                return Expression(f"-{self.value(args[0]).operand}", "sign")
            case "bitcast":
                return call(f"rk_as<{type}>", self.value(args[0]))
            case "slice":
                return self._slice(node)
            case "concat":
                return self._concat(node)
            case "call":
                return call(node.attr.hip, *map(self.converted, args[: node.attr.hip_arguments]))
            case "mma":
                return self._mma(node)
        return self._memory(node)

    def _arithmetic(self, node: Node) -> Expression:
        op, (left, right), type = node.op, node.args, node.type
        if type.element == "i1":
            if op == "xor" and right.constant:
                return Expression(f"!{self.value(left).operand}")
            return binary(self.value(left), _LOGICAL_OPERATORS[op], self.value(right))
        assert type.length == 1 or type.is_float or op in _LOGICAL_OPERATORS, node.op
        if op in _SIGNED_OPERATORS:
            first = (
                call(type.element, self.value(left)) if left.op == "const" else self._signed(left)
            )
            result = binary(first, _SIGNED_OPERATORS[op], self._signed(right))
            return _unsigned(result, type)
        operator, second = _OPERATORS[op], self.converted(right)
        if right.op == "const" and type.length == 1 and is_integer(type):
            if op == "add" and -(1 << 20) < signed(right.attr, type) < 0:
                operator, second = "-", number(-signed(right.attr, type))
            elif op in _LOGICAL_OPERATORS and right.attr > 255:
                second = Expression(f"{right.attr:#x}")
        first = self.value(left)
        if type.bits < 32 and is_integer(type):
            # C++ would compute in int, and keep the bits that must wrap.
            return call(type_name(type), binary(call("u32", first), operator, second))
        return binary(first, operator, second)

    def _comparison(self, relation: str, left: Node, right: Node) -> Expression:
        if relation in ("uno", "ord", "one"):
            builtin = "__builtin_islessgreater" if relation == "one" else "__builtin_isunordered"
            result = call("bool", call(builtin, self.value(left), self.value(right)))
            return Expression(f"!{result.text}") if relation == "ord" else result
        spell = self._signed if relation[0] == "s" else self.converted
        return binary(spell(left), _RELATIONS[relation[-2:]], spell(right))

    def _slice(self, node: Node) -> Expression:
        source, indices = self.value(node.args[0]), range(node.attr, node.attr + node.type.length)
        if node.type.length == 1:
            element = Expression(f"{source.operand}[{node.attr}]")
            return _unsigned(element, node.type) if is_integer(node.type) else element
        if node.args[0].type.length <= _SWIZZLE_LIMIT and len(indices) in (2, 4, 8):
            return Expression(f"{source.operand}.s{''.join(f'{at:x}' for at in indices)}")
        return call("__builtin_shufflevector", source, source, *map(str, indices))

    def _concat(self, node: Node) -> Expression:
        if all(arg.type.length > 1 for arg in node.args):
            self.joins.add(tuple(arg.type for arg in node.args))
            return call("rk_join", *map(self.value, node.args))
        items: list[str] = []
        for arg in node.args:
            if arg.type.length > 1:
                items += (f"{self.value(arg).operand}[{at}]" for at in range(arg.type.length))
            else:
                items.append((self._signed if is_integer(arg.type) else self.value)(arg).text)
        return Expression(f"{type_name(node.type)}{{{', '.join(items)}}}")

    def _mma(self, node: Node) -> Expression:
        use, arguments = node.attr, []
        form = mma_call(use.atom, self.llvm_version, a_select=use.a_select, b_select=use.b_select)
        for arg in form.builtin_args:
            if isinstance(arg, Immediate):
                arguments.append(f"/* {arg.name} */ {arg.value}" if arg.value else "0")
                continue
            operand, wanted = node.args[MMA_ROLES.index(arg.role)], LaneType(*arg.carrier)
            value = self.value(operand)
            if wanted != operand.type:
                self.widenings.add((operand.type, wanted))
                value = call(f"rk_widen{wanted.length}", value)
            arguments.append(value.text)
        return call(form.builtin, *arguments)

    def _memory(self, node: Node) -> Expression:
        args = node.args
        match node.op:
            case "lds_base":
                return Expression("u32(u64(lds))")
            case "lds_pointer":
                return binary(Expression("lds"), "+", self._lds_offset(args[0], node.attr))
            case "load":
                return Expression(f"*{self._pointer_to(node.type, args[0])}")
            case "store":
                value, address = args
                place = self._pointer_to(value.type, address)
                return Expression(f"*{place} = {self.value(value).text}")
            case "atomic_add":
                value, address = args
                place, order = self._pointer_to(value.type, address), "__ATOMIC_RELAXED"
                return call("__hip_atomic_fetch_add", place, self.value(value), order, "RK_AGENT")
        assert node.op == "fence", node.op
        ordering, scope, space = node.attr
        function = "rk_lds_fence" if space == "lds" else "__builtin_amdgcn_fence"
        return call(function, f"__ATOMIC_{ordering.upper()}", f'"{scope}"')

    def _lds_offset(self, base: Node, constant: int) -> Expression:
        """Summed as integers, since `base` alone may lie outside LDS, where a pointer may not."""
        if base.op == "const":
            return number(signed(base.attr, base.type) + constant)
        if not constant:
            return self._signed(base)
        return call("i32", binary(self.value(base), "+", number(constant)))

    def _pointer_to(self, type: LaneType, address: Node) -> str:
        space = "RK_LDS " if address.type.element == "lds" else ""
        return f"({space}{type_name(type)}*){self.value(address).operand}"


def _unsigned(value: Expression, type: LaneType) -> Expression:
    return call(type_name(type), value)._replace(as_signed=value)
