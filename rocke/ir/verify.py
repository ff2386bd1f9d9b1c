"""Checks that a function is valid tile IR."""

from collections.abc import Sequence

from rocke.errors import CompileError
from rocke.ir import limits
from rocke.ir.builder import located
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import CONTROL, result_type
from rocke.ir.types import BOOL, I32, ScaledType, TensorType, TileType, Type


def verify(function: Function) -> None:
    with located(function.at):
        for parameter in function.parameters:
            type = parameter.type
            if not (
                isinstance(type, TensorType) or (isinstance(type, TileType) and not type.shape)
            ):
                raise CompileError(
                    f"parameter {parameter.name} is a {type}", fix="pass a tensor or a scalar"
                )
            if isinstance(type, TensorType):
                _check_tensor(parameter.name, type)
        _same("the kernel yields", function.body.yields, [])
        _verify_block(function.body, set())


def _check_tensor(name: str, type: TensorType) -> None:
    block, axis = type.block, type.axis
    in_matrix = axis is not None and type.rank >= 2 and axis >= type.rank - 2
    rules = {
        f"its rank must be 0 to {limits.MAX_RANK}": 0 <= type.rank <= limits.MAX_RANK,
        "its block axis must be one of its axes": axis is None or 0 <= axis < type.rank,
        "blocks of several rows lie in its last two axes": not block
        or block.block_rows == 1
        or in_matrix,
        "a swizzle needs 8-bit scales, one to a row, in its last two axes": not type.is_swizzled
        or bool(block and block.scale.bits == 8 and block.block_rows == 1 and in_matrix),
        "K-tiled scales need a block that divides 128": type.scale_layout != "gfx1250_k_tiled"
        or not (block and 128 % block.block_k),
    }
    for rule, holds in rules.items():
        if not holds:
            raise CompileError(f"parameter {name} cannot be a {type}", fix=rule)


def _verify_block(block: Block, visible: set[Value]) -> None:
    own = list(block.arguments)
    visible.update(own)
    for op in block.ops:
        with located(op.at):
            _check_visible(op.operands, visible)
            for inner in op.blocks:
                _verify_block(inner, visible)
            check_op(op)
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


def check_op(op: Op) -> None:
    """Check one operation's types; not those of the operations inside it."""
    blocks = {"for": 1, "loop": 1, "if": 2}.get(op.name, 0)
    if len(op.blocks) != blocks:
        raise CompileError(
            f"tile.{op.name} takes {blocks} blocks, not {len(op.blocks)}", fix="mend the braces"
        )
    if op.name not in CONTROL:
        type = result_type(op.name, [value.type for value in op.operands], op.attrs)
        _same(f"tile.{op.name} has the results", op.results, [] if type is None else [type])
        return
    if op.attrs:
        raise CompileError(f"tile.{op.name} has no attributes", fix="remove them")
    carried = [value.type for value in op.results]
    for kind in carried:
        if not isinstance(kind, TileType | ScaledType):
            raise CompileError(
                f"a {kind} cannot change in a loop or branch", fix="choose between tiles instead"
            )
    signatures: dict[str, tuple[Sequence[Type], ...]] = {
        "for": ([I32] * 3 + carried, [I32, *carried], carried),
        "loop": (carried, carried, [BOOL, *carried]),
        "if": ([BOOL], [], carried),
    }
    operands, arguments, yields = signatures[op.name]
    _same(f"tile.{op.name} has the operands", op.operands, operands)
    for block in op.blocks:
        _same(f"the block of tile.{op.name} has the arguments", block.arguments, arguments)
        _same(f"the block of tile.{op.name} yields", block.yields, yields)


def _same(subject: str, values: Sequence[Value], wanted: Sequence[Type]) -> None:
    found = [value.type for value in values]
    if found != list(wanted):
        raise CompileError(
            f"{subject} ({', '.join(map(str, found))})",
            fix=f"it must be ({', '.join(map(str, wanted))})",
        )
