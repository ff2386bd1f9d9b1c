import runpy
from dataclasses import replace
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from system_tools import ROOT, llvm_tool

import rocke as rk
from rocke.catalog.target import typical_card
from rocke.dtypes import DType
from rocke.jit import variants
from rocke.library.attention import api, calls, order, plan as planning
from rocke.library.attention.problem import Problem
from rocke.library.attention.tiling import packed_tiling, prefill_tiling
from rocke.runtime.launch_cache import LaunchCache

TARGETS = ("gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250", "sm_90")
TOLERANCE = {np.float16: 3e-3, ml_dtypes.bfloat16: 2e-2}


def inputs(dtype, heads, kv_heads, rows, keys, size, batch=1, value_size=None):
    rng = np.random.default_rng(rows + keys)
    shapes = (heads, rows, size), (kv_heads, keys, size), (kv_heads, keys, value_size or size)
    return [rng.normal(size=(batch, *shape)).astype(dtype) for shape in shapes]


def reference(q, k, v, causal=False, scale=None):
    q, k, v = (x.astype(np.float64).repeat(q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    if causal:
        powers *= np.tri(*scores.shape[-2:], k.shape[2] - q.shape[2])
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ v


def assert_close(out, wanted, dtype):
    assert out.dtype == dtype
    np.testing.assert_allclose(out.astype(np.float64), wanted, atol=TOLERANCE[dtype])


@pytest.mark.targets(*TARGETS)
@pytest.mark.parametrize(
    ("dtype", "size", "causal"),
    [
        (np.float16, 64, False),
        (np.float16, 128, True),
        (ml_dtypes.bfloat16, 64, True),
        (ml_dtypes.bfloat16, 128, False),
    ],
)
@pytest.mark.filterwarnings("error")
def test_ragged_grouped_heads(target, device, dtype, size, causal):
    q, k, v = inputs(dtype, 4, 2, 150, 301, size)
    out = rk.attention(q, k, v, causal=causal, target=target, device=device)
    assert_close(out, reference(q, k, v, causal), dtype)


@pytest.mark.parametrize("target", TARGETS)
def test_the_example_gives_the_library_s_bits_through_each_emitter(target):
    llvm_tool("clang")
    example = runpy.run_path(str(ROOT / "examples/flash_attention.py"))["flash_attention"]
    q, k, v = inputs(np.float16, 2, 1, 130, 133, 64)
    tiling = prefill_tiling(rk.ArchTarget.from_gfx(target), 64, 256)
    options = {"BM": tiling.rows, "BN": tiling.keys, "waves": tiling.waves, "target": target}
    built = example.compile(q, k, v, q, 0.125, CAUSAL=True, D=64, **options)
    out = np.full_like(q, np.nan)
    built.simulate((2, 2), q, k, v, out, 0.125)
    np.testing.assert_array_equal(out, rk.attention(q, k, v, causal=True, target=target))
    for how in [{"optimize": True}] + [{"emitter": "hip"}] * (target != "sm_90"):
        out = np.full_like(q, np.nan)
        built.simulate((2, 2), q, k, v, out, 0.125, **how)
        assert_close(out, reference(q, k, v, causal=True), np.float16)


@pytest.fixture
def launches(monkeypatch):
    """The grid and the build of each launch."""
    found, launch = [], rk.BuiltKernel._launch

    def spy(built, grid, *rest):
        found.append((grid, built))
        return launch(built, grid, *rest)

    monkeypatch.setattr(rk.BuiltKernel, "_launch", spy)
    return found


@pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")
@pytest.mark.parametrize(
    ("dtype", "shape", "causal", "workgroups"),
    [
        (np.float16, (8, 2, 1, 401, 128, 2), False, 2 * 2 * 6),
        (ml_dtypes.bfloat16, (7, 1, 5, 642, 48, 1, 24), True, 3),
    ],
)
@pytest.mark.filterwarnings("error")
def test_few_queries_share_a_tile_and_split_the_keys(
    target, device, launches, dtype, shape, causal, workgroups
):
    q, k, v = (x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in inputs(dtype, *shape))
    q *= dtype(3)  # So that the splits' peaks differ.
    out = rk.attention(q, k, v, causal=causal, target=target, device=device)
    assert_close(out, reference(q, k, v, causal), dtype)
    assert [grid for grid, _ in launches] == [workgroups]


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize(
    ("shape", "causal", "splits"),
    [
        ((5, 1, 1, 1200, 128), False, 19),  # more splits than are loaded together
        ((64, 1, 1, 300, 256), False, 3),
        ((10, 2, 30, 20, 32), True, 3),  # two tiles a kv head, empty splits, rows that see no key
        ((1, 1, 140, 600, 32), True, 3),  # queries enough for prefill, but too few tiles
    ],
)
def test_many_splits_of_unusual_tiles(target, device, launches, monkeypatch, shape, causal, splits):
    monkeypatch.setattr(api, "_calls", LaunchCache())
    monkeypatch.setattr(planning.Plan, "splits", lambda plan, keys: splits)
    q, k, v = inputs(np.float16, *shape)
    # All scores are far below zero, and they rise from split to split.
    q[..., 0], k[..., 0] = shape[4] ** 0.5, np.linspace(-210, -200, shape[3])
    out = rk.attention(q, k, v, causal=causal, target=target, device=device)
    assert_close(out, reference(q, k, v, causal), np.float16)
    assert launches[0][1].manifest["name"] == "packed_attention"


@pytest.mark.gpu
@pytest.mark.targets()
@pytest.mark.parametrize(
    "shape", [(32, 8, 1, 20001, 128), (16, 2, 3, 3000, 64, 5), (2, 1, 1, 400, 256, 140)]
)
def test_decoding_repeats_bit_for_bit_on_a_full_device(target, device, shape):
    q, k, v = inputs(np.float16, *shape)
    q *= np.float16(3)
    first, *others = (rk.attention(q, k, v, causal=True, device=device) for _ in range(4))
    assert_close(first, reference(q, k, v, causal=True), np.float16)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("target", ["gfx950", "sm_90"])
def test_a_growing_cache_takes_two_builds_with_no_slow_path_in_the_loop(
    target, launches, monkeypatch
):
    builds, build = [], variants.build
    monkeypatch.setattr(variants, "build", lambda *args: builds.append(args) or build(*args))
    q, k, v = inputs(np.float16, 3, 1, 1, 1024, 64)
    for keys in (1, 4, 16, 128, 385, 1024):
        out = rk.attention(q, k[:, :, :keys], v[:, :, :keys], target=target)
        assert_close(out, reference(q, k[:, :, :keys], v[:, :, :keys]), np.float16)
    assert len(builds) == 2
    remarks = [remark for _, built in launches for remark in built.remarks]
    assert all("packed.py" in str(each.at) and "detour" in each.cause for each in remarks)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "gfx1250"])
