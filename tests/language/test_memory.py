"""Loads and stores at every kind of edge, and the expert's controls."""

import numpy as np
import pytest
from language.support import TARGETS, TWO_TARGETS, picked, small_integers, spread, window
from numpy.testing import assert_array_equal

import rocke as rk
from rocke.jit.build import lower

both_targets = pytest.mark.targets(*TWO_TARGETS)


@rk.kernel
def copy(x, out, i, j, SHAPE: rk.Const, FILL: rk.Const = None):
    origin = (*[1] * (x.ndim - 2), i, j)
    rk.store(out, (0, 0), rk.load(x, origin, SHAPE, fill=FILL))


VIEWS = {
    "dense": lambda x: x[:24, :48].copy(),
    "pitched": lambda x: x[:21, 1:44],
    "transposed": lambda x: x[:44, :21].T,
    "reversed": lambda x: x[20::-1, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[0], (20, 64)),
    "rank 5": lambda x: x.reshape(2, 2, 2, 16, 32).transpose(2, 0, 1, 4, 3),
}


@pytest.mark.parametrize(("view", "target"), [*zip(VIEWS, TARGETS * 2, strict=False)])
def test_a_load_reads_any_view_from_any_origin(view, target, device):
    x, out = VIEWS[view](spread((64, 64), dtype=np.float16)), np.empty((12, 32), np.float16)
    for origin in [(0, 0), (-5, -3), (15, 27), (-12, 0), (0, 2**31 - 8), (-(2**31), 5)]:
        copy[1](x, out, *origin, out.shape, -7, target=target, device=device)
        assert_array_equal(out, window(x, (*[1] * (x.ndim - 2), *origin), out.shape, -7))


@both_targets
def test_a_store_touches_nothing_outside_its_view(target, device):
    @rk.kernel
    def paste(x, out, i, j):
        rk.store(out, (i, j), rk.load(x, (0, 0), (16, 32)))

    x = spread((16, 32))
    for i, j in [(-3, -5), (10, 19)]:
        buffer, padded = np.full((24, 48), -1, np.float32), np.full((60, 100), -1, np.float32)
        paste[1](x, buffer[21:1:-1, 3:40], i, j, target=target, device=device)
        padded[16 + i : 32 + i, 32 + j : 64 + j] = x
        expected = np.full_like(buffer, -1)
        expected[21:1:-1, 3:40] = padded[16:36, 32:69]
        assert_array_equal(buffer, expected)


def test_named_sizes_promise_nothing():
    specs = [rk.spec("fp16", ("M", "N"), ("row", "column")), rk.spec("fp16", ("M", "N"))]
    built = copy.compile(*specs, rk.spec("i32"), rk.spec("i32"), (8, 32), target="gfx942")
    for view in ("dense", "transposed", "pitched"):
        x, out = VIEWS[view](spread((64, 64), dtype=np.float16)), np.empty((7, 29), np.float16)
        built.run(1, x, out, 16, 30)
        assert_array_equal(out, window(x, (16, 30), out.shape))


@both_targets
def test_scalars_arrive_in_every_type(target, device):
    @rk.kernel
    def scalars(out, count, flag, byte, half, wide, double, missing=None):
        assert missing is None
        for at, value in enumerate([count[()], flag, byte, half, wide, double, out.shape[0]]):
            rk.store(out, at, value.astype("fp64"))

    given = np.array(9, np.int16), True, np.int8(-3), np.float16(0.1), 2**40 + 1, np.float64(0.1)
    out = np.zeros(7)
    scalars[1](out, *given, target=target, device=device)
    assert_array_equal(out, [*map(float, given), 7])


@both_targets
def test_gather_and_scatter_check_every_index(target, device):
    @rk.kernel
    def permute(x, rows, gathered, scattered):
        indices = rk.load(rows, 0, 8)[:, None], rk.arange(32)
        tile = rk.gather(x, indices, fill=9)
        rk.store(gathered, (0, 0), tile)
        rk.scatter(scattered, indices, tile + 1)

    x, rows = spread((10, 24)), np.array([3, -1, 9, 10, 2**32 + 1, 0, -(2**40), 5])
    gathered, scattered = np.zeros((8, 32), np.float32), np.zeros_like(x)
    permute[1](x, rows, gathered, scattered, target=target, device=device)
    assert_array_equal(gathered, picked(x, (rows[:, None], np.arange(32)), 9))
    assert_array_equal(scattered, np.where(np.isin(range(10), rows)[:, None], x + 1, 0))


@pytest.mark.parametrize(
    ("dtype", "target"), [*zip(("f4", "f8", "i4", "u8", "f4"), TARGETS, strict=True)]
)
def test_atomic_add_counts_each_element_once(dtype, target, device):
    @rk.kernel
    def histogram(x, bins, columns, total):
        tile = rk.load(x, (rk.program_id(0), 0), 24)
        rk.atomic_add(bins, tile.astype("i32"), 1)
        rk.atomic_add(columns, -2, tile)
        rk.atomic_add(total, 0, rk.sum(tile))

    x = (small_integers((5, 24), int) + 4).astype(dtype)
    bins, columns, total = (np.ones(size, dtype) for size in (7, 20, 1))
    histogram[5](x, bins, columns, total, target=target, device=device, waves=2)
    assert_array_equal(bins - 1, np.bincount(x.astype(int).ravel())[:7])
    assert_array_equal(columns - 1, x.sum(0)[2:22])
    assert total - 1 == x.sum()


