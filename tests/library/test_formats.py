"""Every kind of operand with every other, and each way of applying scales."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from library.operands import (
    AMD_TARGETS,
    assert_product,
    constant,
    operand,
    pair,
    tolerance_for,
)

import rocke as rk
from rocke.formats.block import ELEMENT_DTYPES, SCALE_DTYPES
from rocke.formats.codec import decode
from rocke.ir.types import TensorType
from rocke.library.matmul.methods import accumulator_of, methods

pytestmark = pytest.mark.filterwarnings("ignore:.*no matrix instruction")

KINDS = "bf16", "fp16", "scaled fp8", "mxfp8", "mxbf6", "mxfp4", "nvfp4", "fp8_fp32_128x128"
# Each pair runs on one target, and each kind meets every target on each side.
PAIRS = [
    (AMD_TARGETS[(i + 2 * j) % len(AMD_TARGETS)], a, b)
    for (i, a), (j, b) in itertools.product(enumerate(KINDS), repeat=2)
]
OTHER_PAIRS = [
    ("gfx950", "mxbf8", "mxfp6"),
    ("gfx1250", "mxfp6", "mxbf8"),
    ("gfx1250", "mxfp8", "nvfp4"),
    ("gfx1250", "fp4_e5m3_32", "fp4_e5m3_16"),
    ("gfx1250", "bf16", "fp8_e8m0_16"),
    ("gfx950", "fp8_e8m0_16", "mxfp4"),
    ("gfx950", "fp8", "mxfp4"),
    ("gfx950", "fp8_e8m0_128", "fp8_e8m0_128x128"),
    ("gfx942", "fp8fnuz_fp32_128", "fp8fnuz_bf16_64x64"),
    ("gfx942", "fp8", "bf8fnuz"),
    ("gfx942", "i8_fp32_32", "i8_bf16_64"),
    ("gfx1201", "scaled i8", "scaled i8"),
    ("gfx1100", "fp16", "i4_bf16_128"),
    ("gfx90a", "fp32", "mxfp4"),
    ("gfx1201", "fp32", "mxfp4"),
    ("gfx950", "scaled fp4", "fp6"),
    ("gfx950", "fp8_fp32_160", "fp8_fp32_4096"),
    ("gfx1201", "fp16_bf16_3x24", "bf16"),
]


def _check_pair(target, a_kind, b_kind, device=None):
    a, b = pair(a_kind, b_kind, 19, 136 if "x" in b_kind[3:] else 24, 160)
    found = rk.matmul(a, b, target=target, device=device)
    assert found.dtype == np.float32
    assert_product(found, a, b, tolerance=tolerance_for(target, a, b))


@pytest.mark.parametrize(("target", "a", "b"), PAIRS + OTHER_PAIRS)
def test_pairs(target, a, b):
    _check_pair(target, a, b)


@pytest.mark.gpu
@pytest.mark.targets()
@pytest.mark.parametrize(("a", "b"), [kinds[1:] for kinds in PAIRS + OTHER_PAIRS])
def test_pairs_on_a_gpu(target, device, a, b):
    _check_pair(target, a, b, device)


@pytest.mark.targets("gfx942", "gfx1201")
@pytest.mark.parametrize(("a", "b"), [("i8", "i8"), ("u8", "i8")])
def test_integers_are_exact(target, device, a, b):
    a, b = pair(a, b, 17, 24, 1100)
    a[0], b[:, 0] = 127, 127
    found = rk.matmul(
        a, b, bias=np.arange(24, dtype=np.int32), alpha=3, target=target, device=device
    )
    assert found.dtype == np.int32 and found[0, 0] > 2**24
    assert (found == 3 * (a.astype(np.int64) @ b.astype(np.int64)) + np.arange(24)).all()


@pytest.mark.targets("gfx90a", "gfx1100")
def test_fp64_keeps_its_precision(target, device):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((17, 40)), rng.standard_normal((40, 20))
    found = rk.matmul(a, b, alpha=0.1, target=target, device=device)
    assert_product(found, a, b, alpha=0.1, tolerance=1e-14)


def test_a_product_without_matrix_instructions_warns():
    with pytest.warns(RuntimeWarning, match="gfx1201 has no matrix instruction .* slow"):
        plan = rk.plan_matmul(*pair("fp32", "fp32", 16, 16, 16), target="gfx1201")
    assert plan.built.atoms == () and "lanes multiply" in plan.explain()


def _all_values(dtype):
    if dtype.bits == 32:
        return np.array([2.0**-149, 1 + 2.0**-23, 3e38], np.float32).astype(np.float64)
    codes = np.arange(0, 1 << dtype.bits, 1 if dtype.bits < 16 else 5)
    with np.errstate(invalid="ignore"):
        if dtype.bits == 16:
            found = codes.astype(np.uint16).view(dtype.numpy).astype(np.float64)
        else:
            found = decode(codes.astype(np.uint8), dtype).astype(np.float64)
    return found[np.isfinite(found)]


@pytest.mark.parametrize("element", ELEMENT_DTYPES)
def test_whatever_is_widened_is_held_exactly(element):
    for scale in SCALE_DTYPES:
        type = TensorType(element, 2, rk.BlockFormat(element, scale, 32), 1)
        for method in methods(
            type, type, accumulator_of(type, type), rk.ArchTarget.from_gfx("gfx950")
        ):
            wanted = _all_values(element)
            if method.a.scales == "operand":
                wanted = np.multiply.outer(wanted, _all_values(scale))
            assert (wanted.astype(method.a.dtype.numpy).astype(np.float64) == wanted).all(), method


@pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250")
@pytest.mark.parametrize(("format", "one"), [("mxfp8", 0x38), ("mxfp4", 0x2)])
def test_scale_extremes(target, device, format, one):
    def product(a_codes, b_codes):
        a, b = constant(format, one, a_codes, 128), constant(format, one, b_codes, 128)
        return rk.matmul(a, b.T, target=target, device=device)

    low, high = np.zeros((16, 4)), np.full((16, 4), 254)
    assert (product(low, high) == 128).all()
    assert (product(high, low) == 128).all()
    low[3, 1] = 255
    found = product(low, high)
    assert np.isnan(found[3]).all() and (np.delete(found, 3, 0) == 128).all()


@pytest.mark.targets("gfx942", "gfx1201")
def test_the_largest_scaled_element_is_beyond_every_wider_type(target, device):
    a = constant("mxfp4", 0x7, np.full((16, 1), 254), 32)
    b = np.full((32, 16), 2.0**-20, ml_dtypes.bfloat16)
    assert (rk.matmul(a, b, target=target, device=device) == 32 * 6 * 2.0**107).all()


@pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250")
def test_bf16_with_real_scales(target, device):
    ones = np.ones((16, 128), ml_dtypes.bfloat16)
    format = rk.BlockFormat("bf16", "e8m0", 32, block_rows=16)
    a = rk.ScaledTensor(ones, np.array([[127, 128, 129, 130]], np.uint8), format)
    b = rk.ScaledTensor(ones.T, np.array([[126], [128], [127], [131]], np.uint8), format, axis=0)
    found = rk.matmul(a, b, target=target, device=device)
    assert (found == 32 * (0.5 + 2 * 2 + 4 + 8 * 16)).all()
    assert "scales of a and b are multiplied" in rk.plan_matmul(a, b, target=target).explain()
    with pytest.raises(rk.CompileError, match=r"native=True, but .* no instruction for bf16_e8m0"):
        rk.matmul(a, b, native=True, target=target, device=device)


@pytest.mark.parametrize(
    ("target", "format", "is_native"),
    [
        ("gfx950", "mxfp8", True),
        ("gfx1250", "nvfp4", True),
        ("gfx950", "nvfp4", False),
        ("gfx950", "fp8_e8m0_16", False),
        ("gfx942", "mxfp8", False),
        ("gfx1201", "mxfp8", False),
    ],
)
def test_native_or_decomposed_and_said_so(target, format, is_native):
    a, b = rk.spec(format, (16, 128)), rk.spec(format, (16, 128)).T
    plan = rk.plan_matmul(a, b, target=target)
    assert [atom.is_scaled for atom in plan.built.atoms] == [is_native]
    assert ("decomposed" in plan.explain()) != is_native
    if is_native:
        assert rk.plan_matmul(a, b, native=True, target=target).kernel == plan.kernel
    else:
        with pytest.raises(rk.CompileError, match="native=True, but"):
            rk.plan_matmul(a, b, native=True, target=target)


def test_ocp_bytes_never_reach_an_fnuz_instruction():
    codes = np.zeros((16, 32), np.uint8)
    codes[:, :2] = 0x38, 0x7E
    ocp, fnuz = codes.view(ml_dtypes.float8_e4m3fn), codes.view(ml_dtypes.float8_e4m3fnuz)
    assert (rk.matmul(ocp, ocp.T, target="gfx942") == 1 + 448**2).all()
    assert (rk.matmul(fnuz, fnuz.T, native=True, target="gfx942") == 0.25 + 224**2).all()
    with pytest.raises(rk.CompileError, match="native=True, but gfx942 has no instruction"):
        rk.matmul(ocp, ocp.T, native=True, target="gfx942")


@pytest.mark.targets("gfx950")
def test_a_cached_plan_takes_each_call_s_own_scales(target, device):
    a, b = operand("nvfp4", (16, 64)), operand("scaled fp8", (16, 64)).T
    for factor in (1.0, 3.0):
        scaled = rk.ScaledTensor(a.data, a.scales, "nvfp4", tensor_scale=factor)
        found = rk.matmul(scaled, b, alpha=factor + 1, target=target, device=device)
        assert_product(found, scaled, b, alpha=factor + 1)
