"""Schedules written by hand, as data, and run on the simulator.

The simulator lands a copy only at its wait and reports races, so a wrong order cannot pass.
"""

from functools import partial

import numpy as np
import pytest
from passes import loops
from passes.ir_text import aligned, all_of, before, kernel_text

import rocke as rk
from rocke.codegen.compile import PASSES
from rocke.ir.layout_ops import TiledMma
from rocke.ir.printer import print_module
from rocke.passes.staging.pipeline import pipeline
from rocke.passes.staging.schedule import Action, Schedule, Step, Waves

BARRIER = Step(Action.BARRIER)
ASYNC_TARGETS = pytest.mark.targets("gfx950", "gfx1250", "sm_90")


def parts(loop, plans):
    """The loads, and the rest of the body."""
    return list(plans), [op for op in loop.body.ops if op not in plans]


def reads_ahead(loop, plans, context):
    """The operands of the next iteration are read into registers across the barrier."""
    loads, rest = parts(loop, plans)
    steps = [
        Step(Action.WAIT, loads, ahead=1),
        Step(Action.BARRIER, ahead=1),
        Step(Action.COPY, loads, ahead=2),
        Step(Action.COMPUTE, loads, ahead=1),
        Step(Action.COMPUTE, rest),
    ]
    return Schedule(2, steps)


def refills_in_parts(loop, plans, context):
    """Each buffer is refilled as soon as it has been read, so one stage is enough."""
    (a, b), rest = parts(loop, plans)
    steps = [
        *(Step(Action.WAIT, [a]), BARRIER, Step(Action.COMPUTE, [a])),
        *(Step(Action.WAIT, [b]), BARRIER, Step(Action.COPY, [a], ahead=1)),
        *(Step(Action.COMPUTE, [b]), BARRIER, Step(Action.COPY, [b], ahead=1)),
        Step(Action.COMPUTE, rest),
    ]
    return Schedule(1, steps)


def ping_pong(loop, plans, context):
    """One half of the waves multiplies while the other reads, a barrier behind it."""
    loads, rest = parts(loop, plans)
    steps = [
        Step(Action.COMPUTE, loads),
        Step(Action.COPY, loads, ahead=2),
        Step(Action.WAIT, loads, ahead=1),
        Step(Action.BARRIER, ahead=1),
        Step(Action.PRIORITY, amount=1),
        Step(Action.COMPUTE, rest),
        Step(Action.PRIORITY, amount=0),
        BARRIER,
    ]
    first, second = (BARRIER._replace(waves=Waves(start, 2)) for start in (0, 2))
    return Schedule(3, steps, before=[second], after=[first])


def loader_waves(loop, plans, context):
    """Two waves start all copies. All wait, since the verifier does not tell waves apart."""
    loads, _ = parts(loop, plans)
    steps = [
        Step(Action.WAIT, loads),
        BARRIER,
        Step(Action.COPY, loads, ahead=2, waves=Waves(2, 2)),
        Step(Action.COMPUTE, loop.body.ops),
    ]
    return Schedule(3, steps)


def use(scheduler, monkeypatch):
    monkeypatch.setitem(PASSES, "pipeline", partial(pipeline, scheduler=scheduler))
    monkeypatch.setitem(PASSES, "loaders", lambda function, context: None)


@ASYNC_TARGETS
@pytest.mark.parametrize("depth", [64, 448])
@pytest.mark.parametrize("scheduler", [reads_ahead, refills_in_parts, ping_pong, loader_waves])
def test_a_schedule_gives_the_product(scheduler, depth, target, device, monkeypatch):
    use(scheduler, monkeypatch)
    a, b, c = loops.operands(depth)
    built = in_registers.compile(a, b, c, target=target, waves=4)
    built.run(1, a, b, c, device=device)
    np.testing.assert_array_equal(c, loops.product(a, b))
    assert not any("rebuilt" in remark.cause for remark in built.remarks)


@rk.kernel
def in_registers(a, b, c):
    """On sm_90 its tiles are too short for wgmma, so that operands are read into registers."""
    for row in rk.static_range(0, 64, 32):
        acc = rk.zeros((32, 64), "fp32")
        for k in range(0, a.shape[1], 64):
            acc = rk.mma(rk.load(a, (row, k), (32, 64)), rk.load(b, (0, k), (64, 64)).T, acc)
        rk.store(c, (row, 0), acc)


