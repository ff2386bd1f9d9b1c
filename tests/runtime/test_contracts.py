"""A built kernel refuses, before any launch, whatever breaks what its compile assumed."""

import ml_dtypes
import numpy as np
import pytest
from runtime.samples import fresh_axpy, gemm, integers

import rocke as rk
from rocke import spec

axpy = fresh_axpy()
A, B, C = integers(64, 256, dtype="f2"), integers(64, 256, dtype="f2", seed=1), (64, 64)
SCALED = rk.quantize(integers(64, 256), "mxfp8")


@pytest.fixture(scope="module")
def plain():
    return gemm.compile(A, B, spec("fp32", C), target="gfx950")


@pytest.fixture(scope="module")
def scaled():
    return gemm.compile(SCALED, SCALED, spec("fp32", C), target="gfx950")


def refusal(built, a, b):
    c = np.full(C, -1, "f4")
    with pytest.raises(rk.ContractError) as checked:
        built.contract.check(a, b, c)
    with pytest.raises(rk.ContractError) as ran:
        built.run(1, a, b, c)
    assert (c == -1).all() and str(ran.value) == str(checked.value) and ran.value.fix
    return str(ran.value)


BROKEN = {
    "dtype": (B.astype(ml_dtypes.bfloat16), "the dtype must be"),
    "rank": (B[None], "rank=3"),
    "format": (SCALED, "the format must be"),
    "number": (2.0, "the type must be"),
    "address": (
        np.zeros(B.size + 1, "f2")[1:].reshape(B.shape),
        "aligned to 16 bytes, but its add",
    ),
    "row stride": (np.zeros((64, 260), "f2")[:, :256], "aligned to 16 bytes, but its strides"),
    "element": (np.zeros(B.nbytes + 1, "u1")[1:].view("f2").reshape(B.shape), "to their 2 bytes"),
    "transposed": (np.asfortranarray(B), "strides are (2, 128)"),
    "every other": (np.zeros((64, 512), "f2")[:, ::2], "unit stride along axis 1"),
    "reversed": (B[::-1], "no negative stride"),
    "rows": (B[:63], "axis 0 is divisible by 64, but it is 63"),
    "K tail": (B[:, :200], "axis 1 is divisible by 128, but it is 200"),
}


@pytest.mark.parametrize(("b", "words"), BROKEN.values(), ids=BROKEN)
def test_plain_operands(plain, b, words):
    message = refusal(plain, A, b)
    assert message.startswith("argument b: ") and words in message


def test_scaled_operands(scaled):
    strided = np.zeros((64, 16), "u1")[:, ::2]
    for b, words in [
        (rk.quantize(integers(64, 256), "mxbf8"), "the format must be"),
        (rk.quantize(integers(64, 256), rk.BlockFormat("fp8", "e8m0", 16)), "the format must be"),
        (SCALED.data, "the format must be"),
        (SCALED.with_scale_layout("gfx950_shuffled"), ".with_scale_layout('compact')"),
        (rk.quantize(integers(64, 256), "mxfp8", axis=0), "axis=0"),
        (rk.ScaledTensor(SCALED.data, SCALED.scales, "mxfp8", tensor_scale=2.0), "tensor_scale"),
        (rk.ScaledTensor(SCALED.data, strided, "mxfp8"), "b.scales"),
    ]:
        assert words in refusal(scaled, SCALED, b)


def test_fnuz_is_not_ocp():
    fnuz = A.astype(ml_dtypes.float8_e4m3fnuz)
    built = gemm.compile(fnuz, fnuz, spec("fp32", C), target="gfx942")
    assert "dtype must be" in refusal(built, fnuz, A.astype(ml_dtypes.float8_e4m3fn))


