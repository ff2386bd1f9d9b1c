"""How an atom is called: as an intrinsic and a builtin, or as inline assembly.

Everything here follows from the atom's catalog entry, so the emitters only spell it.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from rocke.catalog import MmaOp
from rocke.catalog.signature import ADDS_C, Carrier, ImmediateRule, ImmediateType, Role
from rocke.errors import CompileError

__all__ = [
    "LLVM_FLOATS",
    "LLVM_VERSIONS",
    "AssemblyCall",
    "CallOperand",
    "Carrier",
    "Immediate",
    "MmaCall",
    "assembly_call",
    "llvm_type",
    "mma_call",
    "usable_selects",
]

LLVM_VERSIONS = (20, 22, 23)

LLVM_FLOATS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}
_PTX_CONSTRAINTS = {
    "i16": "h",
    "f16": "h",
    "bf16": "h",
    "i32": "r",
    "i64": "l",
    "f32": "f",
    "f64": "d",
}
# The operand that each immediate transposes.
_TRANSPOSED_OPERANDS = {"a_transposed": "a", "b_transposed": "b"}


class CallOperand(NamedTuple):
    """A run-time argument. A carrier wider than the atom's fragment takes the data first."""

    role: Role
    carrier: Carrier


class Immediate(NamedTuple):
    name: str
    type: ImmediateType
    value: int


class MmaCall(NamedTuple):
    intrinsic: str
    """The overloaded name, without its `@`."""
    declaration: str
    """Atoms that differ only in immediates share it."""
    result: Carrier
    args: tuple[CallOperand | Immediate, ...]
    builtin: str
    builtin_args: tuple[CallOperand | Immediate, ...]


class AssemblyCall(NamedTuple):
    """For `call {T, T, ...} asm sideeffect`, whose results are D's registers.

    The arguments are C's registers, then A's and then B's. An input in LDS is one i64 descriptor.
    """

    text: str
    constraints: str


def llvm_type(carrier: Carrier) -> str:
    element = LLVM_FLOATS.get(carrier.element, carrier.element)
    return element if carrier.count == 1 else f"<{carrier.count} x {element}>"


def usable_selects(op: MmaOp, llvm_version: int) -> tuple[int, int]:
    """How many of A's and of B's scale selects this LLVM encodes rightly; 0 if unscaled."""
    if op.is_scaled and llvm_version < op.signature.selects_from_llvm:
        return 1, 1
    return op.a_scale_selects, op.b_scale_selects


@lru_cache(maxsize=4096)
def mma_call(op: MmaOp, llvm_version: int, *, a_select: int = 0, b_select: int = 0) -> MmaCall:
    """The call that runs `op`, in the IR of LLVM `llvm_version`."""
    if llvm_version not in LLVM_VERSIONS:
        raise CompileError(
            f"there is no LLVM version {llvm_version!r}", fix=f"choose from {LLVM_VERSIONS}"
        )
    if op.signature.assembly:
        raise CompileError(f"{op.op_id} has no intrinsic or builtin", fix="use assembly_call")
    _check_selects(op, llvm_version, a_select, b_select)
    derived = _format_codes(op) | {"a_select": a_select, "b_select": b_select}
    args: list[CallOperand | Immediate] = []
    builtin_args: list[CallOperand | Immediate] = []
    parameters = []
    for rule in op.signature.args:
        if not isinstance(rule, ImmediateRule):
            carrier = op.fragment(rule).carrier
            args.append(CallOperand(rule, carrier))
            builtin_args.append(CallOperand(rule, _builtin_carrier(op, rule)))
            parameters.append(llvm_type(carrier))
            continue
        immediate = Immediate(rule.name, rule.type, derived[rule.of] if rule.of else rule.value)
        if rule.in_builtin:
            builtin_args.append(immediate)
        if rule.until_llvm is None or llvm_version <= rule.until_llvm:
            args.append(immediate)
            parameters.append(f"{rule.type} immarg" if rule.immarg else rule.type)
    suffixes = [_mangled(op.fragment(role).carrier) for role in op.signature.overloads]
    intrinsic = ".".join([op.intrinsic, *suffixes])
    result = op.fragment("d").carrier
    declaration = f"declare {llvm_type(result)} @{intrinsic}({', '.join(parameters)})"
    return MmaCall(
        intrinsic=intrinsic,
        declaration=declaration,
        result=result,
        args=tuple(args),
        builtin=op.builtin,
        builtin_args=tuple(builtin_args),
    )


