"""Integer and float arithmetic, comparisons and casts, with the flags that make poison."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from rocke.sim.context import ExecutionContext
from rocke.sim.decoder import Decoder, Rules, Step, Unsupported, Violation
from rocke.sim.llvm import program as ir
from rocke.sim.llvm.program import Instruction, Type
from rocke.sim.values import (
    Array,
    choose,
    choose_poison,
    from_bytes,
    is_native,
    merge_poison,
    narrow,
    poison_where,
    regroup_poison,
    reinterpret,
    signed,
    sum_for_narrowing,
    to_bytes,
    widen,
    wrap,
)

RULES = Rules()

Function = Callable[..., Array]

_WRAPPING: dict[str, Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_BITWISE: dict[str, Function] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_FLOAT: dict[str, Function] = {
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "frem": np.fmod,
}
_RELATIONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}


def _claims(
    instruction: Instruction, tests: dict[str, Function], always: Violation | None = None
) -> Violation | None:
    """The violation of any of an instruction's flags, given a test for each flag."""
    flags = [flag for flag in instruction.flags if flag in tests]
    if not flags:
        return always
    why = f"the claim `{instruction.opcode} {' '.join(flags)}` is false"
    checks = [tests[flag] for flag in flags]
    if always:
        checks = [*checks, always.test]
        why = f"{why} or {always.why}"
    if len(checks) == 1:
        return Violation(checks[0], why)
    return Violation(
        lambda *values: reduce(np.logical_or, [check(*values) for check in checks]), why
    )


def _as_number(value: Array) -> Array:
    """An i1 as a byte, since numpy's booleans do not add or shift as i1 does."""
    return value.view(np.uint8) if value.dtype == bool else value


def wrapping(opcode: str, type: Type) -> Function:
    """The function for `add`, `sub` or `mul`, which wraps at the width of `type`."""
    operation = _WRAPPING[opcode]
    if is_native(type):
        return operation
    return lambda a, b: wrap(operation(_as_number(a), _as_number(b)), type)


def overflow(opcode: str, type: Type, is_signed: bool) -> Function:
    """A test of (a, b, result) for a result that wrapped."""
    operation = _WRAPPING[opcode]
    if is_native(type) and opcode != "mul":
        if not is_signed:
            return (lambda a, b, r: r < a) if opcode == "add" else (lambda a, b, r: a < b)
        if opcode == "add":
            return lambda a, b, r: signed((a ^ r) & (b ^ r), type) < 0
        return lambda a, b, r: signed((a ^ b) & (a ^ r), type) < 0

    def test(a: Array, b: Array, result: Array) -> Array:
        if is_signed:
            a = signed(a, type)
            b = signed(b, type)
            result = signed(result, type)
        exact: Any = np.int64 if is_signed else np.uint64
        if type.bits > 32:
            estimate = operation(a.astype(np.float64), b.astype(np.float64))
            if opcode == "mul" and np.abs(estimate).max() < 2.0 ** (type.bits - 2):
                return np.zeros((1, 1, 1, 1), bool)
            exact = object
        return np.asarray(operation(a.astype(exact), b.astype(exact)) != result)

    return test


@RULES.add(*_WRAPPING)
def _add_sub_mul(decoder: Decoder, instruction: Instruction) -> Step:
    opcode = instruction.opcode
    type = instruction.type
    tests = {flag: overflow(opcode, type, flag == "nsw") for flag in instruction.flags}
    return decoder.lanewise(instruction, wrapping(opcode, type), _claims(instruction, tests))


@RULES.add(*_BITWISE)
def _bitwise(decoder: Decoder, instruction: Instruction) -> Step:
    violation = _claims(instruction, {"disjoint": lambda a, b, r: (a & b) != 0})
    return decoder.lanewise(instruction, _BITWISE[instruction.opcode], violation)


def _shifter(opcode: str, type: Type) -> Function:
    if is_native(type):
        if opcode == "ashr":
            return lambda a, b: (signed(a, type) >> signed(b, type)).view(type.dtype)
        return np.left_shift if opcode == "shl" else np.right_shift

    def shift(a: Array, amount: Array) -> Array:
        a = signed(a, type) if opcode == "ashr" else _as_number(a)
        amount = np.minimum(_as_number(amount), type.bits).astype(a.dtype)
        return wrap(a << amount if opcode == "shl" else a >> amount, type)

    return shift


@RULES.add("shl", "lshr", "ashr")
def _shift(decoder: Decoder, instruction: Instruction) -> Step:
    type = instruction.type
    amount = instruction.operands[1].term
    too_wide: Violation | None = None
    if not (isinstance(amount, int) and amount < type.bits):
        too_wide = Violation(
            lambda a, b, r: b >= type.bits,
            f"an i{type.bits} is shifted by its width or more",
        )
    undo = {"nuw": "lshr", "nsw": "ashr", "exact": "shl"}

    def loses_bits(flag: str) -> Function:
        back = _shifter(undo[flag], type)
        return lambda a, b, r: back(r, b) != a

    tests = {flag: loses_bits(flag) for flag in instruction.flags}
    violation = _claims(instruction, tests, too_wide)
    return decoder.lanewise(instruction, _shifter(instruction.opcode, type), violation)