def test_the_model_finds_decoding_faster_than_memory(target, launches):
    q, k, v = inputs(np.float16, 8, 2, 1, 64, 128)
    rk.attention(q, k, v, target=target)
    tiling = packed_tiling(rk.ArchTarget.from_gfx(target), 128, 4)
    profile = launches[0][1].profile(workgroups=tiling.resident)
    bytes_per_cycle = tiling.resident * tiling.keys * 2 * k[0, 0, 0].nbytes / profile.cycles
    assert bytes_per_cycle > 2 * typical_card(target).memory_bytes_per_cycle


def persistent(q, k, v, causal, target, device, workers):
    target, (batch, heads, queries, size) = rk.ArchTarget.from_gfx(target), q.shape
    sizes = batch, heads, k.shape[1], queries, size, size
    problem = Problem(target, workers, DType.FP16, *sizes, causal)
    tiling = prefill_tiling(target, size, 256 if causal else 128)._replace(
        is_persistent=True, resident=1
    )
    plan = planning.plan_with(problem, packed_tiling(target, size, queries), tiling)
    out = np.full_like(q, np.nan)
    calls.run(plan._replace(l2_bytes=0), (q, k, v, out), k.shape[2], size**-0.5, device)
    return out


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("causal", [False, True])
def test_persistent_workgroups_take_every_tile_and_redo_only_wrong_rows(target, device, causal):
    q, k, v = inputs(np.float16, 2, 1, 260, 150, 32, batch=2)
    q[1, 0, 140] *= np.float16(1e4)
    k[1, 0, 7] = np.sign(q[1, 0, 140]) * 3
    out = persistent(q, k, v, causal, target, device, workers=2)
    assert_close(out, reference(q, k, v, causal), np.float16)


@pytest.mark.targets("sm_90")
def test_many_short_causal_sequences_go_in_their_own_order(target, device, launches):
    q, k, v = inputs(np.float16, 3, 1, 200, 200, 128, batch=4)
    out = persistent(q, k, v, True, target, device, workers=4)
    assert_close(out, reference(q, k, v, True), np.float16)
    # Four workers would each take only the long tiles or only the short ones.
    assert launches[-1][0] == 3


