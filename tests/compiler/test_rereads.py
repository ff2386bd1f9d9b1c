"""A tile that is needed in two layouts is copied to LDS once, and read from there twice."""

import re

import numpy as np
import pytest
from language.support import small_integers

import rocke as rk
from rocke.jit.internal import dumps

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250", "sm_90")


def plain(x):
    return x


def slowly(x):
    """As much vector work as makes the first mma run ahead."""
    return x / 2 * 2


def halved(x):
    return x.astype("fp16") * 0.5


@rk.kernel
def both_ways(
    q, kv, out, SHAPE: rk.Const, F: rk.Const = plain, G: rk.Const = plain, TWICE: rk.Const = False
):
    rows, keys, depth = SHAPE
    queries, acc = rk.load(q, (0, 0), (rows, depth)), rk.zeros((rows, depth))
    for row in range(0, kv.shape[0], keys):
        x = F(rk.load(kv, (row, 0), (keys, depth)))
        scores = G(rk.mma(queries, x.T)).astype(q.dtype)
        if TWICE:
            x = F(rk.load(kv, (row, 0), (keys, depth)))
        acc = rk.mma(scores, x, acc)
    rk.store(out, (0, 0), acc)


def buffers(built):
    """How many buffers the last ring has."""
    rings = re.findall(r"ring\.allocate\(.*", dumps(built)["barriers"])
    return rings[-1].count("plan=")


def detours(built):
    return [remark for remark in built.remarks if "detour" in remark.cause]


def check_both_ways(target, shape, length=96, dtype="f2", order="C", factor=1, **options):
    rows, _, depth = shape
    q = small_integers((rows, depth), "f2")
    kv = np.asarray(small_integers((length, depth), dtype, seed=1), order=order)
    out = np.zeros((rows, depth), np.float32)
    built = both_ways.compile(q, kv, out, SHAPE=shape, target=target, **options)
    report = built.simulate(1, q, kv, out)
    x = kv.astype(np.float64) * factor
    np.testing.assert_array_equal(out, q @ x.T @ x)
    assert not detours(built)
    return built, report


@pytest.mark.parametrize("target", TARGETS)
def test_a_tile_and_its_transpose_share_a_buffer(target):
    rows = 2 * rk.ArchTarget.from_gfx(target).wave_size
    built, report = check_both_ways(target, (rows, 32, 64), waves=4)
    assert buffers(built) == 1
    assert not re.search(r"ds_(read|load)_u16", built.isa)
    assert target == "gfx1250" or report.reads.lds_conflict_cycles == 0  # It can only pad.


@pytest.mark.parametrize(
    ("target", "shape", "options"),
    [
        ("gfx950", (64, 64, 64), {"stages": 3, "length": 150}),
        ("gfx950", (64, 16, 32), {"stages": 1, "order": "F"}),
        ("gfx950", (64, 32, 64), {"dtype": "i1", "F": halved, "factor": 0.5}),
        ("gfx942", (64, 24, 40), {"stages": 3, "length": 50}),
        ("gfx1250", (64, 32, 64), {"F": halved, "factor": 0.5, "order": "F"}),
        ("gfx1201", (64, 32, 64), {"dtype": "f4", "F": halved, "factor": 0.5}),
        ("sm_90", (64, 64, 64), {"stages": 3, "length": 150, "order": "F"}),
    ],
)
def test_other_shapes_types_and_orders(target, shape, options):
    built, _ = check_both_ways(target, shape, waves=4 if target == "sm_90" else 2, **options)
    assert buffers(built) == 1


@pytest.mark.parametrize(("target", "count"), [("gfx950", 1), ("gfx942", 2)])
def test_equal_loads_share_a_buffer_if_a_read_can_transpose(target, count):
    built, _ = check_both_ways(target, (64, 32, 64), waves=2, TWICE=True)
    assert buffers(built) == count


@pytest.mark.parametrize(("target", "length"), [("gfx950", 300), ("gfx942", 200), ("gfx1250", 64)])
def test_a_shared_tile_is_read_an_iteration_apart_where_mmas_overlap(target, length, monkeypatch):
    monkeypatch.setattr("rocke.passes.staging.overlapped.waves_hide_each_other", lambda *_: False)
    built, _ = check_both_ways(target, (64, 64, 64), length, waves=2, stages=2, G=slowly)
    assert buffers(built) == 1
    assert built.resources["lds_bytes"] >= 3 * 64 * 64 * 2 and built.remarks == ()


def test_where_lds_has_no_room_for_that_the_mmas_do_not_overlap():
    built, _ = check_both_ways("gfx942", (64, 64, 64), waves=2, stages=8, G=slowly)
    assert any("for lack of LDS" in remark.cause for remark in built.remarks)


@rk.kernel
def gram_plus_itself(a, out):
    x = rk.load(a, (0, 0), (64, 64))
    rk.store(out, (0, 0), rk.mma(x, x.T) + x.astype("fp32"))


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1250", "sm_90"])
def test_both_operands_and_vector_work_outside_a_loop(target):
    a, out = small_integers((64, 64), "f2"), np.zeros((64, 64), np.float32)
    built = gram_plus_itself[1](a, out, target=target, waves=2)
    np.testing.assert_array_equal(out, a.astype(float) @ a.T + a)
    assert buffers(built) == 1 and not detours(built)


@rk.kernel
def changed_in_between(a, out):
    x = rk.load(a, (0, 0), (32, 32))
    rk.store(a, (0, 0), x + 1)
    rk.store(out, (0, 0), rk.mma(x, rk.load(a, (0, 0), (32, 32)).T))


def test_a_store_keeps_equal_loads_apart():
    a, out = small_integers((32, 32), "f2"), np.zeros((32, 32), np.float32)
    expected = a.astype(float) @ (a + 1).T
    changed_in_between[1](a, out, target="gfx950")
    np.testing.assert_array_equal(out, expected)
