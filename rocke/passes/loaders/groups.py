"""Finds the loads that loader waves can take over, and groups those that travel together."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import reduce
from typing import NamedTuple

from rocke.ir.control import AnyLoop
from rocke.ir.copy_plan import CopyPlan
from rocke.ir.known import Known
from rocke.ir.layout_ops import TiledMma
from rocke.ir.memory_ops import Load
from rocke.ir.nodes import Block, Op, Value
from rocke.ir.utils import all_blocks, inputs
from rocke.passes.context import Context
from rocke.passes.loaders.addresses import AddressProgram
from rocke.passes.loaders.indices import RowIndices, row_indices
from rocke.passes.mma.lds_operands import many_sums
from rocke.passes.staging.copy_request import plan_copy
from rocke.passes.staging.staged_loads import staged_loads

MAX_FETCHED_WORDS = 16  # For each lane of a loader, which has few registers.


class Group(NamedTuple):
    """Loads of one block that share a stage of a ring, and so are waited for and freed as one."""

    block: Block
    plans: dict[Load, CopyPlan]
    indices: dict[Load, RowIndices]
    """For the loads with indexed rows."""
    is_repeated: bool
    """Whether it is in a loop with no loop of loads inside, and so worth several stages."""


def movable_groups(program: AddressProgram, context: Context) -> list[Group]:
    """A block's staged loads all move, or none do. `program` takes in their addresses."""
    staged, groups = staged_loads(program.function), []
    for block in all_blocks(program.function.body):
        loads = [op for op in block.ops if isinstance(op, Load) and op in staged]
        if not (loads and all(map(program.leaves_alone, loads))):
            continue
        if rows := _rows_beside_mmas(block, program, context):
            staged.update(rows)
            loads = [op for op in block.ops if isinstance(op, Load) and op in staged]
        plans = _plans(loads, context)
        if not plans:
            continue
        found = {load: row_indices(load, plans[load], program) for load in loads if load.rows}
        indices = {load: each for load, each in found.items() if each}
        scalars = [value for each in indices.values() for value in each.inputs]
        if not (len(indices) == len(found) and program.include(loads, scalars)):
            continue
        inner_loops = (op for op in block.walk() if isinstance(op, AnyLoop))
        is_repeated = any(isinstance(op, AnyLoop) for op in program.around(loads[0])) and all(
            staged.isdisjoint(loop.body.walk()) for loop in inner_loops
        )
        for run in _runs(block, staged):
            for part in _by_time_of_use(block, run, rows):
                own_plans = {load: plans[load] for load in part}
                own_indices = {load: indices[load] for load in part if load.rows}
                groups.append(Group(block, own_plans, own_indices, is_repeated))
    return groups


def _rows_beside_mmas(block: Block, program: AddressProgram, context: Context) -> list[Load]:
    """Single rows, such as a bias, in a block whose mmas leave no registers to load them early."""
    if not many_sums(block):
        return []
    loads = (op for op in block.ops if isinstance(op, Load) and not op.rows)
    rows = (op for op in loads if len(op.shape) == 2 and op.shape[0] == 1 < op.shape[1])
    return [
        load
        for load in rows
        if not load.memref.memref.is_in_lds
        and program.leaves_alone(load)
        and _plans([load], context)
        and copy(program).include([load], [])
    ]


def _plans(loads: list[Load], context: Context) -> dict[Load, CopyPlan] | None:
    """Asynchronous copies, and beside them at most a few small tiles that go by hand."""
    remarks = list(context.remarks)
    plans = {load: plan_copy(load, context, waves=1, is_for_loaders=True) for load in loads}
    by_hand = [plan for plan in plans.values() if not plan.uses_mbarrier]
    words = sum(
        plan.vectors_per_thread * max(plan.vector * plan.units.dtype.bits // 32, 1)
        for plan in by_hand
    )
    are_exact = all(plan.exact for plan in plans.values())
    if are_exact and len(by_hand) < len(plans) and words <= MAX_FETCHED_WORDS:
        return plans
    context.remarks[:] = remarks
    return None


def _runs(block: Block, staged: set[Load]) -> Iterator[list[Load]]:
    """The block's loads, parted wherever a loop or a branch has loads of its own.

    A group is waited for at its first load and copied at its last. In between, the loaders must
    not fill another ring, which nothing would empty.
    """
    run: list[Load] = []
    for op in block.ops:
        if isinstance(op, Load) and op in staged:
            run.append(op)
        elif not staged.isdisjoint(Block(ops=[op]).walk()):
            yield run
            run = []
    yield run


def _by_time_of_use(block: Block, loads: list[Load], rows: list[Load]) -> Iterator[list[Load]]:
    """Loads that only serve an mma which needs another's result are used, and freed, later."""
    mmas = [op for op in block.ops if isinstance(op, TiledMma)]
    products = {mma.result for mma in mmas}
    late = [mma for mma in mmas if not products.isdisjoint(sources(block, [mma.a, mma.b]))]
    early_values = sources(block, [mma.result for mma in mmas if mma not in late])
    early_values.update(load.result for load in rows)
    early = [load for load in loads if load.result in early_values or not late]
    return filter(None, (early, [load for load in loads if load not in early]))


def sources(block: Block, values: list[Value]) -> set[Value]:
    """These values, and all that lead to them within one run of the block."""
    found = set(values)
    for op in reversed(block.ops):
        if not found.isdisjoint(op.results):
            found.update(inputs(op))
    return found


def sharing_rings(groups: list[Group]) -> list[list[Group]]:
    """Groups that load the same kinds of tile one after the other use one ring."""
    rings: list[list[Group]] = []
    for group in groups:
        ring = next((ring for ring in rings if all(_can_share(group, it) for it in ring)), None)
        if ring is None:
            rings.append([group])
        else:
            ring.append(group)
    return rings


def _can_share(first: Group, second: Group) -> bool:
    def buffers(group: Group) -> list[tuple[object, ...]]:
        return [
            (load.memref, load.result.type, plan._replace(known=()))
            for load, plan in group.plans.items()
        ]

    def holds(outer: Group, inner: Group) -> bool:
        loads: set[Op] = {*inner.plans}
        return not loads.isdisjoint(outer.block.walk())

    is_alike = first.is_repeated == second.is_repeated and buffers(first) == buffers(second)
    return is_alike and not (holds(first, second) or holds(second, first))


def common_plans(groups: list[Group]) -> dict[Load, CopyPlan]:
    """The first group's plans, relying only on what is known of every group's origins."""
    columns = zip(*(group.plans.values() for group in groups), strict=True)
    plans = {}
    for load, alike in zip(groups[0].plans, columns, strict=True):
        axes = zip(*(plan.known for plan in alike), strict=True)
        plans[load] = alike[0]._replace(known=tuple(reduce(Known.either, axis) for axis in axes))
    return plans