@pytest.mark.parametrize("workers", [1, 5, 132])
def test_every_order_takes_each_tile_once(workers):
    for matrices, per_matrix, section in product((1, 7, 40), (1, 2, 9, 32), (1, 3, 17, 99)):
        tiles, works = order.Tiles(matrices, per_matrix, section), range(matrices * per_matrix)
        wanted = list(product(range(matrices), range(per_matrix)))
        assert sorted(order.longest_first(work, tiles) for work in works) == wanted
        assert sorted(order.balanced(work, tiles, workers) for work in works) == wanted


def test_a_section_goes_longest_first():
    found = [order.longest_first(work, order.Tiles(3, 2, 2)) for work in range(6)]
    assert found == [(0, 1), (0, 0), (1, 1), (2, 1), (1, 0), (2, 0)]


@pytest.mark.parametrize(("heads", "tiles"), [(128, 32), (16, 128), (40, 23), (256, 16), (28, 100)])
def test_persistent_workgroups_end_together(heads, tiles):
    target, length = rk.ArchTarget.from_gfx("sm_90"), tiles * 128
    problem = Problem(target, 132, DType.FP16, 1, heads, heads, length, 128, 128, True)
    tiling = prefill_tiling(target, 128)
    section = planning.plan_with(problem, tiling, tiling).section(length, 132)
    loads = np.zeros(132)
    for work in range(heads * tiles):
        loads[work % 132] += order.balanced(work, order.Tiles(heads, tiles, section), 132)[1] + 1
    assert loads.max() < 1.05 * loads.mean()


@pytest.mark.targets("gfx950", "gfx1201", "sm_90")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((8, 1, 1, 77, 128, 2), {}),
        ((1, 1, 90, 40, 64), {"causal": True}),
        ((2, 2, 33, 50, 80, 1, 40), {"scale": -0.7}),
        ((1, 1, 20, 70, 256), {"scale": 0.0, "causal": True}),
        ((1, 1, 70, 70, 19), {"scale": 9.0}),
    ],
)
def test_unusual_shapes_and_scales(target, device, shape, options):
    q, k, v = inputs(np.float16, *shape)
    out = rk.attention(q, k, v, **options, target=target, device=device)
    assert_close(out, reference(q, k, v, **options), np.float16)


@pytest.mark.targets(*TARGETS)
def test_nan_in_unused_cache_slots_stays_out(target, device):
    k, v = np.full((2, 1, 1, 16, 64), np.nan, np.float16)
    k[:, :, :3], v[:, :, :3] = 0, np.array([[1], [2], [6]])
    q = np.zeros((1, 1, 1, 64), np.float16)
    out = rk.attention(q, k[:, :, :3], v[:, :, :3], target=target, device=device)
    np.testing.assert_allclose(out, 3, rtol=2e-3)


@pytest.mark.targets("gfx942", "sm_90")
def test_sequence_major_views(target, device):
    q, k, v = (x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in inputs(np.float16, 3, 3, 70, 90, 64))
    assert_close(
        rk.attention(q, k, v, target=target, device=device), reference(q, k, v), np.float16
    )


@pytest.mark.parametrize("most_workgroups", [30, 13])
def test_a_batch_needs_no_other_axis_and_may_overflow_the_first(most_workgroups):
    target = replace(rk.ArchTarget.from_gfx("gfx1201"), max_grid=(most_workgroups, 1, 1))
    q, k, v = inputs(np.float16, 3, 1, 130, 20, 32, batch=5)
    assert_close(rk.attention(q, k, v, target=target), reference(q, k, v), np.float16)


def test_empty_inputs():
    assert rk.attention(*inputs(np.float16, 2, 1, 0, 5, 64), target="gfx950").shape == (1, 2, 0, 64)
    assert not rk.attention(*inputs(np.float16, 2, 1, 5, 0, 64), target="gfx950").any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, k, v: (q[0], k, v), "q is a tensor<fp16, rank=3>"),
        (lambda q, k, v: (q.astype(np.float32), k, v), "q is a tensor<fp32"),
        (lambda q, k, v: (q, k.astype(ml_dtypes.bfloat16), v), "one dtype"),
        (lambda q, k, v: (q, k, v[:, :, :3]), "k and v must agree"),
        (lambda q, k, v: (q[..., :32], k, v), "q and k must agree"),
        (lambda q, k, v: (q[:, :3], k, v), "multiple of k's"),
    ],
)
def test_refusals(change, message):
    arrays = inputs(np.float16, 4, 2, 0, 8, 64)
    rk.attention(*arrays, target="gfx950")  # Arrays of a known kind are checked too.
    with pytest.raises(rk.ContractError, match=message):
        rk.attention(*change(*arrays), target="gfx950")
