"""Chooses the instruction for each mma. This is policy; the catalog holds only facts.

Of the atoms that fit the operands and the tile, the order is:
1. one that reads B from LDS only if B is a loaded tile; then the one that keeps most waves busy;
2. the longest K; but where results are reduced or multiplied again, the most work in one
   instruction, since larger atoms leave each lane fewer rows to reduce;
3. the larger output; then the one with fewer immediates; then the op id.
"""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from rocke.catalog import MmaOp
from rocke.dtypes import DType, normalize_dtype
from rocke.errors import CompileError
from rocke.integers import power_of_two_part
from rocke.ir.builder import located
from rocke.ir.nodes import Function, Op, Value
from rocke.ir.types import ScaledType, TileType
from rocke.passes.analysis import Flow
from rocke.passes.context import Context
from rocke.passes.mma.lds_operands import homes, loaded_as_is


class NoAtomError(CompileError):
    """No instruction of the target takes these operands, whatever the tile."""


class Choice(NamedTuple):
    atom: MmaOp
    may_swap: bool
    """Whether the transposed product may be computed, with the operands changing places."""

    def __str__(self) -> str:
        return self.atom.op_id


def select_atoms(function: Function, context: Context) -> dict[Op, Choice]:
    products = [op for op in function.body.walk() if op.name == "mma"]
    flow = Flow(function)
    consumed = [
        op.operands[index]
        for op in function.body.walk()
        for index in {"reduce": (0,), "mma": (0, 1)}.get(op.name, ())
    ]
    reused = flow.sources(consumed)
    chained = any(op.result in reused for op in products)
    home, choices = homes(function), {}
    for op in products:
        with located(op.at):
            choices[op] = _choose(op, context, chained, loaded_as_is(op, 1, home) is not None)
    return choices


def _tile(value: Value) -> TileType | ScaledType:
    assert isinstance(value.type, TileType | ScaledType)
    return value.type


def _label(type: TileType | ScaledType) -> str:
    return str(getattr(type, "block", None) or type.dtype)


def _takes(atom: MmaOp, op: Op, pinned: bool) -> bool:
    a, b, acc = map(_tile, op.operands)
    if (atom.c_dtype, atom.d_dtype) != (acc.dtype, op.result.tile.dtype):
        return False
    blocks = [getattr(type, "block", None) for type in (a, b)]
    if atom.is_scaled != any(blocks):
        return False
    for type, block, dtype, scale in zip(
        (a, b), blocks, (atom.a_dtype, atom.b_dtype), atom.scales, strict=False
    ):
        # Naming a tf32 atom is consent to its rounding.
        if type.dtype != dtype and not (pinned and (type.dtype, dtype) == (DType.FP32, DType.TF32)):
            return False
        if block and (block.scale != normalize_dtype(scale) or block.block_k % atom.scales[2]):
            return False
    return True


def _choose(op: Op, context: Context, chained: bool, b_is_loaded: bool) -> Choice:
    a, b, acc = map(_tile, op.operands)
    (m, k), n = a.shape, b.shape[1]
    target, pin = context.target, op.attrs.get("atom")
    product = f"{_label(a)} x {_label(b)} -> {acc.dtype}"
    if isinstance(pin, str):
        atoms = [target.mma.require(pin)]
        if not _takes(atoms[0], op, pinned=True):
            raise CompileError(
                f"{atoms[0].op_id} multiplies {_contract(atoms[0])}, not {product}",
                fix="convert the operands, or leave the atom out",
            )
    else:
        atoms = [atom for atom in target.mma.ops if _takes(atom, op, pinned=False)]
        if not atoms:
            _refuse_types(op, context, product)
    shapes = " and ".join(dict.fromkeys("x".join(map(str, atom.shape)) for atom in atoms))
    if isinstance(pin, tuple):
        atoms = [atom for atom in atoms if atom.shape == pin]
        if not atoms:
            raise CompileError(
                f"{target.gfx} has no {product} atom of shape {'x'.join(map(str, pin))}",
                fix=f"this target offers {shapes}",
            )
    fitting = [atom for atom in atoms if not (m % atom.m or n % atom.n or k % atom.k)]
    if not fitting:
        raise CompileError(
            f"a {m}x{n}x{k} tile is no multiple of {target.gfx}'s {product} atom ({shapes})",
            fix="round the tile up: what lies outside a tensor reads as zero",
        )

    enough_waves = [atom for atom in fitting if atom.a_layout().lanes <= context.threads]
    if not enough_waves:
        waves = fitting[0].a_layout().lanes // target.wave_size
        raise CompileError(
            f"{fitting[0].op_id} runs on {waves} waves", fix=f"use waves={waves} or more"
        )

    def rank(atom: MmaOp) -> tuple[int | str, ...]:
        places = power_of_two_part(m // atom.m) * power_of_two_part(n // atom.n)
        work = atom.m * atom.n * atom.k if chained else atom.k
        block = atom.scale_block_k or 0
        busy = min(places * atom.a_layout().lanes, context.threads)
        detour = bool(atom.signature.lds_operands) and not b_is_loaded
        return detour, -block, -busy, -work, -atom.m * atom.n, len(atom.signature.args), atom.op_id

    atom = min(enough_waves, key=rank)
    symmetric = (atom.a_dtype, atom.a_scale_dtype) == (atom.b_dtype, atom.b_scale_dtype)
    # A lone atom keeps the orientation of the catalog, so that its fragments cost nothing.
    fits_swapped = not (n % atom.m or m % atom.n) and (m, n) != (atom.m, atom.n)
    return Choice(atom, symmetric and fits_swapped and not atom.signature.lds_operands)


def _contract(atom: MmaOp) -> str:
    scales = ""
    if atom.is_scaled:
        scales = (
            f" with {atom.a_scale_dtype} and {atom.b_scale_dtype} scales per {atom.scales[2]:d}"
        )
    return f"{atom.a_dtype} x {atom.b_dtype} -> {atom.d_dtype}{scales}"


def _refuse_types(op: Op, context: Context, product: str) -> NoReturn:
    a, b, _ = map(_tile, op.operands)
    atoms = context.target.mma.ops
    same_elements = [atom for atom in atoms if (atom.a_dtype, atom.b_dtype) == (a.dtype, b.dtype)]
    if same_elements:
        offered = "; ".join(dict.fromkeys(map(_contract, same_elements)))
    else:
        scaled = "some with" if any(atom.is_scaled for atom in atoms) else "none with"
        inputs = ", ".join(dict.fromkeys(atom.a_dtype for atom in atoms))
        offered = f"atoms for {inputs}, {scaled} block scales"
    if any(getattr(type, "block", None) for type in (a, b)):
        way = 'call .dequantize("bf16") on the scaled operands, or use rk.matmul'
    else:
        way = "convert the operands or the accumulator with .astype, or .dequantize()"
    for type in (a, b):
        twin = type.dtype.removesuffix("fnuz") if "fnuz" in type.dtype else f"{type.dtype}fnuz"
        if any(atom.a_dtype == twin for atom in atoms):
            offered += "; FNUZ and OCP fp8 are different formats"
            break
    raise NoAtomError(
        f"{context.target.gfx} has no instruction for {product}", fix=f"it has {offered}\n  {way}"
    )
