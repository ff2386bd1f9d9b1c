"""The kernels that quantise and dequantise, against the host, byte for byte."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from system_tools import python_package

import rocke as rk
from rocke.library.quantize import quantizers, tiles
from rocke.library.quantize.api import dequantize, quantize

BF16 = ml_dtypes.bfloat16
SHUFFLED, K_TILED = "gfx950_shuffled", "gfx1250_k_tiled"


def awkward(shape, dtype, finite=False, seed=0):
    """Rows of very different sizes, with ties, zeros of both signs, extremes and subnormals."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iub":
        bits = rng.integers(-(2**62), 2**62, shape) >> rng.integers(0, 60, (*shape[:-1], 1))
        return (bits % 3 if dtype is bool else bits).astype(dtype)
    info = ml_dtypes.finfo(dtype)
    lowest, highest = max(info.minexp - info.nmant, -170), min(info.maxexp - 3, 170)
    values = rng.standard_normal(shape)
    values = np.where(rng.random(shape) < 0.5, np.round(values * 16) / 16, values)
    values *= np.exp2(rng.integers(lowest, highest, (*shape[:-1], 1)))
    x = values.astype(dtype)
    specials = [0.0, -0.0, info.max, -info.max, info.smallest_subnormal]
    specials += [] if finite else [np.nan, -np.nan, np.inf, -np.inf]
    if x.size > 200:
        x.flat[rng.choice(x.size, len(specials), replace=False)] = specials
    return x


def raw(array):
    return np.ascontiguousarray(array).view(np.uint8)


def assert_same(found, wanted):
    assert repr(found) == repr(wanted)
    for part in ("scales", "zero_points", "data"):
        mine, hosts = getattr(found, part), getattr(wanted, part)
        if hosts is not None:
            assert (mine.dtype, mine.shape) == (hosts.dtype, hosts.shape)
            np.testing.assert_array_equal(raw(mine), raw(hosts))


def assert_same_values(found, wanted):
    """Bit for bit, but for the choice among NaNs."""
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(wanted)
        np.testing.assert_array_equal(np.isnan(found), is_nan)
    np.testing.assert_array_equal(raw(found[~is_nan]), raw(wanted[~is_nan]))


@pytest.fixture(autouse=True)
def new_arrays_hold_rubbish(monkeypatch):
    """So that a byte which no kernel writes shows."""

    def spoilt(model, shape, dtype):
        array = made(model, shape, dtype)
        if isinstance(array, np.ndarray):
            array.view(np.uint8)[...] = 0xA5
        return array

    made = quantizers.empty_like_kind
    monkeypatch.setattr(quantizers, "empty_like_kind", spoilt)


def check(x, format, target, device, values=None, **options):
    wanted = rk.quantize(x, format, **options)
    assert_same(quantize(x, format, target=target, device=device, **options), wanted)
    if values:
        found = dequantize(wanted, values, target=target, device=device)
        assert_same_values(found, wanted.dequantize(values))


# The format, the input's type and shape, the type to dequantise to, and the options.
CASES = [
    ("mxfp8", BF16, (37, 300), "bf16", {}),
    ("mxfp4", BF16, (37, 301), "bf16", {"rule": "even", "scale_layout": SHUFFLED}),
    ("mxfp4", np.float16, (70, 80), "fp16", {"axis": 0, "scale_layout": K_TILED}),
    ("mxfp6", np.float32, (3, 17, 67), "fp32", {"rule": "rceil"}),
    ("mxbf6", np.float16, (2, 45, 19), None, {"rule": "ceil", "axis": 1}),
    ("mxbf8", np.float32, (33, 2, 3), "fp64", {"axis": 0}),
    ("mxfp6", BF16, (21, 304), "bf16", {}),
    ("nvfp4", BF16, (2, 9, 50), "bf16", {"scale_layout": K_TILED}),
    ("fp4_e5m3_32", np.float32, (20, 70), None, {"tensor_scale": 0.3}),
    ("fp8", np.float16, (20, 70), "fp16", {}),
    ("bf16", np.float32, (333,), None, {"tensor_scale": 1e-9}),
    ("fp8_fp32_16x16", BF16, (2, 40, 50), "bf16", {}),
    ("fp8_fp32_100", np.float32, (20, 100), "fp16", {}),
    ("i4_bf16_3x5", np.float32, (20, 33), "bf16", {"axis": 0}),
    ("fp6_e8m0_7", np.float64, (20, 33), "fp32", {"scale_layout": SHUFFLED, "rule": "even"}),
    ("i8_e4m3_300", np.int64, (5, 700), None, {"tensor_scale": 3e9}),
    ("bf8_e4m3_10000000000", np.int32, (3, 128), "fp64", {"scale_layout": SHUFFLED}),
    ("i8", np.int16, (5, 70), None, {}),
    ("i4_fp16_32", BF16, (37, 301), "fp16", {}),
    ("u4_fp16_128_zp", BF16, (37, 301), "bf16", {}),
    ("i4_bf16_32_zp", np.float32, (64, 40), "bf16", {"axis": 0}),
    ("u8_fp32_4x16_zp", np.float32, (2, 37, 50), "fp16", {}),
    ("i4_fp16_3x5_zp", np.float32, (20, 33), "fp32", {}),
    ("i8_bf16_100_zp", np.float64, (20, 133), "fp64", {}),
]


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{np.dtype(case[1])}")
def test_each_kind_of_format(case, target, device):
    format, dtype, shape, values, options = case
    check(awkward(shape, dtype), format, target, device, values, **options)


