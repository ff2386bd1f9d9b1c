"""How a kernel's workgroups divide its tensors, in a form by which candidates can be compared.

Candidates that divide them alike need the same grid, whatever the sizes.
"""

from __future__ import annotations

from typing import NamedTuple

from rocke.ir.control import AnyLoop, Carried, For, If
from rocke.ir.nodes import Block, Function, Op, Value
from rocke.ir.ops import NumPrograms, ProgramId
from rocke.ir.tensor_ops import TensorAccess, TensorPart, whole_axis
from rocke.jit.tuning.accesses import access_of


class _Formula(NamedTuple):
    """Stands for the expression that computes a value."""

    digest: int
    has_program_id: bool = False
    has_num_programs: bool = False
    parameters: frozenset[str] = frozenset()


def _joined(label: object, parts: list[_Formula]) -> _Formula:
    return _Formula(
        hash((label, *(part.digest for part in parts))),
        any(part.has_program_id for part in parts),
        any(part.has_num_programs for part in parts),
        frozenset[str]().union(*(part.parameters for part in parts)),
    )


def _strides_by_grid(carried: Carried) -> bool:
    """Whether each iteration adds a multiple of `num_programs` to it."""

    def is_multiple(value: Value) -> bool:
        op = value.op
        if op is not None and op.name == "mul":
            return any(map(is_multiple, op.operands))
        return isinstance(op, NumPrograms)

    op = carried.following.op
    if op is None or op.name != "add":
        return False
    return carried.argument in op.operands and any(map(is_multiple, op.operands))


class Placement:
    def __init__(self, function: Function) -> None:
        self.writes: set[object] = set()
        """The coordinates that depend on `program_id`, with the sizes of their tiles."""
        self.reads: set[object] = set()
        """Likewise, and such bounds of loops."""
        self.placed_axes: dict[Op, list[int]] = {}
        """Of each write, the axes that have such coordinates."""
        self.steering: set[str] = set()
        """The parameters on which it depends how often loops and branches run."""
        self.placing: set[str] = set()
        """Those, and the parameters on which any coordinate depends."""
        self._formulas = {
            value: _Formula(hash(value.name), parameters=frozenset([value.name]))
            for value in function.parameters
        }
        self._block(function.body)
        self.placing |= self.steering

    def _of(self, value: Value) -> _Formula:
        return self._formulas.get(value) or _Formula(hash(repr(value.constant)))

    def _block(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, AnyLoop):
                self._enter(op)
            for inner in op.blocks:
                self._block(inner)
            if isinstance(op, If):
                self.steering |= self._of(op.condition).parameters
            elif isinstance(op, AnyLoop) and not isinstance(op, For):
                self.steering |= self._of(op.body.yields[0]).parameters
            elif isinstance(op, TensorAccess):
                self._note_access(op)
            self._define_results(op)

    def _enter(self, loop: AnyLoop) -> None:
        for carried in loop.carried():
            formula = _joined("carried", [self._of(carried.initial)])
            if _strides_by_grid(carried):
                formula = formula._replace(has_program_id=False)
            self._formulas[carried.argument] = formula
        if not isinstance(loop, For):
            return
        start, stop, step = map(self._of, (loop.start, loop.stop, loop.step))
        self.steering |= start.parameters | stop.parameters | step.parameters
        counter = _joined("counter", [start])
        if stop.has_program_id:
            self.reads.add((start.digest, stop.digest))
            counter = _joined("counter", [start, stop]) if start.has_program_id else counter
        elif start.has_program_id:
            # Workgroups take turns up to a common end, so only the turns depend on the grid.
            counter = counter._replace(has_program_id=False)
            if not step.has_num_programs:
                self.writes.add((start.digest, step.digest))
        self._formulas[loop.counter] = counter

    def _note_access(self, op: TensorAccess) -> None:
        access = access_of(op)
        if access is None:
            return
        tensor = op.tensor
        places = [
            (whole_axis(tensor, axis), self._of(value), access.extents[axis])
            for axis, value in enumerate(access.coordinates)
        ]
        while isinstance(part := tensor.op, TensorPart):
            tensor = part.tensor
            bounds = _joined(part.name, [self._of(value) for value in part.operands[1:]])
            places.append((whole_axis(tensor, part.axis), bounds, 0))
        for axis, formula, extent in places:
            self.placing |= formula.parameters
            if formula.has_program_id:
                marks = self.writes if access.is_write else self.reads
                marks.add((access.tensor, axis, formula.digest, extent))
                if access.is_write:
                    self.placed_axes.setdefault(op, []).append(axis)

    def _define_results(self, op: Op) -> None:
        used = [*op.operands, *(value for block in op.blocks for value in block.yields)]
        formula = _joined((op.name, repr(op.attrs)), [self._of(value) for value in used])
        if isinstance(op, ProgramId):
            formula = formula._replace(has_program_id=True)
        elif isinstance(op, NumPrograms):
            formula = formula._replace(has_num_programs=True)
        for position, result in enumerate(op.results):
            self._formulas[result] = _joined(position, [formula])