@lru_cache(maxsize=4096)
def assembly_call(
    op: MmaOp,
    *,
    a_in_lds: bool = False,
    a_transposed: bool = False,
    b_transposed: bool = False,
    clears: bool = False,
    width: int = 1,
) -> AssemblyCall:
    """The inline assembly that runs `op`. A transposed operand has M or N innermost in LDS.

    With `clears`, it ignores what C's registers hold. With a `width`, it stands for so many
    atoms side by side along N.
    """
    in_lds: set[str] = {*op.signature.lds_operands}
    if a_in_lds:
        in_lds.add("a")
    transposes = {"a_transposed": int(a_transposed), "b_transposed": int(b_transposed)}
    _check_assembly_form(op, in_lds, transposes)
    constraints: list[str] = []

    def registers(role: str, prefix: str = "") -> str:
        """Add an operand's constraints, and give its placeholders."""
        first = len(constraints)
        element, count = op.fragment(role).carrier
        count *= width if role == "d" else 1
        if role in in_lds:
            constraints.append(_PTX_CONSTRAINTS["i64"])
            return f"${first}"
        constraints.extend([prefix + _PTX_CONSTRAINTS[element]] * count)
        return "{" + ", ".join(f"${first + number}" for number in range(count)) + "}"

    spelt = {"c": registers("d", "=")}
    constraints += map(str, range(op.c_frag_len * width))
    spelt |= {role: registers(role) for role in "ab"}
    derived = _format_codes(op) | transposes
    operands = [spelt["c"]]
    for rule in op.signature.args:
        if not isinstance(rule, ImmediateRule):
            operands.append(spelt[rule])
        elif clears and rule.name == ADDS_C:
            operands.append("0")
        elif rule.of not in transposes or _TRANSPOSED_OPERANDS[rule.of] in in_lds:
            operands.append(str(derived[rule.of] if rule.of else rule.value))
    if in_lds:
        constraints.append("~{memory}")
    mnemonic = op.mnemonic.replace(f"n{op.n}k", f"n{op.n * width}k")
    return AssemblyCall(f"{mnemonic} {', '.join(operands)};", ",".join(constraints))


def _check_assembly_form(op: MmaOp, in_lds: set[str], transposes: dict[str, int]) -> None:
    signature = op.signature
    if not signature.assembly:
        raise CompileError(f"{op.op_id} is an intrinsic, not assembly", fix="use mma_call")
    if not in_lds <= {*signature.lds_operands, *signature.optional_lds_operands}:
        raise CompileError(f"{op.op_id} cannot read A from LDS", fix="load A into registers")
    for immediate, asked in transposes.items():
        role = _TRANSPOSED_OPERANDS[immediate]
        if asked and not (signature.encodes(immediate) and role in in_lds):
            raise CompileError(
                f"this form of {op.op_id} cannot transpose {role.upper()}",
                fix="keep K innermost",
            )


def _check_selects(op: MmaOp, llvm_version: int, *selects: int) -> None:
    for operand, select, usable, existing in zip(
        "AB",
        selects,
        usable_selects(op, llvm_version),
        (op.a_scale_selects, op.b_scale_selects),
        strict=True,
    ):
        if usable <= select < existing:
            raise CompileError(
                f"LLVM {llvm_version} would encode {operand}'s scale select {select}"
                f" of {op.op_id} as 0",
                fix=f"shift the scale word, or use LLVM {op.signature.selects_from_llvm} or later",
            )
        if select != 0 and not 0 <= select < existing:
            raise CompileError(
                f"{op.op_id} has no select {select} for {operand}'s scales",
                fix=f"use {' or '.join(map(str, range(max(existing, 1))))}",
            )


def _format_codes(op: MmaOp) -> dict[str, int]:
    """The immediate that names each operand's format, where the instruction takes one."""
    codes = dict(op.signature.codes)
    scale_codes = dict(op.signature.scale_codes)
    dtypes = {"a": op.a_dtype, "b": op.b_dtype}
    scales = {"a_scale": op.a_scale_dtype, "b_scale": op.b_scale_dtype}
    found = {role: codes[dtype] for role, dtype in dtypes.items() if dtype in codes}
    return found | {role: scale_codes[scale] for role, scale in scales.items() if scale}


def _builtin_carrier(op: MmaOp, role: Role) -> Carrier:
    carrier = op.fragment(role).carrier
    widest = op.signature.builtin_input_count
    return Carrier(carrier.element, widest) if widest and role in ("a", "b") else carrier


def _mangled(carrier: Carrier) -> str:
    return carrier.element if carrier.count == 1 else f"v{carrier.count}{carrier.element}"
