"""Races between workgroups in global memory."""

import inspect
import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest

import rocke as rk
from rocke.language.memory import ordered_add
from rocke.sim import launcher
from rocke.sim.memory import byte_ranges, races
from rocke.sim.memory.workgroup_order import WorkgroupOrder

WAYS = [
    ("gfx942", {}),
    ("gfx950", {"emitter": "hip"}),
    ("gfx1201", {"optimize": True}),
    ("sm_90", {}),
]


def marks(report):
    """Each race as the comments that end its two lines."""
    return {
        "".join(sorted(access.at.text.rpartition("# ")[2] for access in race))
        for race in report.races
    }


@rk.kernel
def scale_sequences(x, offsets):
    sequence = rk.program_id(0)
    start, end = offsets[sequence], offsets[sequence + 1]
    tile = rk.load(x, (start, 0), (8, 32))  # R
    is_own = (start + rk.arange(8) < end)[:, None]
    rk.store(x, (start, 0), rk.where(is_own, tile * 2, tile))  # W


@pytest.mark.parametrize(("target", "way"), WAYS)
def test_whole_tiles_over_packed_sequences(target, way):
    x, offsets = np.arange(1, 673, dtype=np.float32).reshape(21, 32), np.int32([0, 8, 13, 21])
    built = scale_sequences.compile(x, offsets, target=target)
    report = built.simulate(3, x, offsets, **way)
    assert marks(report) == {"RW", "WW"}
    for first, second in report.races:
        assert {first.workgroup, second.workgroup} == {(1, 0, 0), (2, 0, 0)}
        assert (first.tensor, first.element) == (second.tensor, second.element) == ("x", (13, 0))
    assert not built.simulate(3, x, np.int32([0, 8, 16, 21]), **way).races


def test_a_launch_warns_and_still_runs():
    x, offsets = np.ones((13, 32), np.float32), np.int32([0, 5, 13])
    line = inspect.getsourcelines(scale_sequences.__wrapped__)[1] + 4
    message = rf"test_races.py:{line}: workgroup \(., 0, 0\) reads x\[5, 0\]"
    with pytest.warns(RuntimeWarning, match=message):
        scale_sequences[2](x, offsets, target="gfx950")
    assert (x[:5] == 2).all()
    with warnings.catch_warnings(action="error"):
        scale_sequences[2](x, np.int32([0, 8, 13]), target="gfx950")


@rk.kernel
def by_table(x, table, out):
    group = rk.program_id(0) + 3 * rk.program_id(1)
    a, b, c, d = (rk.load(table, (group, row, 0), 4) for row in range(4))
    rk.store(out, (group, 0), rk.gather(x, a))  # R
    rk.scatter(x, b, group + 1)  # V
    rk.scatter(x, c, group + 101)  # W
    rk.atomic_add(x, d, rk.full(4, 1, "i32"))  # A


@pytest.mark.parametrize(
    ("target", "batch_lanes"), [("gfx950", 8192), ("gfx950", 1), ("sm_90", 64)]
)
def test_random_accesses_against_sets(target, batch_lanes, monkeypatch):
    monkeypatch.setattr(launcher, "_BATCH_LANES", batch_lanes)
    monkeypatch.setattr(byte_ranges, "_PAIRS_AT_ONCE", 3)
    monkeypatch.setattr(byte_ranges, "_MIN_RANGES_TO_MERGE", 20)
    monkeypatch.setattr(races, "_PAGE_BITS", 6)
    x, out, seen = np.zeros(400, np.int32)[::-2], np.zeros((6, 4), np.int32), set()
    built = by_table.compile(x, np.zeros((6, 4, 4), np.int32), out, target=target)
    for seed in range(12):
        table = np.random.default_rng(seed).integers(-30, 230, (6, 4, 4), np.int32)
        expected = set()
        for (g, i), (h, j) in itertools.product(np.ndindex(6, 4), repeat=2):
            shared = set(table[g, i]) & set(table[h, j]) & set(range(200))
            if shared and g != h:
                expected.add("".join(sorted("RVWA"[i] + "RVWA"[j])))
        report = built.simulate((3, 2), x, table, out)
        assert marks(report) == expected - {"RR", "AA"}
        for access in itertools.chain(*report.races):
            group = access.workgroup[0] + 3 * access.workgroup[1]
            assert access.element[0] in table[group, "RVWA".index(access.at.text[-1])]
        seen |= expected
    assert len(seen) == 10


@rk.kernel
def fill(x, step, slope, COUNT: rk.Const):
    group = rk.program_id(0)
    rk.store(x, group * step, rk.full(COUNT, 7 + slope * group, "i32").astype(x.dtype))  # W


@pytest.mark.targets("gfx942", "sm_90")
@pytest.mark.parametrize("count", [1, 3])
def test_bytes_and_equal_values(target, count):
    x = np.zeros(20, np.uint8)
    built = fill.compile(x, 1, 1, count, target=target)
    assert not built.simulate(5, x, count, 1).races
    assert not built.simulate(5, x, count - 1, 0).races
    assert marks(built.simulate(5, x, count - 1, 1)) == {"WW"}


@rk.kernel
def set_code(x):
    pair = rk.load(x, (0, 0), (1, 32))  # R
    rk.store(x, (0, 0), pair)  # W


def test_codes_that_share_a_byte():
    x = rk.quantize(np.ones((1, 32), np.float32), "mxfp4")
    report = set_code.compile(x, target="gfx950").simulate(2, x)
    assert {race.first.tensor for race in report.races} == {"x", "x.scales"}


@rk.kernel
def copy(x, y):
    start = rk.program_id(0) * 64
    tile = rk.load(x, start, 64)  # R
    rk.store(y, start, tile + 1)  # W


