"""The backend contract: how an atom is called, as an LLVM intrinsic and as a clang builtin.

Everything here follows from the atom's catalog entry, so the emitters only spell it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from rocke.catalog import MmaOp
from rocke.catalog.signature import Carrier, ImmediateRule, ImmediateType, Role
from rocke.errors import CompileError

__all__ = [
    "FLAVORS",
    "Carrier",
    "Immediate",
    "MmaCall",
    "Operand",
    "llvm_type",
    "mma_call",
    "usable_selects",
]

FLAVORS = (20, 22, 23)

_LLVM_FLOATS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"}


@dataclass(frozen=True)
class Operand:
    """A run-time argument. A carrier wider than the atom's fragment takes the data first."""

    role: Role
    carrier: Carrier


@dataclass(frozen=True)
class Immediate:
    name: str
    type: ImmediateType
    value: int


@dataclass(frozen=True)
class MmaCall:
    intrinsic: str
    """The overloaded name, without its `@`."""
    declaration: str
    """Atoms that differ only in immediates share it."""
    result: Carrier
    args: tuple[Operand | Immediate, ...]
    builtin: str
    builtin_args: tuple[Operand | Immediate, ...]


def llvm_type(carrier: Carrier) -> str:
    element = _LLVM_FLOATS.get(carrier.element, carrier.element)
    return element if carrier.count == 1 else f"<{carrier.count} x {element}>"


def usable_selects(op: MmaOp, flavor: int) -> tuple[int, int]:
    """How many of A's and of B's scale selects this LLVM encodes rightly; 0 if unscaled."""
    if op.is_scaled and flavor < op.signature.selects_from_llvm:
        return 1, 1
    return op.a_scale_selects, op.b_scale_selects


@lru_cache(maxsize=4096)
def mma_call(op: MmaOp, flavor: int, *, a_select: int = 0, b_select: int = 0) -> MmaCall:
    """The call that runs `op`, in the IR of LLVM `flavor`."""
    if flavor not in FLAVORS:
        raise CompileError(f"there is no LLVM flavor {flavor!r}", fix=f"choose from {FLAVORS}")
    _check_selects(op, flavor, a_select, b_select)
    derived = _format_codes(op) | {"a_select": a_select, "b_select": b_select}
    args: list[Operand | Immediate] = []
    builtin_args: list[Operand | Immediate] = []
    parameters = []
    for rule in op.signature.args:
        if not isinstance(rule, ImmediateRule):
            carrier = op.fragment(rule).carrier
            args.append(Operand(rule, carrier))
            builtin_args.append(Operand(rule, _builtin_carrier(op, rule)))
            parameters.append(llvm_type(carrier))
            continue
        immediate = Immediate(rule.name, rule.type, derived[rule.of] if rule.of else rule.value)
        if rule.in_builtin:
            builtin_args.append(immediate)
        if rule.until_llvm is None or flavor <= rule.until_llvm:
            args.append(immediate)
            parameters.append(f"{rule.type} immarg" if rule.immarg else rule.type)
    suffixes = [_mangled(op.fragment(role).carrier) for role in op.signature.overloads]
    intrinsic = ".".join([op.intrinsic, *suffixes])
    result = op.fragment("d").carrier
    declaration = f"declare {llvm_type(result)} @{intrinsic}({', '.join(parameters)})"
    return MmaCall(intrinsic, declaration, result, tuple(args), op.builtin, tuple(builtin_args))


def _check_selects(op: MmaOp, flavor: int, *selects: int) -> None:
    for operand, select, usable, existing in zip(
        "AB",
        selects,
        usable_selects(op, flavor),
        (op.a_scale_selects, op.b_scale_selects),
        strict=True,
    ):
        if usable <= select < existing:
            raise CompileError(
                f"LLVM {flavor} would encode {operand}'s scale select {select} of {op.op_id} as 0",
                fix=f"shift the scale word, or use LLVM {op.signature.selects_from_llvm} or later",
            )
        if select != 0 and not 0 <= select < existing:
            raise CompileError(
                f"{op.op_id} has no select {select} for {operand}'s scales",
                fix=f"use {' or '.join(map(str, range(max(existing, 1))))}",
            )


def _format_codes(op: MmaOp) -> dict[str, int]:
    codes, scale_codes = dict(op.signature.codes), dict(op.signature.scale_codes)
    dtypes = {"a": op.a_dtype, "b": op.b_dtype}
    scales = {"a_scale": op.a_scale_dtype, "b_scale": op.b_scale_dtype}
    found = {role: codes[dtype] for role, dtype in dtypes.items() if dtype in codes}
    return found | {role: scale_codes[scale] for role, scale in scales.items() if scale}


def _builtin_carrier(op: MmaOp, role: Role) -> Carrier:
    carrier, widest = op.fragment(role).carrier, op.signature.builtin_input_count
    return Carrier(carrier.element, widest) if widest and role in ("a", "b") else carrier


def _mangled(carrier: Carrier) -> str:
    return carrier.element if carrier.count == 1 else f"v{carrier.count}{carrier.element}"