@pytest.mark.targets("gfx908", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
def test_every_target(target, device):
    x = awkward((40, 72), BF16)
    check(x, "mxfp4", target, device, "bf16", axis=0, scale_layout=SHUFFLED)


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.parametrize("format", ["mxfp4", "mxfp6", "mxbf6"])
def test_every_value_of_16_bits(format, dtype, target, device):
    """In order, a block's values are near its top. Then each meets ever larger neighbours."""
    bits = np.arange(2**16, dtype=np.uint16).reshape(-1, 16)
    exponent_step = 1 << ml_dtypes.finfo(dtype).nmant
    tops = [np.minimum((bits & 0x7FFF) + n * exponent_step, 0x7BFF) for n in (0, 1, 2, 3, 4, 7, 9)]
    x = np.concatenate([np.hstack([bits, top]) for top in tops]).view(dtype)
    check(x.reshape(-1, 256), format, target, device)


@pytest.mark.targets("sm_90")
def test_views_of_arrays_in_memory_that_holds_nan(target, device):
    memory = np.full((3, 44, 150), np.nan, np.float32)
    x = memory[::-1, 2:42, 3:143:2]
    x[...] = awkward(x.shape, np.float32, finite=True)
    check(x, "mxfp8", target, device)
    check(np.broadcast_to(x[0, 0], (5, 70)), "nvfp4", target, device)
    part = rk.quantize(x, "mxfp6")[1:, 3::2, 32:].mT
    assert_same_values(dequantize(part, target=target, device=device), part.dequantize())


@pytest.mark.targets("sm_90")
def test_a_block_that_covers_its_row_needs_no_tensor_scale(target, device):
    check(awkward((9, 16), np.float32), "fp4_e4m3_48", target, device)


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize("shape", [(0, 64), (5, 0), (0,), (2, 0, 40)])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "i8"])
def test_empty_arrays(format, shape, target, device):
    check(np.zeros(shape, np.float32), format, target, device, "fp32")


def test_host_scales_go_straight_into_a_layout():
    x = awkward((40, 70), np.float32)
    wanted = rk.quantize(x, "mxfp4", axis=0).with_scale_layout(SHUFFLED)
    assert_same(rk.quantize(x, "mxfp4", axis=0, scale_layout=SHUFFLED), wanted)


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("fp8", {"scale_layout": SHUFFLED}, "needs block scales"),
        ("fp8_fp32_32", {"scale_layout": K_TILED}, "needs 8-bit scales"),
        ("mxfp4", {"scale_layout": "shuffled"}, "unknown scale layout"),
        ("mxfp4", {"axis": 2}, "not an axis"),
        ("mxfp4", {"rule": ["even"]}, "unknown scale rule"),
        ("mxfp4", {"tensor_scale": 2.0}, "take a tensor scale"),
        ("nvfp4", {"tensor_scale": 0.0}, "at least"),
        ("i8", {}, "NaN or infinity"),
        ("i8", {"tensor_scale": 1.0}, "NaN or infinity"),
    ],
)
def test_refusals_are_the_hosts(format, options, message):
    x = awkward((20, 64), np.float32)
    for function in (rk.quantize, partial(quantize, target="sm_90")):
        with pytest.raises(rk.RockeError, match=message):
            function(x, format, **options)


def test_a_graph_never_waits(monkeypatch):
    monkeypatch.setattr(quantizers, "is_capturing", lambda array: True)
    x = awkward((20, 64), np.float32, finite=True)
    with pytest.raises(rk.ContractError, match="pass tensor_scale="):
        quantize(x, "i8", target="sm_90")
    check(x, "i8", "sm_90", "sim", tensor_scale=0.5)
    x[3, 4] = np.inf
    with pytest.raises(rk.ContractError, match="workgroup"):
        quantize(x, "i8", tensor_scale=0.5, target="sm_90")


def test_torch_tensors_give_torch_tensors():
    torch = python_package("torch")
    x = torch.from_numpy(awkward((37, 300), np.float32)).bfloat16()
    found, wanted = quantize(x, "mxfp8", target="sm_90"), rk.quantize(x, "mxfp8")
    assert torch.equal(found.data, wanted.to("cpu").data)
    assert torch.equal(found.scales, wanted.to("cpu").scales)
    assert dequantize(found, torch.bfloat16, target="sm_90").dtype is torch.bfloat16