def test_arguments_that_overlap():
    memory = np.arange(300, dtype=np.float32)
    for x, y in (memory, memory), (memory[::2], memory[1::2]), (memory[:150], memory[150:]):
        assert not copy.compile(x, y, target="gfx950").simulate(3, x, y).races
    x, y = memory[:200], memory[1:201]
    ((read, write),) = copy.compile(x, y, target="gfx950").simulate(3, x, y).races
    assert (read.tensor, read.element, read.workgroup) == ("x", (64,), (1, 0, 0))
    assert (write.tensor, write.element, write.workgroup) == ("y", (63,), (0, 0, 0))


@rk.kernel
def products(a, b, c, reach, shift):
    """Each workgroup multiplies `reach` columns from its own on, and stores 128 of them."""
    first, acc = rk.program_id(0) * 128, rk.zeros((128, 128), "fp32")
    for k in range(first, first + reach, 64):
        x = rk.load(a, (0, k), (128, 64))  # R
        acc = rk.mma(x, rk.load(b, (0, k), (128, 64)).T, acc)
    rk.store(c, (0, rk.program_id(0) * shift * 64), acc.astype(c.dtype))  # W


@pytest.mark.targets("gfx942", "gfx950", "gfx1250", "sm_90")
def test_copies_of_every_kind(target):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(-1, 2, (3, 128, 384)).astype(ml_dtypes.bfloat16)
    built = products.compile(a, b, c, 128, 2, target=target)
    assert not built.simulate(3, a, b, c, 192, 2).races
    assert marks(built.simulate(3, a, b, c, 128, 1)) == {"WW"}
    assert marks(built.simulate(3, a, b, a, 192, 2)) == {"RW"}
    # What is prefetched for an iteration that never comes is no read.
    a[...] = np.sign(b[::-1])
    expected = [
        a[:, k : k + 128].astype(float) @ b[:, k : k + 128].astype(float).T for k in (0, 128, 256)
    ]
    assert not built.simulate(3, a, b, a, 128, 2).races
    np.testing.assert_array_equal(a.astype(float), np.hstack(expected))


@rk.kernel
def last_adds_up(parts, counters, out, MISTAKE: rk.Const):
    group, team = rk.program_id(0), rk.program_id(1)
    rk.store(parts, (team, group), group + 1)  # W
    if MISTAKE == "relaxed":
        arrived = rk.atomic_add(counters, team, 1)  # A
    else:
        arrived = ordered_add(counters, team, 1)
    if MISTAKE == "late":
        rk.store(parts, (team, group), group + 1)  # L
    if arrived == (2 if MISTAKE == "early" else 3):
        total = rk.sum(rk.load(parts, (team, 0), 4))  # R
        rk.store(out, team, total)
        if MISTAKE != "early":
            rk.store(counters, team, 0)  # Z


@pytest.mark.parametrize(("target", "way"), WAYS)
def test_only_an_ordered_add_orders(target, way):
    for mistake, expected in {
        "": [],
        "relaxed": ["RW", "AZ"],
        "late": ["LR"],
        "early": ["RW"],
    }.items():
        args = np.zeros((2, 4), np.int32), *np.zeros((2, 2), np.int32)
        built = last_adds_up.compile(*args, mistake, target=target)
        assert marks(built.simulate((4, 2), *args, **way)) == set(expected)


@rk.kernel
def under_lock(total, locks, lock_count):
    own = rk.program_id(0) % lock_count
    while rk.atomic_compare_exchange(locks, own, 0, 1) != 0:
        pass
    before = total[0]  # R
    rk.store(total, 0, before + 1)  # W
    rk.atomic_exchange(locks, own, 0)


@pytest.mark.parametrize(("target", "way"), WAYS)
def test_a_lock_orders_only_those_that_take_it(target, way):
    total, locks = np.zeros((2, 2), np.int32)
    built = under_lock.compile(total, locks, 1, target=target)
    assert not built.simulate(5, total, locks, 1, **way).races
    assert marks(built.simulate(5, total, locks, 2, **way)) == {"RW", "WW"}


@rk.kernel
def scale_safely(x, offsets):
    start, end = offsets[rk.program_id(0)], offsets[rk.program_id(0) + 1]
    is_own = (start + rk.arange(8) < end)[:, None]
    rk.store(x, (start, 0), 2 * rk.load(x, (start, 0), (8, 32), mask=is_own), mask=is_own)
    rk.store(x[start:end], (0, 0), rk.load(x[start:end], (0, 0), (8, 32)) + 1)
    rk.atomic_add(x, (13, rk.program_id(0)), rk.full((1, 3), 1, x.dtype))


@pytest.mark.parametrize(("target", "way"), WAYS)
def test_masks_windows_and_narrow_atomics_do_not_race(target, way):
    x, offsets = np.ones((14, 32), np.float16), np.int32([0, 5, 6, 13])
    assert not scale_safely.compile(x, offsets, target=target).simulate(3, x, offsets, **way).races
    assert (x[:13] == 3).all() and x[13, :6].tolist() == [2, 3, 4, 3, 2, 1]


def test_the_order_of_epochs_is_reachability():
    rng = np.random.default_rng(3)
    order, current, last_update = WorkgroupOrder(6), list(range(6)), {}
    earlier = {group: set() for group in current}
    for group, address in rng.integers(0, (5, 3), (25, 2)).tolist():
        ended = current[group]
        current[group] = order.synchronize(ended, address)
        last_update[address] = last_update.get(address, set()) | earlier[ended] | {ended}
        earlier[current[group]] = last_update[address]
    for a, b in itertools.permutations(earlier, 2):
        is_ordered = order.first_unordered(np.array([a]), np.array([b])) is None
        assert is_ordered == (a in earlier[b] or b in earlier[a]), (a, b)