@pytest.mark.parametrize(
    ("dtype", "target"), [*zip(("f4", "f8", "i4", "u8", "i8"), TARGETS, strict=True)]
)
@pytest.mark.parametrize("shape", [(), (24,), (5, 3), (9, 100)])
def test_atomic_add_gives_the_old_values(dtype, shape, target, device):
    @rk.kernel
    def swap_in(x, total, out):
        tile = rk.load(x, (0, 0), shape)
        rk.store(out, (0, 0), rk.atomic_add(total, (0, 1), tile) + tile)

    rows, columns = (1, 1, *shape)[-2:]
    x = (small_integers((rows, columns), int) + 9).astype(dtype)
    total = np.arange(1, x.size + 1).reshape(x.shape).astype(dtype)
    old, out = window(total, (0, 1), x.shape), np.zeros_like(x)
    swap_in[1](x, total, out, target=target, device=device, waves=4)
    assert_array_equal(out, old + x)
    assert_array_equal(total[:, 1:], out[:, :-1])


@both_targets
def test_old_values_hand_out_distinct_places(target, device):
    @rk.kernel
    def bucket(keys, counts, buckets, tickets):
        ticket = rk.atomic_add(tickets, 0, 1)  # Every wave must get the same one.
        items = ticket * 300 + rk.arange(300)
        key = rk.gather(keys, items)
        rk.scatter(buckets, (key, rk.atomic_add(counts, key, 1)), items)

    keys = np.random.default_rng(0).integers(0, 5, 900, np.int32)
    counts, buckets = np.zeros(5, np.int32), np.full((5, 900), -1, np.int32)
    bucket[3](keys, counts, buckets, np.zeros(1, np.int32), target=target, device=device, waves=4)
    for key, count in enumerate(counts):
        assert_array_equal(np.sort(buckets[key, :count]), np.flatnonzero(keys == key))


def test_old_values_may_be_dropped_at_no_cost():
    @rk.kernel
    def count(x, flag):
        ones = rk.zeros(4) + 1
        flag and rk.atomic_add(x, 0, ones)
        rk.atomic_add(x, 1, ones) if flag else None
        rk.atomic_add(x, 2, ones) if flag else rk.atomic_add(x, 2, 1.0)
        if not flag:
            return rk.atomic_add(x, 0, ones)
        return rk.atomic_add(x, 3, ones)

    x = np.zeros(8, np.float32)
    built = count[1](x, True, target="gfx942", waves=4)
    assert_array_equal(x, [1, 2, 3, 4, 3, 2, 1, 0])
    assert "s_barrier" not in built.isa and " sc0" not in built.isa
    with rk.Builder("count", {"x": x}) as builder:
        builder.branch(rk.program_id(0) == 1, lambda: rk.atomic_add(*builder.parameters, 7, 5.0))
    builder.kernel()[2](x, target="gfx942")
    assert x[7] == 5


@both_targets
def test_a_workgroups_accesses_keep_their_order(target, device):
    @rk.kernel
    def turn(x, steps):
        for _ in range(steps):
            rk.store(x, (0, 0), rk.load(x, (1, 0), (32, 32)).T + 1)

    x = small_integers((33, 32), np.int32)
    expected = x.copy()
    for _ in range(3):
        expected[:32] = expected[1:].T + 1
    built = turn[1](x, 3, target=target, device=device, waves=4)
    assert_array_equal(x, expected)
    # The simulator sees no races in global memory: one barrier before the load, one after it.
    assert [op.name for op in operations(built)].count("barrier") == 2


@rk.kernel
def reverse(x, out, BARRIER: rk.Const):
    staged = rk.shared(512, x.dtype)
    rk.store(staged, 0, rk.load(x, 0, 512))
    if BARRIER:
        rk.barrier()
    rk.store(out, 0, staged[511 - rk.arange(512)])


@both_targets
def test_lds_by_hand_needs_its_barrier(target):
    x, out = spread((512,)), np.zeros(512, np.float32)
    assert reverse[1](x, out, True, target=target, waves=4).resources["lds_bytes"] == 2048
    assert_array_equal(out, x[::-1])
    with pytest.raises(rk.SimulationError, match=r"test_memory\.py:\d+"):
        reverse[1](x, out, False, target=target, waves=4)


@rk.kernel
def gemm(a, b, c, TILE: rk.Const, PINS: rk.Const = ()):
    rows, columns, depth = TILE
    row, acc = rk.program_id(0) * rows, rk.zeros((rows, columns))
    for k in range(0, a.shape[1], depth):
        x, w = rk.load(a, (row, k), (rows, depth)), rk.load(b, (0, k), (columns, depth))
        acc = rk.mma(x, w.T, acc, **dict(PINS))
    rk.store(c, (row, 0), acc)


