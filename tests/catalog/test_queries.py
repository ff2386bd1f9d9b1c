from hashlib import sha256

import ml_dtypes
import numpy as np
import pytest

import rocke as rk
from rocke.catalog import ANY_SCALES, UNSCALED, normalize_scale_dtype
from rocke.errors import InputError

TARGET = rk.ArchTarget.from_gfx("gfx1250")
MMA = TARGET.mma
FP8 = {"a_dtype": "fp8", "b_dtype": "fp8", "c_dtype": "fp32", "m": 16, "n": 16}
MXFP8 = "wmma_gfx1250_f32_16x16x128_fp8_fp8_scale_e8m0_e8m0_k32"

ENTRY_POINTS = {
    "enumerate": MMA.enumerate,
    "has_shape": MMA.has_shape,
    "op_for_shape": MMA.op_for_shape,
    "select_largest_k": MMA.select_largest_k,
    "require": MMA.require,
    "supports_dtype_combo": lambda **query: TARGET.supports_dtype_combo(
        "fp8", "fp8", "f32", **query
    ),
}


def test_an_exact_query():
    scales = ("e8m0", "e8m0", rk.MmaScaleBlockK.K32)
    op = MMA.op_for_shape(family="wmma_scaled", **FP8, k=128, scales=scales)
    assert op.op_id == MXFP8
    assert op.scales == (rk.MmaScaleDType.E8M0, rk.MmaScaleDType.E8M0, 32)
    assert (op.a_frag_len, op.b_frag_len, op.c_frag_len, op.a_scale_frag_len) == (16, 16, 8, 4)
    assert MMA.by_op_id(MXFP8.replace("k32", "k16")).b_scale_frag_len == 8
    assert MMA.op_for_shape(**FP8, k=64).a_frag_len == 8


@pytest.mark.parametrize(
    ("gfx", "op_id", "dtypes"),
    [
        ("gfx90a", "mfma_f32_32x32x8_bf16", "bf16 bf16"),
        ("gfx942", "mfma_f32_16x16x32_fp8_bf8", "fp8e4m3fnuz bf8e5m2fnuz"),
        ("gfx950", "mfma_gfx950_f32_32x32x64_fp8_fp4_scale_e8m0_e8m0_k32", "fp8e4m3 fp4e2m1"),
        ("gfx950", "mfma_gfx950_f32_32x32x64_bf6_fp6_f8f6f4", "fp6e3m2 fp6e2m3"),
        ("gfx1100", "wmma_i32_16x16x16_iu8", "i8 i8"),
        ("gfx1100", "wmma_i32_16x16x16_u8_i8", "u8 i8"),
        ("gfx1201", "wmma_gfx12_f32_16x16x16_f16", "fp16 fp16"),
        ("gfx1250", "wmma_gfx1250_f32_16x16x64_bf8_fp8", "bf8e5m2 fp8e4m3"),
    ],
)
def test_ids_follow_the_pattern(gfx, op_id, dtypes):
    op = rk.ArchTarget.from_gfx(gfx).mma.by_op_id(op_id)
    assert f"{op.a_dtype} {op.b_dtype}" == dtypes


def test_ids_never_change():
    """Stored kernels name atoms by id. Add ids freely; retire one only through `[retired]`."""
    ids = {op.op_id for gfx in rk.known_arches() for op in rk.ArchTarget.from_gfx(gfx).mma.ops}
    assert (len(ids), sha256(" ".join(sorted(ids)).encode()).hexdigest()[:16]) == (
        377,
        "f4ffa51864876bc0",
    )


def test_scales_omitted_unscaled_or_given():
    def count(**query):
        return len(MMA.enumerate(**FP8, k=128, **query))

    assert count() == count(scales=None) == count(scales=ANY_SCALES) == 4
    assert count(scales=(None, None, None)) == count(scales=UNSCALED) == 2
    assert count(scales="Unscaled") == 2
    assert count(scales=["UE8M0", ml_dtypes.float8_e8m0fnu, np.int64(16)]) == 1
    assert count(scales=("e4m3", "e4m3", 16)) == 0


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_no_entry_point_drops_the_scale_filter(name):
    assert ENTRY_POINTS[name](**FP8, scales=("e8m0", "e8m0", 16))
    if name == "require":
        with pytest.raises(InputError, match="offers scales=unscaled, scales=e8m0,e8m0,32"):
            MMA.require(**FP8, scales=("e5m3", "e5m3", 16))
    else:
        assert not ENTRY_POINTS[name](**FP8, scales=("e5m3", "e5m3", 16))


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ({"scales": ("e8m0", None, 32)}, "partial"),
        ({"scales": (None, None, 32)}, "partial"),
        ({"scales": ("e8m0", "e8m0")}, "not a scale spec"),
        ({"scales": "abc"}, "not a scale spec"),
        *(({"scales": ("e8m0", "e8m0", k)}, "16 or 32") for k in (True, 32.5, 32.0, "32", 0, 64)),
        ({"scales": ("bf8e5m2", "e8m0", 32)}, "not a scale dtype"),
        ({"d_dtype": "bf61"}, "did you mean bf16"),
        ({"family": "wmma_scale"}, "did you mean wmma_scaled"),
        *(({"k": k}, "positive integer") for k in (True, 16.0, 0, "16")),
        ({"scale": "any"}, "did you mean scales"),
    ],
)
def test_every_entry_point_refuses_a_bad_query(query, complaint):
    for entry_point in ENTRY_POINTS.values():
        with pytest.raises(InputError, match=complaint):
            entry_point(**query)