_DIVISIONS = ("udiv", "sdiv", "urem", "srem")


@RULES.add(*_DIVISIONS, *(f"llvm.masked.{name}" for name in _DIVISIONS))
def _divide(decoder: Decoder, instruction: Instruction) -> Step:
    """In the masked forms, an element that is switched off cannot fault, and gives poison."""
    type = instruction.type
    dividend, divisor, *masks = decoder.uses(instruction.operands)
    name = instruction.detail.split(".")[2] if masks else instruction.opcode
    is_signed = name[0] == "s"
    masked_off = decoder.cause(instruction, "its element of a division is masked off")
    out = decoder.result(instruction)

    def divide(a: Array, b: Array) -> Array:
        a, b = (signed(a, type), signed(b, type)) if is_signed else (_as_number(a), _as_number(b))
        b = np.where(b == 0, 1, b)  # Only inactive lanes get here with a zero.
        quotient = a // b
        if is_signed:
            # numpy rounds down, and LLVM towards zero.
            was_rounded_down = (quotient * b != a) & ((a < 0) != (b < 0))
            quotient = np.where(was_rounded_down, quotient + 1, quotient)
        return wrap(quotient if name.endswith("div") else a - quotient * b, type)

    inexact = _claims(instruction, {"exact": lambda a, b, r: wrapping("mul", type)(r, b) != a})
    compute = decoder.lanewise(instruction, divide, inexact, arity=2)

    def step(context: ExecutionContext) -> None:
        a = context.values[dividend]
        b = context.values[divisor]
        is_on = context.values[masks[0]] if masks else None
        if is_on is not None:
            context.refuse_poison(instruction, context.poison[masks[0]], "the mask")
            b = np.where(is_on, b, 1)
        context.refuse_poison(instruction, context.poison[divisor], "the divisor", is_on)
        if index := context.first(b == 0):
            raise context.fault(instruction, index, "integer division by zero")
        if is_signed and (
            index := context.first((signed(b, type) == -1) & (a == (1 << (type.bits - 1))))
        ):
            raise context.fault(instruction, index, "signed division overflows")
        compute(context)
        if is_on is not None:
            unset = poison_where(~is_on, masked_off)
            context.poison[out] = merge_poison((context.poison[out], unset))

    return step


def rounded(operation: Function, type: Type) -> Function:
    """A float operation whose result has `type`, computed in float32 if that has 16 bits."""
    if type.bits > 16:
        return operation
    return lambda *operands: operation(*map(widen, operands)).astype(type.dtype)


def _any_of(test: Function) -> Function:
    return lambda *values: reduce(np.logical_or, map(test, values))


_FAST_MATH = {
    "nnan": _any_of(np.isnan),
    "ninf": _any_of(np.isinf),
    "fast": _any_of(lambda value: ~np.isfinite(value)),
}


@RULES.add(*_FLOAT)
def _float_binary(decoder: Decoder, instruction: Instruction) -> Step:
    compute = rounded(_FLOAT[instruction.opcode], instruction.type)
    return decoder.lanewise(instruction, compute, _claims(instruction, _FAST_MATH))


@RULES.add("fneg")
def _negate(decoder: Decoder, instruction: Instruction) -> Step:
    return decoder.lanewise(instruction, np.negative)


@RULES.add("icmp")
def _compare_integers(decoder: Decoder, instruction: Instruction) -> Step:
    type = instruction.operands[0].type
    relation = _RELATIONS[instruction.detail[-2:]]
    violation = _claims(instruction, {"samesign": lambda a, b, r: signed(a ^ b, type) < 0})
    if instruction.detail[0] != "s":
        return decoder.lanewise(instruction, relation, violation)
    return decoder.lanewise(
        instruction, lambda a, b: relation(signed(a, type), signed(b, type)), violation
    )


# An unordered predicate is the negation of an ordered one.
_NEGATED = {"ueq": "one", "une": "oeq", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt"} | {
    "uno": "ord",
    "true": "false",
}
_ORDERED: dict[str, Function] = {"o" + name: relation for name, relation in _RELATIONS.items()} | {
    "one": lambda a, b: (a < b) | (a > b),
    "ord": lambda a, b: (a == a) & (b == b),
    "false": lambda a, b: (a < b) & False,
}


@RULES.add("fcmp")
def _compare_floats(decoder: Decoder, instruction: Instruction) -> Step:
    relation = _ORDERED[_NEGATED.get(instruction.detail, instruction.detail)]
    if instruction.detail in _NEGATED:
        return decoder.lanewise(instruction, lambda a, b: ~relation(widen(a), widen(b)))
    return decoder.lanewise(instruction, lambda a, b: relation(widen(a), widen(b)))