def test_address_range_is_checked_without_the_memory(plain):
    rest = spec("fp16", (64, 16384)), spec("fp32", C)
    plain.contract.check(spec("fp16", (65472, 16384)), *rest)
    for rows in (65536, 174784):
        with pytest.raises(rk.ContractError, match=f"under 2 GiB.* extent is {rows * 32768} bytes"):
            plain.contract.check(spec("fp16", (rows, 16384)), *rest)
    with pytest.raises(rk.ContractError, match="beyond i32"):
        plain.contract.check(spec("fp16", (2**31, 128), (0, 1)), *rest)
    large = gemm.compile(spec("fp16", (174763, 12288)), *rest, target="gfx950")
    assert "a has no negative stride and an extent" not in str(large.contract)


def test_a_named_size_promises_nothing(plain):
    named = spec("fp16", ("M", "K")), spec("fp16", ("N", "K")), spec("fp32", ("M", "N"))
    with pytest.raises(rk.ContractError, match="argument a"):
        plain.contract.check(*named)
    built = gemm.compile(*named, target="gfx950")
    assert "divisible" not in str(built.contract)
    a, b, c = A[:33, 1:78], B[:5, 3:80], np.empty((33, 5), "f4")
    built.run(1, a, b, c)
    np.testing.assert_array_equal(c, a.astype("f8") @ b.T)
    with pytest.raises(rk.ContractError, match="a spec, which has no contents"):
        built.run(1, named[0], b, c)


def test_a_launch_by_grid_compiles_another_variant_instead():
    c, variants = np.empty(C, "f4"), []
    for b in (B, B[::-1], B.copy()):
        variants.append(gemm[1](A, b, c, target="gfx950"))
        np.testing.assert_array_equal(c, A.astype("f8") @ b.T)
    assert variants[0] is variants[2] is not variants[1]


def test_outputs_numbers_and_counts():
    x = integers(32, 32)
    built, frozen = axpy.compile(x, 1.0, x, target="gfx942"), x.copy()
    frozen.flags.writeable = False
    built.contract.check(frozen, 1, x, -(2**31))
    for args, words in [
        ((x, 1.0, frozen), "y: the kernel writes it, but it is read-only"),
        ((x, 1.0, np.lib.stride_tricks.as_strided(x, x.shape, (0, 4))), "it is broadcast"),
        ((x, 1.0, x, 2**31), "step: 2147483648 does not fit in i32"),
        ((x, 1.0, x, 1.5), "step: 1.5 does not fit in i32"),
        ((x, None, x), "factor: a NoneType"),
        ((x, 1.0), "takes 4 arguments"),
        ((x, 1.0, x, 3, 32), "constants were fixed by compile"),
    ]:
        with pytest.raises(rk.ContractError, match=words):
            built.run(1, *args)


@pytest.mark.parametrize(
    ("target", "grid"),
    [
        *(("gfx942", grid) for grid in [(), (1, 1, 1, 1), -1, 1.5, "4", None, 2**26, (1, 2**31)]),
        ("gfx942", lambda constants: constants.WIDTH),
        ("sm_90", (1, 65536)),
    ],
)
def test_grids(target, grid):
    x = integers(32, 32)
    with pytest.raises(rk.ContractError, match="grid"):
        axpy[grid](x, 1.0, x, target=target)


@pytest.mark.parametrize("target", rk.known_arches())
def test_ids_in_y_and_z_are_limited_where_llvm_reads_them_from_half_a_register(target):
    @rk.kernel
    def ids(out):
        rk.store(out, 0, rk.full((32,), rk.program_id(1) * rk.program_id(2)))

    out = np.zeros(32, np.int32)
    built = ids.compile(out, target=target)
    is_narrow = target == "sm_90" or "ttmp7" in built.isa
    assert built.manifest["max_grid"][1:] == [65535 if is_narrow else 2**31 - 1] * 2
    built.run((0, 65535, 65535), out)
    for axis, grid in ((1, (0, 65536)), (2, (0, 1, 65536))):
        if not is_narrow:
            built.run(grid, out)
            continue
        rule = rf"(?s)test_contracts.py:\d+.* of ids .* at most 65535 .* axis {axis}.*to axis 0"
        with pytest.raises(rk.ContractError, match=rule):
            built.run(grid, out)