def check_gemm(tile, **options):
    a, b = small_integers((200, 80), np.float16), small_integers((tile[1] - 6, 80), np.float16, 1)
    c = np.zeros((len(a), len(b)), np.float32)
    built = gemm[rk.cdiv(len(a), tile[0])](a, b, c, tile, **options)
    assert_array_equal(c, a.astype(float) @ b.T)
    return built


@pytest.mark.parametrize(
    ("tile", "target"),
    [((192, 96, 48), "gfx942"), ((192, 96, 32), "gfx1250"), ((48, 80, 48), "gfx1100")],
)
def test_tiles_need_not_be_powers_of_two(tile, target, device):
    check_gemm(tile, target=target, device=device)


@pytest.mark.parametrize("atom", [(32, 32, 8), (16, 16, 16)])
def test_the_atom_and_the_waves_can_be_pinned(atom):
    pins = ("atom", atom), ("wave_grid", (1, 2))
    built = check_gemm((64, 64, 32), PINS=pins, target="gfx942", stages=1, waves_per_eu=2)
    assert [op.shape for op in built.atoms] == [atom]
    assert "options(stages=1, waves_per_eu=2, waves=2)" in built.ir
    assert '"amdgpu-waves-per-eu"="2' in built.llvm_ir


def test_a_spill_is_a_warning():
    specs = [rk.spec("fp16", (128, 64))] * 2 + [rk.spec("fp32", (128, 128))]
    with pytest.warns(RuntimeWarning, match=r"test_memory\.py:\d+.*spills \d+ bytes"):
        gemm.compile(*specs, (128, 80, 16), target="gfx1201", waves=1, stages=1)


@pytest.mark.parametrize("target", TARGETS)
def test_fragments_are_the_catalogs_lanes_and_slots(target):
    atom = rk.ArchTarget.from_gfx(target).mma.select_largest_k(
        a_dtype="fp16", b_dtype="fp16", c_dtype="fp32", m=16, n=16
    )
    tables = [layout.table() for layout in (atom.a_layout(), atom.c_layout())]

    @rk.kernel
    def fragments(a_lanes, b, a, d_lanes):
        x = rk.from_fragment(rk.load(a_lanes, (0, 0), np.shape(tables[0])[:2]), atom, "a")
        product = rk.mma(x, rk.load(b, (0, 0), (atom.k, 16)), atom=atom)
        rk.store(d_lanes, (0, 0), rk.to_fragment(product, atom.op_id, "d"))
        rk.store(a, (0, 0), x)

    a, b = small_integers((16, atom.k), np.float16), small_integers((atom.k, 16), np.float16, 1)
    a_lanes, expected = (
        np.array([[matrix[at] for at in lane] for lane in table])
        for matrix, table in zip((a, a.astype(np.float32) @ b), tables, strict=True)
    )
    back, d_lanes = np.zeros_like(a), np.zeros_like(expected)
    built = fragments[1](a_lanes, b, back, d_lanes, target=target)
    assert_array_equal(back, a)
    assert_array_equal(d_lanes, expected)
    assert layout_changes(built, "fp32") == 0


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_feeds_the_next(target, device):
    @rk.kernel
    def chain(a, b, c, out):
        x, y, z = (rk.load(tensor, (0, 0), (64, 64)) for tensor in (a, b, c))
        rk.store(out, (0, 0), rk.mma(rk.mma(x, y.T).astype("fp16"), z))

    a, b, c = small_integers((3, 64, 64), np.float16)
    out = np.zeros((64, 64), np.float32)
    built = chain[1](a, b, c, out, target=target, device=device, waves=2)
    # gfx11 wants each operand twice, in both halves of a wave. Elsewhere the layouts agree.
    assert layout_changes(built, "fp16") == (target == "gfx1100")
    assert_array_equal(out, a.astype(float) @ b.T @ c)


def test_a_loop_of_products_reads_what_its_last_iteration_stored():
    @rk.kernel
    def powers(x, m):
        for k in range(0, x.shape[1] - 32, 32):
            product = rk.mma(rk.load(x, (0, k), (32, 32)), rk.load(m, (0, 0), (32, 32)))
            rk.store(x, (0, k + 32), product.astype("fp16"))

    m = np.roll(np.eye(32, dtype=np.float16), 1, 1)
    for target in ("gfx950", "gfx1201", "gfx1250"):
        x = small_integers((32, 160), np.float16)
        powers[1](x, m, target=target, stages=2)
        assert_array_equal(x[:, 128:], np.roll(x[:, :32], 4, 1))


def operations(built):
    """After the last pass."""
    steps = {}
    llvm_version, options = built._toolchain.llvm_version, built._build.options
    lower(built._module, built.target, llvm_version, options, steps.__setitem__)
    return list(steps["barriers"].body.walk())


def layout_changes(built, dtype):
    """How many tiles of a type must move between threads."""
    return sum(
        op.name == "layout.convert" and op.result.tile.dtype == dtype for op in operations(built)
    )