def test_dtypes_in_any_spelling():
    class TorchDType:
        def __str__(self):
            return "torch.float8_e4m3fn"

    for fp8 in ("FP8", "E4M3", ml_dtypes.float8_e4m3fn, np.dtype("float8_e4m3fn"), TorchDType()):
        op = MMA.op_for_shape(a_dtype=fp8, b_dtype=fp8, c_dtype=np.float16, k=64)
        assert op.op_id == "wmma_gfx1250_f16_16x16x64_fp8_fp8"
        assert normalize_scale_dtype(fp8) is rk.MmaScaleDType.E4M3


def test_mma_is_another_name_for_mfma():
    mma = rk.ArchTarget.from_gfx("gfx942").mma
    assert mma.enumerate(family="MMA") == list(mma.ops)
    assert mma.enumerate(family="wmma") == []


def test_d_dtype_defaults_to_c_dtype():
    assert MMA.op_for_shape(a_dtype="bf16", c_dtype="fp32").d_dtype == "fp32"
    assert "bf16f32" in MMA.op_for_shape(a_dtype="bf16", c_dtype="fp32", d_dtype="bf16").op_id


@pytest.mark.parametrize("find", [MMA.op_for_shape, MMA.select_largest_k, MMA.require])
def test_twin_instructions_are_ambiguous_until_chosen(find):
    with pytest.raises(rk.AmbiguousAtomError) as raised:
        find(**FP8, k=128, scales=UNSCALED)
    for words in ("128_fp8_fp8 (", "128_fp8_fp8_f8f6f4 (", "with mnemonic", "by_op_id"):
        assert words in str(raised.value)
    chosen = find(**FP8, k=128, scales=UNSCALED, mnemonic="v_wmma_f32_16x16x128_fp8_fp8")
    assert chosen.op_id == "wmma_gfx1250_f32_16x16x128_fp8_fp8"


def test_largest_k():
    with pytest.raises(rk.AmbiguousAtomError, match="4 atoms"):
        MMA.select_largest_k(**FP8)
    assert MMA.select_largest_k(**FP8, k_max=127).k == 64
    assert MMA.select_largest_k(**FP8, k_max=63) is None
    assert rk.ArchTarget.from_gfx("gfx950").mma.select_largest_k(a_dtype="bf16", m=32).k == 16


@pytest.mark.parametrize(
    ("gfx", "query", "advice"),
    [
        ("gfx942", FP8, "FNUZ.*ask for fp8e4m3fnuz.*gfx950"),
        ("gfx950", {"a_dtype": "bf8e5m2fnuz"}, "OCP.*ask for bf8e5m2;.*gfx942"),
        ("gfx942", {"a_dtype": "bf16", "m": 16, "k": 32}, "16x16x16, 32x32x8;.*gfx950"),
        ("gfx942", {"op_id": MXFP8}, "exists on gfx1250"),
        ("gfx942", {"op_id": "mfma_f32_32x32x8f16"}, "did you mean mfma_f32_32x32x8_f16"),
        ("gfx1250", {"op_id": MXFP8, "b_dtype": "fp4"}, "it has b_dtype=fp8e4m3"),
    ],
)
def test_require_explains_a_miss(gfx, query, advice):
    with pytest.raises(InputError, match=advice):
        rk.ArchTarget.from_gfx(gfx).mma.require(**query)


@pytest.mark.parametrize("dtype", ["fp8", "bf8"])
@pytest.mark.parametrize(("word", "block"), [("scale", 32), ("scale16", 16)])
def test_retired_ids_resolve_with_a_warning(dtype, word, block):
    for find in (MMA.by_op_id, MMA.require):
        with pytest.warns(DeprecationWarning, match=f"_k{block}") as caught:
            op = find(f"wmma_{word}_f32_16x16x128_{dtype}_{dtype}")
        assert caught[0].filename == __file__
        assert op is MMA.require(a_dtype=dtype, b_dtype=dtype, scales=("e8m0", "e8m0", block))


def test_results_cannot_change_the_catalog():
    op = MMA.by_op_id(MXFP8)
    MMA.enumerate().clear()
    op.a_layout().table()[0].clear()
    assert MMA.enumerate() and op.a_layout().table()[0]


def test_a_missing_operand_or_select_is_refused():
    with pytest.raises(InputError, match="no operand 'a_scale'"):
        MMA.op_for_shape(**FP8, k=64).a_scale_layout()
    with pytest.raises(InputError, match="no select -1"):
        MMA.by_op_id(MXFP8).a_scale_layout(-1)
