"""Reads inline assembly as PTX statements, and runs each by the rule for its opcode."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Gate, Rules, Step, Unsupported
from rocke.sim.llvm import program as ir
from rocke.sim.llvm.metadata import unescape
from rocke.sim.llvm.program import Instruction, Operand
from rocke.sim.values import Array, intersect

RULES = Rules()

_STATEMENT = re.compile(r"(?:([\w$]+):\s+)?(?:@(!?\w+)\s+)?([a-z][\w.:]*)\s*(.*)", re.S)
_ARGUMENT = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*")
_REGISTER_BITS = {"h": 16, "r": 32, "f": 32, "l": 64, "d": 64}


@dataclass(frozen=True)
class Statement:
    """One PTX statement.

    Each argument is a list of words: several for `{$0, $1}` or `[$0, {$1, $2}]`.
    """

    call: Instruction
    opcode: str
    arguments: tuple[tuple[str, ...], ...]
    label: str
    guard: str
    inputs: dict[str, Operand]
    """The value of each `$n` on entry. An output has one only if it is tied."""
    outputs: tuple[str, ...]

    def refusal(self, message: str, fix: str = "") -> Unsupported:
        return Unsupported(self.call, f"{self.opcode}: {message}", fix)

    def require_arguments(self, *lengths: int) -> None:
        if (found := tuple(map(len, self.arguments))) != lengths:
            raise self.refusal(f"its operands must have the lengths {lengths}, not {found}")

    def require_writes_outputs(self) -> None:
        if self.arguments[0] != self.outputs:
            raise self.refusal("its destination must be all the assembly's outputs, in order")

    def operands(self, position: int) -> list[Operand]:
        return [self._operand(word) for word in self.arguments[position]]

    def literal(self, position: int) -> int:
        term = self.operands(position)[0].term
        if not isinstance(term, int):
            raise self.refusal(f"operand {position} must be a constant")
        return (term ^ (1 << 31)) - (1 << 31)

    def _operand(self, word: str) -> Operand:
        if word in self.inputs:
            return self.inputs[word]
        if re.fullmatch(r"-?(0|[1-9]\d{0,9})|0x[0-9a-fA-F]{1,8}", word):
            return Operand(ir.integer(32), int(word, 0) & 0xFFFFFFFF)
        raise self.refusal(f"the simulator cannot read {word}", "pass it as an input, or tie it")


StatementRule: TypeAlias = Callable[[Decoder, Statement], Step | Gate]
_STATEMENTS: list[tuple[re.Pattern[str], StatementRule]] = []


def statement(opcodes: str) -> Callable[[StatementRule], StatementRule]:
    """Register a rule for the opcodes that match a pattern, in which a dot is only a dot."""

    def register(rule: StatementRule) -> StatementRule:
        _STATEMENTS.append((re.compile(opcodes.replace(".", r"\.")), rule))
        return rule

    return register


def _bind_registers(call: Instruction) -> tuple[dict[str, Operand], tuple[str, ...]]:
    """The operand that each `$n` holds on entry, and the names of the outputs."""
    constraints = [c for c in call.flags[0].split(",") if c and not c.startswith("~")]
    count = sum(constraint.startswith("=") for constraint in constraints)
    if call.type.kind == "struct":
        results = call.type.members
    elif count:
        results = (call.type,)
    else:
        results = ()
    types = [*results, *(operand.type for operand in call.operands)]
    if len(results) != count or len(types) != len(constraints):
        raise Unsupported(call, f'the constraints "{call.flags[0]}" do not match the call')
    for constraint, type in zip(constraints, types, strict=True):
        tied = constraint.isdigit() and int(constraint) < count
        letter = (constraints[int(constraint)] if tied else constraint).lstrip("=&")
        fits = _REGISTER_BITS.get(letter) == type.bits * type.length
        if not (fits or letter in ("n", "i") or (type.kind, letter) == ("ptr", "l")):
            raise Unsupported(call, f'the constraint "{letter}" cannot hold a {type}')
    inputs = {f"${count + n}": operand for n, operand in enumerate(call.operands)}
    inputs |= {f"${c}": inputs[f"${n}"] for n, c in enumerate(constraints) if c.isdigit()}
    return inputs, tuple(f"${n}" for n in range(count))


def statements(call: Instruction) -> list[Statement]:
    """Parse the text of a call to inline assembly."""
    text = unescape(call.detail).decode(errors="replace").replace("${:uid}", "")
    text = re.sub(r"//.*", "", re.sub(r"\$\{(\d+)\}", r"$\1", text)).strip()
    if text.startswith("{") and text.endswith("}"):
        text = text[1:-1]
    *lines, rest = (line.strip() for line in text.split(";"))
    if rest:
        raise Unsupported(call, f"the PTX statement `{rest}` does not end in a semicolon")
    inputs, outputs = _bind_registers(call)
    found = []
    for line in lines:
        if line.startswith(".reg"):
            continue
        if not (parts := _STATEMENT.fullmatch(line)):
            raise Unsupported(call, f"the simulator cannot read the PTX statement `{line}`")
        label, guard, opcode, rest = parts.groups("")
        arguments = [tuple(re.findall(r"[^\s,{}\[\]]+", a)) for a in _ARGUMENT.findall(rest)]
        found.append(
            Statement(
                call=call,
                opcode=opcode,
                arguments=tuple(arguments),
                label=label,
                guard=guard,
                inputs=inputs,
                outputs=outputs,
            )
        )
    return found


def only_passes_through(found: list[Statement]) -> bool:
    """Whether no statement writes an output, so that each is the input that is tied to it."""
    return not any(s.arguments and set(s.arguments[0]) & set(s.outputs) for s in found)


def set_outputs(
    context: ExecutionContext, call: Instruction, vreg: int, values: Any, poison: Any
) -> None:
    """Store one array, and one poison, for each output register."""
    is_struct = call.type.kind == "struct"
    context.values[vreg] = tuple(values) if is_struct else values[0]
    context.poison[vreg] = tuple(poison) if is_struct else poison[0]


def defined(context: ExecutionContext, call: Instruction, vreg: int, role: str) -> Array:
    """An integer operand that must not be poison, as int64."""
    context.refuse_poison(call, context.poison[vreg], role)
    value: Array = context.values[vreg].astype("int64")
    return value


def _without_retry(found: list[Statement]) -> list[Statement]:
    """Reduce `again: try_wait p, ...; @!p bra again;` to its first statement, which blocks."""
    if not found or "try_wait" not in found[0].opcode:
        return found
    wait, *rest = found
    retries = [(s.opcode.removesuffix(".uni"), (s.guard[1:],), s.guard[:1]) for s in rest]
    if retries != [("bra", *wait.arguments[:1], "!")] or rest[0].arguments != ((wait.label,),):
        raise wait.refusal("the simulator runs it only in a loop that retries until it succeeds")
    return [wait]


def _decode(decoder: Decoder, found: Statement) -> Step | Gate:
    for pattern, rule in _STATEMENTS:
        if pattern.fullmatch(found.opcode) and not found.guard:
            return rule(decoder, found)
    guard = f"@{found.guard} " if found.guard else ""
    raise Unsupported(found.call, f"the simulator cannot run the PTX `{guard}{found.opcode}`")


def _predicated(decoder: Decoder, found: list[Statement]) -> Step:
    """`setp.ne.u32 p, x, 0; @p statement;`, for a statement that gives nothing and never waits."""
    test, *rest = found
    test.require_arguments(1, 1, 1)
    is_simple = [(each.guard,) for each in rest] == [test.arguments[0]] and not test.outputs
    guarded = _decode(decoder, replace(rest[0], guard="")) if is_simple else None
    if guarded is None or isinstance(guarded, Gate) or test.literal(2):
        raise test.refusal("the simulator takes it only as a test against 0 for one statement")
    (vreg,) = decoder.uses(test.operands(1))

    def step(context: ExecutionContext) -> None:
        mask = intersect(context.mask, defined(context, test.call, vreg, "the predicate") != 0)
        if mask.any():
            guarded(replace(context, mask=mask))

    return step


def _with_tested_operand(found: list[Statement]) -> list[Statement]:
    """Reduce `setp.eq.u32 p, x, 0; statement ..., p;` to one statement that ends in `!x`."""
    if [each.opcode for each in found[:1]] != ["setp.eq.u32"]:
        return found
    test, *rest = found
    test.require_arguments(1, 1, 1)
    if [each.arguments[-1:] for each in rest] != [test.arguments[:1]] or test.literal(2):
        raise test.refusal("the simulator takes it only for the last operand of one statement")
    return [replace(rest[0], arguments=(*rest[0].arguments[:-1], ("!", *test.arguments[1])))]


def _pass_through(decoder: Decoder, call: Instruction) -> Step:
    inputs, outputs = _bind_registers(call)
    if not set(outputs) <= inputs.keys():
        raise Unsupported(call, "the assembly has an output that is neither written nor tied")
    vregs = decoder.uses([inputs[name] for name in outputs])
    out = decoder.result(call)

    def step(context: ExecutionContext) -> None:
        values, poison = ([held[s] for s in vregs] for held in (context.values, context.poison))
        set_outputs(context, call, out, values, poison)

    return step


@RULES.add("asm")
def _inline_assembly(decoder: Decoder, call: Instruction) -> Step | Gate | None:
    found = _with_tested_operand(_without_retry(statements(call)))
    if [each.opcode for each in found[:1]] == ["setp.ne.u32"]:
        return _predicated(decoder, found)
    decoded = [_decode(decoder, each) for each in found]
    if call.type is not ir.VOID and only_passes_through(found):
        decoded.append(_pass_through(decoder, call))
    if len(decoded) < 2:
        return decoded[0] if decoded else None
    steps = [step for step in decoded if not isinstance(step, Gate)]
    if len(steps) < len(decoded) or sum(not only_passes_through([s]) for s in found) > 1:
        raise Unsupported(call, "the simulator needs these PTX statements in separate calls")

    def in_turn(context: ExecutionContext) -> None:
        for step in steps:
            step(context)

    return in_turn