@pytest.mark.parametrize(
    ("missing", "error"), [(Action.WAIT, rk.CompileError), (Action.BARRIER, rk.SimulationError)]
)
def test_a_schedule_that_lacks_a_step_is_caught(missing, error, monkeypatch):
    def faulty(*args):
        schedule = reads_ahead(*args)
        return schedule._replace(steps=[s for s in schedule.steps if s.action is not missing])

    use(faulty, monkeypatch)
    args = loops.operands(448)
    with pytest.raises(error):
        in_registers.compile(*args, target="sm_90", waves=4).run(1, *args)


def test_a_value_that_is_used_too_early_is_refused(monkeypatch):
    def backwards(*args):
        schedule = loader_waves(*args)
        return schedule._replace(steps=[step._replace(ahead=0) for step in schedule.steps])

    use(backwards, monkeypatch)
    with pytest.raises(rk.CompileError, match="uses this before it is computed"):
        in_registers.compile(*loops.operands(448), target="gfx950", waves=4)


@rk.kernel
def rectified(q, k, v, out):
    acc = rk.zeros((64, 64), "fp32")
    for at in range(0, k.shape[0], 64):
        scores = rk.mma(rk.load(q, (0, 0), (64, 64)), rk.load(k, (at, 0), (64, 64)).T)
        acc = rk.mma(rk.maximum(scores, 0).astype("fp16"), rk.load(v, (at, 0), (64, 64)), acc)
    rk.store(out, (0, 0), acc)


def overlapped(loop, plans, context):
    """The next iteration's first mma runs under this one's vector work and second mma."""
    loads, rest = parts(loop, plans)
    first, second = (op for op in rest if isinstance(op, TiledMma))
    head = [first.a.op, first.b.op, first.acc.op]
    steps = [
        Step(Action.WAIT, loads, ahead=1),
        BARRIER,
        Step(Action.COPY, loads, ahead=2),
        Step(Action.COMPUTE, head, ahead=1),
        Step(Action.START, [first], ahead=1),
        Step(Action.COMPUTE, [op for op in loop.body.ops if op not in (*head, first, second)]),
        Step(Action.START, [second]),
        Step(Action.FINISH, [first], ahead=1),
        Step(Action.FINISH, [second]),
    ]
    return Schedule(3, steps)


@pytest.mark.targets("sm_90", only=True)
def test_two_mmas_overlap_the_vector_work_between_them(target, device, monkeypatch):
    use(overlapped, monkeypatch)
    rng = np.random.default_rng(0)
    q, k, v = (rng.integers(-2, 4, (n, 64)).astype(np.float16) for n in (64, 320, 320))
    out = np.zeros((64, 64), np.float32)
    built = rectified.compile(q, k, v, out, target=target, waves=4)
    built.run(1, q, k, v, out, device=device)
    np.testing.assert_array_equal(out, np.maximum(loops.product(q, k), 0) @ v.astype(np.float64))
    loop = built.isa[built.isa.index("wgmma.wait_group") + 1 :]
    assert loop.index("wgmma.commit_group") < loop.index("wgmma.wait_group")


@pytest.mark.targets("gfx942", "gfx950", "gfx1250", "sm_90")
@pytest.mark.parametrize("stages", [1, 3])
def test_rows_that_indices_choose_are_prefetched(target, device, stages):
    body = """
        %rows = tile.load(%index, 0, shape=[64])
        tile.store(%index, %rows, 0)
        %zero = tile.broadcast(0.0, shape=[64, 64])
        %depth = tile.size(%a, axis=1)
        %sum = tile.for(0, %depth, 64, %zero) (%k, %acc) {
            %x = tile.load(%a, 0, %k, shape=[64, 64])
            %w = tile.load(%b, 0, %k, shape=[64, 64])
            %wt = tile.transpose(%w, order=[1, 0])
            %next = tile.mma(%x, %wt, %acc)
            yield %next
        }
        tile.store(%c, %sum, 0, 0)
    """
    parameters = "%index: tensor<i32, rank=1>, %a: tensor<fp16, rank=2>, %b: tensor<fp16, rank=2>"
    text = kernel_text(
        body, f"{parameters}, %c: tensor<fp32, rank=2>", target, None, aligned("a", "b")
    )
    module = before("lds-operands", text)
    rows, x, _ = all_of(module, "mem.load")
    x.operands[1] = rows.result
    module = module._replace(after="simplify", options={"waves": 4, "stages": stages})
    a, b, c = loops.operands(200)
    index = np.random.default_rng(0).integers(-5, 70, 64).astype(np.int32)
    built = rk.parse_kernel(print_module(module))[1](index, a, b, c, device=device)
    inside = ((index >= 0) & (index < 64))[:, None]
    np.testing.assert_array_equal(c, loops.product(np.where(inside, a[index.clip(0, 63)], 0), b))
    assert built.manifest["options"]["stages"] == stages
