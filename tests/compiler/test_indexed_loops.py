"""Loops over indexed rows: as fast as dense ones by the timing model, and right for any indices."""

import re
import runpy

import numpy as np
import pytest
from compiler.operands import placed
from system_tools import ROOT, llvm_tool

import rocke as rk

AMD = ("gfx942", "gfx950", "gfx1201", "gfx1250")
expert_product = runpy.run_path(str(ROOT / "benchmarks" / "gathered_kernels.py"))["expert_product"]
mla = runpy.run_path(str(ROOT / "examples" / "mla_decode.py"))


def integers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float16)


def taken(values, indices):
    """The rows of a matrix, with zeros for an index outside it."""
    inside = (indices >= 0) & (indices < len(values))
    return np.where(inside[:, None], values[np.where(inside, indices, 0)], 0).astype(np.float64)


def tokens_with_gaps(rng, size, tile):
    """Four tiles of unsorted indices: all inside, an end outside, holes anywhere, all outside."""
    tokens = rng.integers(0, size, (4, tile)).astype(np.int32)
    tokens[1, tile // 2 - 3 :] = -1
    tokens[2, rng.permutation(tile)[: tile // 3]] = rng.choice([-1, size, 2**31 - 1], tile // 3)
    tokens[3] = size
    return tokens.reshape(-1)


def check_product(a, a_values, b, b_values, tile, target, device, **options):
    (bm, bn, bk), rng = tile, np.random.default_rng(1)
    tokens, experts = tokens_with_gaps(rng, a.shape[0], bm), np.array([1, 0, 1, 0], np.int32)
    c = np.full((len(tokens), bn), np.nan, np.float32)
    emitter = options.pop("emitter", "llvm")
    args = a, b, c, tokens, experts
    built = expert_product.compile(*args, BM=bm, BN=bn, BK=bk, target=target, **options)
    if device == "sim":
        built.simulate((4, 1), *args, emitter=emitter)
    else:
        built.run((4, 1), *args, device=device)
    wanted = taken(a_values, tokens).reshape(4, bm, -1) @ b_values[experts].astype(np.float64).mT
    np.testing.assert_array_equal(c, wanted.reshape(c.shape))
    return built


@pytest.mark.parametrize(
    ("tile", "waves", "stages", "emitter"),
    [
        ((64, 64, 64), 4, 2, "llvm"),
        ((128, 64, 64), 2, 3, "llvm"),
        ((16, 64, 32), 4, 2, "llvm"),
        ((96, 32, 64), 2, 1, "llvm"),
        ((96, 64, 64), 4, 2, "llvm"),
        ((40, 32, 64), 1, 2, "llvm"),
        ((64, 64, 64), 4, 2, "hip"),
    ],
)
def test_tensor_gather_takes_any_indices(tile, waves, stages, emitter):
    if emitter == "hip":
        llvm_tool("clang")
    rng = np.random.default_rng(0)
    wide, b = integers(rng, 70_000 if waves == 1 else 50, 208), integers(rng, 2, tile[1], 200)
    wide[:, 200:] = np.nan
    a, options = wide[:, :200], {"waves": waves, "stages": stages, "emitter": emitter}
    built = check_product(a, a, b, b, tile, "gfx1250", "sim", **options)
    assert not re.search(r"buffer_load_b(64|128)", built.isa)


def test_the_simulator_refuses_unsorted_indices_outside(monkeypatch):
    from rocke.codegen.copies.tensor_descriptor import Descriptors

    def with_first_outside(self, start, first_row, rows, tensor_rows, indices=()):
        indices = indices and [tensor_rows, *indices[1:]]
        start_copy(self, start, first_row, rows, tensor_rows, indices)

    start_copy, rng = Descriptors.start, np.random.default_rng(0)
    monkeypatch.setattr(Descriptors, "start", with_first_outside)
    a, b = integers(rng, 50, 64), integers(rng, 2, 16, 64)
    with pytest.raises(rk.SimulationError, match="must be sorted"):
        check_product(a, a, b, b, (32, 16, 64), "gfx1250", "sim")


def test_tensor_gather_reaches_past_two_gib():
    rng = np.random.default_rng(0)
    values, b = integers(rng, 50, 128), integers(rng, 2, 32, 128)
    a = placed(values, "far rows")
    assert check_product(a, values, b, b, (32, 32, 64), "gfx1250", "sim").remarks == ()


@pytest.mark.targets("gfx950", "gfx1250", only=True)
@pytest.mark.parametrize("depth", [2304, 2208])
def test_gathered_scales(target, device, depth):
    rng = np.random.default_rng(0)

    def operand(format, *shape):
        spread = np.exp2(rng.integers(-1, 2, (*shape, depth // 32))).repeat(32, -1)
        tensor = rk.quantize(integers(rng, *shape, depth) * spread, format)
        return tensor, tensor.dequantize(np.float64)

    operands = *operand("mxfp8", 150), *operand("mxfp4", 2, 128)
    built = check_product(*operands, (128, 128, 256), target, device, waves=4)
    assert built.remarks == ()


@pytest.mark.parametrize(
    ("target", "formats", "tile", "waves"),
    [
        ("gfx950", ("mxfp8", "mxfp4"), (128, 128, 256), 4),
        ("gfx1250", ("mxfp8", "mxfp4"), (128, 256, 128), 4),
        ("gfx1250", ("mxfp8", "mxfp4"), (128, 256, 128), 8),
    ],
)
def test_gathered_loop_keeps_up_with_the_dense_one(target, formats, tile, waves):
    a, b = rk.spec(formats[0], (8192, 8192)), rk.spec(formats[1], (8, 4096, 8192))
    c, indices = rk.spec("fp16", (8192, 4096)), rk.spec("i32", (8192,))
    options = dict(zip(("BM", "BN", "BK"), tile, strict=True), waves=waves, target=target)
    dense, gathered = (
        expert_product.compile(a, b, c, tokens, indices, **options) for tokens in (None, indices)
    )
    assert gathered.remarks == ()
    profile, reference = gathered.profile(), dense.profile()
    assert not any("unknown" in note for note in profile.notes)
    assert 1.15 * profile.matrix_utilization > reference.matrix_utilization


@rk.kernel
def paged_products(q, keys, values, table, pages, weights, out, length, STEP: rk.Const):
    """Two dependent loads give the slots, and a third a weight for each."""
    query, acc = rk.load(q, (0, 0), (64, 64)), rk.zeros((64, 64))
    for start in range(0, length, STEP):
        token = start + rk.arange(STEP)
        slots = rk.where(token < length, pages[table[token // 8]] * 8 + token % 8, -1)
        scores = rk.mma(query, rk.load(keys, (slots, 0), (STEP, 64)).T) * weights[slots]
        acc = rk.mma(scores.astype("fp16"), rk.load(values, (slots, 0), (STEP, 64)), acc)
    rk.store(out, (0, 0), acc)


def paged_arguments(length):
    rng = np.random.default_rng(2)
    q, keys, values = (integers(rng, rows, 64) for rows in (64, 400, 400))
    table, pages = (rng.permutation(50).astype(np.int32) for _ in range(2))
    pages[table[9]] = -1
    weights, out = rng.choice(np.float32([1, -1, 2]), 400), np.full((64, 64), np.nan, np.float32)
    return q, keys, values, table, pages, weights, out, length


@pytest.mark.targets(*AMD, "sm_90")
@pytest.mark.parametrize(("stages", "length"), [(2, 333), (3, 70), (2, 0)])
def test_changing_indices(target, device, stages, length):
    q, keys, values, table, pages, weights, out, _ = args = paged_arguments(length)
    paged_products[1](*args, STEP=32, stages=stages, waves=4, target=target, device=device)
    token = np.arange(length)
    slots = pages[table[token // 8]] * 8 + token % 8
    scores = q @ taken(keys, slots).T * weights[slots]
    np.testing.assert_array_equal(out, scores @ taken(values, slots))


@pytest.mark.targets(*AMD)
def test_no_index_is_loaded_in_the_iteration_that_uses_it(target):
    options = {"STEP": 32, "stages": 3, "waves": 4 if target == "gfx1201" else 2}
    built = paged_products.compile(*paged_arguments(1), target=target, **options)
    assert built.remarks == ()
    stalls = built.profile(workgroups=1).stalls
    waits = [stall for stall in stalls if stall.cause == "waiting for global memory"]
    # One dependent load would be a round trip of 720 cycles.
    assert sum(stall.cycles for stall in waits) < 500


@rk.kernel
def from_pages(p, cache, table, out):
    """Each row has two indices, either of which may be outside."""
    acc = rk.zeros((64, 64))
    for start in range(0, p.shape[1], 32):
        token = (start + rk.arange(32))[:, None]
        rows = rk.gather(cache, (table[token // 8], 1, token % 8 - 1, rk.arange(64)))
        acc = rk.mma(rk.load(p, (0, start), (64, 32)), rows, acc)
    rk.store(out, (0, 0), acc)


@pytest.mark.targets(*AMD, "sm_90")
def test_a_page_and_a_slot_make_one_index(target, device):
    rng = np.random.default_rng(6)
    p, out = integers(rng, 64, 96), np.empty((64, 64), np.float32)
    cache = integers(rng, 9, 6, 2, 64).transpose(0, 2, 1, 3)
    table = np.array([4, 8, -1, 0, 9, 3, 3, 2**30, 7, 1, 5, 2], np.int32)
    built = from_pages[1](p, cache, table, out, target=target, device=device)
    padded = np.pad(cache[:, 1], [(0, 0), (1, 1), (0, 0)]).reshape(9, -1)
    np.testing.assert_array_equal(out, p @ taken(padded, table).reshape(96, 64))
    assert not [each for each in built.remarks if "wgmma" not in each.cause]


@rk.kernel
def scaled_pages(q, keys, table, out, order):
    """The rows of an mma's result go to indexed places."""
    query, acc = rk.load(q, (0, 0), (64, 128)), rk.zeros((64, 64))
    for start in range(0, table.shape[0] * 16, 64):
        token = start + rk.arange(64)
        rows = rk.load(keys, (table[token // 16] * 16 + token % 16, 0), (64, 128))
        acc = rk.mma(query, rows.dequantize("fp16").T, acc)
    rk.store(out, (rk.load(order, (0,), (64,)), 0), acc)


@pytest.mark.targets(*AMD, only=True)
def test_scaled_pages_and_a_wide_indexed_store(target, device):
    rng = np.random.default_rng(7)
    spread = np.exp2(rng.integers(-1, 2, (256, 4))).repeat(32, -1)
    q, keys = integers(rng, 64, 128), rk.quantize(integers(rng, 256, 128) * spread, "mxfp4")
    table, order = (rng.permutation(size).astype(np.int32) for size in (16, 64))
    out = np.empty((64, 64), np.float32)
    built = scaled_pages[1](q, keys, table, out, order, target=target, device=device)
    rows = keys.dequantize(np.float64).reshape(16, -1)[table].reshape(4, 64, 128).sum(0)
    np.testing.assert_array_equal(out[order], q @ rows.T)
    assert set(re.findall(r"buffer_store_(\w+)", built.isa)) <= {"dwordx4", "b128"}
    assert not [each for each in built.remarks if "software" not in each.cause]


@rk.kernel
def windows(x, w, starts, out, TAPS: rk.Const):
    """Indices that were loaded in front of the loop move along with it, as in a convolution."""
    first, acc = rk.load(starts, (0,), (64,)), rk.zeros((64, 64))
    for tap in range(TAPS):
        rows = rk.load(x, (first + 2 * tap - 3, 0), (64, 64))
        acc = rk.mma(rows, rk.load(w, (tap, 0, 0), (64, 64)).T, acc)
    rk.store(out, (0, 0), acc)


@pytest.mark.targets(*AMD, "sm_90")
def test_indices_that_move(target, device):
    rng = np.random.default_rng(3)
    x, w, out = integers(rng, 90, 64), integers(rng, 5, 64, 64), np.empty((64, 64), np.float32)
    starts = rng.integers(0, 90, 64).astype(np.int32)
    built = windows[1](x, w, starts, out, TAPS=5, target=target, device=device)
    wanted = sum(taken(x, starts + 2 * tap - 3) @ w[tap].T for tap in range(5))
    np.testing.assert_array_equal(out, wanted)
    assert built.remarks == ()


@rk.kernel
def shared_columns(q, cache, out, START: rk.Const, STOP: rk.Const):
    """The second mma takes some columns of the tile that the first has read whole."""
    query, acc = rk.load(q, (0, 0), (64, 320)), rk.zeros((64, STOP - START))
    for start in range(0, cache.shape[0], 32):
        rows = rk.load(cache, (start, 0), (32, 320)).astype("fp16")
        acc = rk.mma(rk.mma(query, rows.T).astype("fp16"), rows[:, START:STOP], acc)
    rk.store(out, (0, 0), acc)


@pytest.mark.targets("gfx950", "gfx1201", "gfx1250", "sm_90")
@pytest.mark.parametrize(("start", "stop", "dtype"), [(0, 256, np.float16), (256, 320, np.int8)])
def test_a_slice_is_read_from_the_staged_tile(target, device, start, stop, dtype):
    rng = np.random.default_rng(4)
    q, cache = integers(rng, 64, 320), integers(rng, 75, 320).astype(dtype)
    out = np.empty((64, stop - start), np.float32)
    options = {"START": start, "STOP": stop, "target": target, "device": device}
    built = shared_columns[1](q, cache, out, **options)
    np.testing.assert_array_equal(out, q.astype(float) @ cache.T @ cache[:, start:stop])
    assert not any(f"[32, {stop - start}]" in remark.cause for remark in built.remarks)


@pytest.mark.targets(*AMD, "sm_90")
def test_mla_decode(target, runs):
    rng, options = np.random.default_rng(5), mla["options_for"](target)
    lengths, heads = np.array([101, 0, 3], np.int32), 19
    pages = rng.permutation(6).reshape(3, 2).astype(np.int32)
    q, cache = (
        rng.normal(size=shape).astype(np.float16) for shape in [(3, heads, 576), (384, 576)]
    )
    slots = [
        (own[:, None] * 64 + np.arange(64)).reshape(-1)[:n]
        for own, n in zip(pages, lengths, strict=True)
    ]
    cache[np.setdiff1d(np.arange(384), np.concatenate(slots))] = np.nan
    wanted, out = np.zeros((3, heads, 512)), np.empty((3, heads, 512), np.float16)
    for sequence in (0, 2):
        rows = cache[slots[sequence]].astype(np.float64)
        powers = np.exp(q[sequence] @ rows.T * 0.04)
        wanted[sequence] = powers / powers.sum(1, keepdims=True) @ rows[:, :512]
    grid, args = (3, rk.cdiv(heads, options["HEADS"])), (q, cache, pages, lengths, out, 0.04)
    for built in runs("mla_decode", grid, args, out, **options):
        np.testing.assert_allclose(out, wanted, atol=3e-3)
        assert built.remarks == ()
        assert not built.resources.get("scratch_bytes")
