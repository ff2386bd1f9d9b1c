"""Checks that a function is valid tile IR, as written or after any pass."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.errors import CompileError, did_you_mean, reported_at
from rocke.formats.block import broken_layout_rule
from rocke.ir import limits
from rocke.ir.attributes import conforms, type_names
from rocke.ir.control import require_types
from rocke.ir.nodes import Block, Function, Op, Value, attribute_types
from rocke.ir.types import TensorType, Type


def verify(function: Function) -> None:
    with reported_at(function.at):
        for parameter in function.parameters:
            if isinstance(parameter.type, TensorType):
                _check_tensor(parameter.name, parameter.type)
            elif not parameter.is_scalar:
                raise CompileError(
                    f"parameter {parameter.name} is a {parameter.type}",
                    fix="pass a tensor or a scalar",
                )
        require_types("the kernel yields", function.body.yields, [])
        _verify_block(function.body, set())


def _check_tensor(name: str, type: TensorType) -> None:
    block, axis = type.block, type.axis
    in_matrix = axis is not None and type.rank >= 2 and axis >= type.rank - 2
    rule = None
    if not 0 <= type.rank <= limits.MAX_RANK:
        rule = f"its rank must be 0 to {limits.MAX_RANK}"
    elif axis is not None and not 0 <= axis < type.rank:
        rule = "its block axis must be one of its axes"
    elif block and block.block_rows > 1 and not in_matrix:
        rule = "blocks of several rows lie in its last two axes"
    else:
        rule = broken_layout_rule(type.scale_layout, block, type.rank, axis)
    if rule:
        raise CompileError(f"parameter {name} cannot be a {type}", fix=rule)


def _verify_block(block: Block, visible: set[Value]) -> None:
    own = list(block.arguments)
    visible.update(own)
    for op in block.ops:
        with reported_at(op.at):
            _check_visible(op.operands, visible)
            for inner in op.blocks:
                _verify_block(inner, visible)
            require_types(f"{op.label} has the results", op.results, result_types(op))
        own += op.results
        visible.update(op.results)
    _check_visible(block.yields, visible)
    visible.difference_update(own)


def _check_visible(values: Sequence[Value], visible: set[Value]) -> None:
    for value in values:
        if value.constant is None and value not in visible:
            raise CompileError(
                f"this uses {value.name or 'a value'} outside the loop or branch that made it",
                fix="assign it to a variable that exists before that loop or branch",
            )


def result_types(op: Op) -> list[Type]:
    """Check one operation against its declaration; not the operations inside it."""
    _check_counts(op)
    if op.attrs or len(op.fields) > len(op.operand_names):
        _check_attributes(op)
    inferred = op.infer()
    if inferred is None:
        return []
    return inferred if isinstance(inferred, list) else [inferred]


def _check_counts(op: Op) -> None:
    if len(op.blocks) != op.block_count:
        raise CompileError(
            f"{op.label} takes {op.block_count} blocks, not {len(op.blocks)}",
            fix="add or remove blocks in braces",
        )
    fixed = len(op.operand_names) - 1 if op.has_operand_list else len(op.operand_names)
    if len(op.operands) < fixed or (len(op.operands) > fixed and not op.has_operand_list):
        more = " or more" if op.has_operand_list else ""
        names = ", ".join(f"%{name}" for name in op.operand_names)
        raise CompileError(
            f"{op.label} takes {fixed}{more} operands, not {len(op.operands)}",
            fix=f"write {op.label}({names}{'...' if op.has_operand_list else ''})",
        )


def _check_attributes(op: Op) -> None:
    declared = attribute_types(op.name)
    for key, value in op.attrs.items():
        if key not in declared:
            fix = did_you_mean(key, declared) if declared else "remove it"
            raise CompileError(f"{op.label} has no attribute {key}", fix=fix)
        if not conforms(value, declared[key]):
            raise CompileError(
                f"{value!r} is not a valid {key} for {op.label}",
                fix=f"give a value of type {type_names(declared[key])}",
            )
    for key in declared:
        if key not in op.attrs and key not in op.defaults:
            raise CompileError(f"{op.label} needs the attribute {key}", fix=f"add {key}=...")