@RULES.add("select")
def _select(decoder: Decoder, instruction: Instruction) -> Step:
    condition, yes, no = decoder.uses(instruction.operands)
    out = decoder.result(instruction)

    def step(context: ExecutionContext) -> None:
        values = context.values
        poison = context.poison
        mask = values[condition]
        if mask.size == 1:
            chosen = yes if mask.item() else no
            values[out] = values[chosen]
            poison[out] = poison[chosen]
        else:
            values[out] = choose(mask, values[yes], values[no])
            poison[out] = choose_poison(mask, poison[yes], poison[no])
        if poison[condition] is not None:
            poison[out] = _poison_all(poison[out], poison[condition])

    return step


def _poison_all(poison: Any, added: Array) -> Any:
    if isinstance(poison, tuple):
        return tuple(_poison_all(member, added) for member in poison)
    return merge_poison((poison, added))


def _cleared(poison: Any) -> Any:
    return tuple(map(_cleared, poison)) if isinstance(poison, tuple) else None


@RULES.add("freeze")
def _freeze(decoder: Decoder, instruction: Instruction) -> Step:
    source = decoder.use(instruction.operands[0])
    out = decoder.result(instruction)

    def step(context: ExecutionContext) -> None:
        context.values[out] = context.values[source]
        context.poison[out] = _cleared(context.poison[source])

    return step


@RULES.add("trunc", "zext", "ptrtoint", "ptrtoaddr", "inttoptr")
def _resize(decoder: Decoder, instruction: Instruction) -> Step:
    source = instruction.operands[0].type
    type = instruction.type
    if ir.RESOURCE in (source.space, type.space):
        raise Unsupported(instruction, "buffer descriptors must come from make.buffer.rsrc")
    tests: dict[str, Function] = {
        "nuw": lambda a, r: r != a,
        "nsw": lambda a, r: signed(r, type) != signed(a, source),
        "nneg": lambda a, r: signed(a, source) < 0,
    }
    return decoder.lanewise(instruction, lambda a: wrap(a, type), _claims(instruction, tests))


@RULES.add("sext")
def _sign_extend(decoder: Decoder, instruction: Instruction) -> Step:
    source = instruction.operands[0].type
    type = instruction.type
    return decoder.lanewise(instruction, lambda a: wrap(signed(a, source), type))


@RULES.add("fpext", "fptrunc")
def _convert_float(decoder: Decoder, instruction: Instruction) -> Step:
    return decoder.lanewise(instruction, lambda a: narrow(a, instruction.type.dtype))


@RULES.add("uitofp", "sitofp")
def _integer_to_float(decoder: Decoder, instruction: Instruction) -> Step:
    source = instruction.operands[0].type
    type = instruction.type

    def convert(value: Array) -> Array:
        value = signed(value, source) if instruction.opcode == "sitofp" else value
        if source.bits <= 53 or type.bits == 64:
            return narrow(value.astype(np.float64), type.dtype)
        low = value & 0xFFFFFFFF
        exact = sum_for_narrowing((value - low).astype(np.float64), low.astype(np.float64))
        return narrow(exact, type.dtype)

    violation = _claims(instruction, {"nneg": lambda a, r: signed(a, source) < 0})
    return decoder.lanewise(instruction, convert, violation)


@RULES.add("fptosi", "fptoui", "llvm.fptosi.sat", "llvm.fptoui.sat")
def _float_to_integer(decoder: Decoder, instruction: Instruction) -> Step:
    type = instruction.type
    if type.bits > 64:
        raise Unsupported(instruction, f"the simulator cannot convert a float to {type}")
    is_signed = "fptosi" in instruction.opcode + instruction.detail
    low = -(1 << (type.bits - 1)) if is_signed else 0
    end = low + (1 << type.bits)
    container = np.int64 if is_signed else np.uint64

    def saturate(value: Array) -> Array:
        exact = np.nan_to_num(value.astype(np.float64))
        inside = np.clip(exact, low, np.nextafter(float(end), 0)).astype(container)
        return wrap(np.where(exact >= end, container(end - 1), inside), type)

    def outside(value: Array, result: Array) -> Array:
        exact = np.trunc(value.astype(np.float64))
        return np.asarray(~((exact >= low) & (exact < end)))

    violation = Violation(outside, f"a float that does not fit {type} is converted")
    return decoder.lanewise(instruction, saturate, None if instruction.detail else violation)


@RULES.add("bitcast")
def _bitcast(decoder: Decoder, instruction: Instruction) -> Step:
    source = instruction.operands[0].type
    type = instruction.type
    if source.bits * source.length != type.bits * type.length:
        raise Unsupported(instruction, f"a bitcast from {source} to {type} changes the size")
    vreg = decoder.use(instruction.operands[0])
    out = decoder.result(instruction)
    native = is_native(source) and is_native(type)

    def step(context: ExecutionContext) -> None:
        value = context.values[vreg]
        poison = context.poison[vreg]
        if native:
            context.values[out] = reinterpret(value, type.dtype)
        else:
            context.values[out] = from_bytes(to_bytes(value, source), type)
        context.poison[out] = None if poison is None else regroup_poison(poison, type.length)

    return step