def test_moving_a_tensor_keeps_its_bytes_and_strides():
    torch = python_package("torch")
    host = rk.quantize(awkward((40, 70), np.float32), "fp8_bf16_32", axis=0)
    moved = host.to("cpu")
    assert (moved.scales.dtype, moved.data.stride()) == (torch.bfloat16, (1, 40))
    assert_same_values(moved.dequantize(), host.dequantize())
    assert_same_values(host[:, ::-1].to("cpu").dequantize(), host.dequantize()[:, ::-1])
    assert moved.to("meta").scales.is_meta
    with pytest.raises(rk.InputError, match="not a device"):
        host.to("gfx950")


@pytest.mark.gpu
def test_gpu_tensors_in_a_graph():
    torch = python_package("torch")
    first, second = (torch.from_numpy(awkward((37, 300), np.float16, seed=n)) for n in range(2))
    x = first.cuda()

    def run(x):
        return [
            rk.quantize(x, "mxfp4", scale_layout=SHUFFLED),
            rk.quantize(x, "nvfp4", tensor_scale=0.25),
            rk.quantize(x, "mxfp8", axis=0).with_scale_layout(K_TILED, row_multiple=8),
        ]

    assert rk.quantize(x, "nvfp4").tensor_scale == rk.quantize(first, "nvfp4").tensor_scale
    run(x)[0].dequantize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = run(x)
        values = found[0].dequantize()
        with pytest.raises(rk.ContractError, match="pass tensor_scale="):
            rk.quantize(x, "nvfp4")
    x.copy_(second)
    graph.replay()
    wanted = run(second)
    for mine, hosts in zip(found, wanted, strict=True):
        assert torch.equal(mine.data.cpu(), hosts.to("cpu").data)
        assert torch.equal(mine.scales.cpu(), hosts.to("cpu").scales)
    assert_same_values(values.cpu().numpy(), wanted[0].dequantize())


@pytest.mark.targets("sm_90", "gfx950")
@pytest.mark.parametrize("format", ["fp8_fp32_32", "i8_bf16_32", "nvfp4"])
def test_quotients_beside_ties(format, target, device):
    """Each lies within two last places of a tie, so a division that is not exact shows."""
    rng = np.random.default_rng(1)
    options = {"tensor_scale": 1.7 * 2.0**-99} if format == "nvfp4" else {}
    low, high = (-105, -90) if options else (-125, 120)
    x = (rng.uniform(1, 2, (256, 1)) * 2.0 ** rng.integers(low, high, (256, 1))).repeat(64, 1)
    x = x.astype(np.float32)
    x[:, 1::2] *= rng.uniform(-0.8, 0.8, (256, 32))
    first = rk.quantize(x, format, **options).dequantize(np.float64)
    beyond = rk.quantize(np.where(np.arange(64) % 2, x * np.float32(1.1), x), format, **options)
    ties = ((first + beyond.dequantize(np.float64)) / 2).astype(np.float32)[:, 1::2]
    x[:, 1::2] = (
        (ties.view(np.int32) + rng.integers(-2, 3, ties.shape) * (ties != 0))
        .astype(np.int32)
        .view(np.float32)
    )
    check(x, format, target, device, **options)


@pytest.mark.targets("sm_90")
def test_more_strips_than_a_grid_is_high(target, device, monkeypatch):
    monkeypatch.setattr(tiles, "_MAX_GRID_HEIGHT", 4)
    x = awkward((5, 33, 290), BF16)
    check(x, "mxfp4", target, device, "fp32", scale_layout=SHUFFLED)
    check(x[0, :, :200].T, "i8_fp32_3", target, device)


@pytest.mark.targets("sm_90")
def test_a_tensor_scale_that_fp32_does_not_hold(target, device):
    made = rk.quantize(awkward((20, 64), np.float16), "nvfp4")
    for scale in (0.1, 0.375):
        tensor = rk.ScaledTensor(made.data, made.scales, "nvfp4", tensor_scale=scale)
        assert_same_values(dequantize(tensor, target=target, device=device), tensor.dequantize())


@rk.kernel
def largest_and_codes(x, largest, out, AXIS: rk.Const):
    tile = rk.load(x, (0, 0), (96, 160))
    rk.store(largest, 0, rk.max(rk.abs(tile) - 1, AXIS))
    rk.store(out, (0, 0), rk.quantize(tile, out.format, axis=AXIS))


@pytest.mark.targets("sm_90")
@pytest.mark.parametrize(("dtype", "axis"), [(BF16, 0), (np.float16, 1)])
def test_pairs_of_16_bits_in_a_kernel_of_ones_own(dtype, axis, target, device):
    x = awkward((96, 160), dtype)
    largest, out = (
        np.empty(x.shape[1 - axis], dtype),
        rk.quantize(np.ones_like(x), "mxfp4", axis=axis),
    )
    largest_and_codes[1](x, largest, out, axis, target=target, device=device)
    with np.errstate(invalid="ignore"):
        wanted = (np.abs(x.astype(np.float32)) - 1).max(axis).astype(dtype)
    assert_same_values(largest, wanted)
    assert_same(out, rk.quantize(x, "mxfp4", axis=axis))
