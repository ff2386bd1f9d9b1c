"""`rocke layout`: where an atom keeps each element."""

import json
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rocke.cli.catalog_options import (
    AsJson,
    Catalogs,
    Targets,
    atoms_named,
    chosen_targets,
    exporter,
)
from rocke.cli.layout_drawing import Drawing
from rocke.errors import AmbiguousAtomError, InputError
from rocke.files import write_atomically
from rocke.layout.lane import REGISTER_BITS, LaneLayout, Position


class Role(StrEnum):
    A = "a"
    B = "b"
    C = "c"
    D = "d"
    A_SCALE = "a_scale"
    B_SCALE = "b_scale"


def layout(
    op_id: Annotated[str, typer.Argument(help="An id from `rocke atoms`.")],
    operand: Annotated[Role, typer.Option(case_sensitive=False, help="Which matrix.")] = Role.A,
    select: Annotated[int, typer.Option(help="For scales, the select value.")] = 0,
    element: Annotated[
        str | None, typer.Option(metavar="ROW,COL", help="Say where this element is held.")
    ] = None,
    lane: Annotated[int | None, typer.Option(help="Say what this lane holds.")] = None,
    register: Annotated[int | None, typer.Option(help="With --lane: only this register.")] = None,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw into this file.")] = None,
    target: Targets = None,
    catalog: Catalogs = None,
    as_json: AsJson = False,
) -> None:
    """Draw an operand's lane map, or look up an element or a lane in it."""
    if element is not None and lane is not None:
        raise typer.BadParameter("give --element or --lane, not both")
    if register is not None and lane is None:
        raise typer.BadParameter("it needs --lane", param_hint="--register")
    found = atoms_named(op_id, chosen_targets(target, catalog))
    if any(operand in op.signature.lds_operands for op in found):
        raise InputError(
            f"{op_id} reads {operand} from LDS, so no lane holds it", fix="choose another --operand"
        )
    if len({op.layout(operand.value, select) for op in found}) > 1:
        owners = ", ".join(owner.gfx for owners in found.values() for owner in owners)
        raise AmbiguousAtomError(f"{op_id} differs among {owners}", fix="choose one with --target")
    drawing = Drawing(next(iter(found)), operand.value, select)
    lanes = drawing.layout
    positions = _asked_positions(lanes, element, lane, register)
    if svg is not None:
        write_atomically(svg, drawing.svg(positions))
    if as_json:
        record = {"op_id": drawing.op.op_id, "operand": operand, "select": select}
        if positions:
            record["positions"] = [_position_record(lanes, position) for position in positions]
        else:
            record |= exporter().layout_facts(lanes) | {"table": lanes.table()}
        print(json.dumps(record))
    elif positions:
        for position in positions:
            print(_describe(operand.value, _position_record(lanes, position)))
    elif svg is None:
        drawing.print()


def _asked_positions(
    lanes: LaneLayout, element: str | None, lane: int | None, register: int | None
) -> list[Position]:
    if element is not None:
        match = re.fullmatch(r"\s*(-?[0-9]{1,9})\s*,\s*(-?[0-9]{1,9})\s*", element)
        if not match:
            raise typer.BadParameter("write it as ROW,COL, such as 3,17", param_hint="--element")
        return list(lanes.positions(int(match[1]), int(match[2])))
    if lane is None:
        return []
    lanes.element(lane, 0)  # Refuses a lane that the wave lacks.
    if register is not None and not 0 <= register < lanes.registers:
        raise InputError(
            f"the operand has no register {register}",
            fix=f"its registers run from 0 to {lanes.registers - 1}",
        )
    return [
        Position(lane, slot)
        for slot in range(lanes.slots)
        if register is None or any(piece["register"] == register for piece in _pieces(lanes, slot))
    ]


def _pieces(lanes: LaneLayout, slot: int) -> list[dict[str, int]]:
    """The bits of a slot, low ones first. Six-bit and 64-bit slots can span two registers."""
    register, low = lanes.register_bit(slot)
    pieces = []
    left = lanes.bits
    while left:
        width = min(left, REGISTER_BITS - low)
        pieces.append({"register": register, "low_bit": low, "high_bit": low + width - 1})
        register = register + 1
        low = 0
        left = left - width
    return pieces


def _position_record(lanes: LaneLayout, position: Position) -> dict[str, Any]:
    held = {"element": lanes.element(*position), "bits": _pieces(lanes, position.slot)}
    return position._asdict() | held


def _describe(role: str, record: dict[str, Any]) -> str:
    bits = " and ".join(
        "register {register} bits {low_bit}-{high_bit}".format(**piece) for piece in record["bits"]
    )
    held = "{}[{}, {}]".format(role, *record["element"]) if record["element"] else "unused"
    return f"{held}: lane {record['lane']}, slot {record['slot']}, {bits}"


def register(app: typer.Typer) -> None:
    app.command()(layout)
