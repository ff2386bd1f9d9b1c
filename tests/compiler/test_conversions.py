"""The conversion instructions, over all codes and all scales. ml_dtypes is the witness."""

import re

import ml_dtypes
import numpy as np
import pytest
from language.support import assert_same_floats
from numpy.testing import assert_array_equal
from system_tools import llvm_tool

import rocke as rk
from rocke.catalog import conversions as catalog
from rocke.codegen import errata, lower_casts
from rocke.dtypes import DType
from rocke.toolchain.clang import ClangToolchain

TARGETS = ("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")
WIDE = (DType.FP32, DType.FP16, DType.BF16)
# Each narrow type that a target has instructions for.
NATIVE = list(
    dict.fromkeys(
        (target, each.narrow)
        for each in catalog.all_conversions()
        for target in each.targets
        if target in TARGETS
    )
)
SOFTWARE = [("gfx942", DType.FP4), ("gfx1100", DType.BF8), ("sm_90", DType.FP4)]


def widen(x, *outputs):
    at = rk.program_id(0) * 32, 0
    tile = rk.load(x, at, (32, 256))
    for out in outputs:
        rk.store(out, at, tile.dequantize(out.dtype))


def narrow(x, out):
    at = rk.program_id(0) * 32, 0
    tile = rk.load(x, at, (32, 128))
    is_scaled = isinstance(out.format, rk.BlockFormat)
    rk.store(out, at, rk.quantize(tile, out.format) if is_scaled else tile.astype(out.dtype))


def narrow_beside_fp16(x, out, halves):
    narrow(x, out)
    narrow(x, halves)


def built_from(function, *arguments, **options):
    with rk.Builder(function.__name__, {f"x{at}": x for at, x in enumerate(arguments)}) as builder:
        function(*builder.parameters)
    return builder.kernel().compile(*arguments, **options)


def launch(function, *arguments, emitter="llvm", device="sim", **options):
    built = built_from(function, *arguments, **options)
    built.run(rk.cdiv(arguments[0].shape[0], 32), *arguments, device=device, emitter=emitter)
    return built


def software_remarks(built, dtype):
    return [each for each in built.remarks if "software" in each.cause and dtype in each.cause]


def values_of(dtype):
    return np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float64)


def packed(codes, dtype):
    bits = np.unpackbits(codes[..., None], axis=-1, count=dtype.bits, bitorder="little")
    return np.packbits(bits.reshape(len(codes), -1), axis=-1, bitorder="little")


def check_widening(dtype, scale, **options):
    """Every code times every scale. Neighbouring blocks and rows differ in both."""
    rows, columns = np.indices((256, 256))
    codes = ((columns + 37 * (columns // 32)) % (1 << dtype.bits)).astype(np.uint8)
    if dtype.bits == 8:
        codes = (columns ^ 0x55).astype(np.uint8)
    expected = values_of(dtype)[codes]
    x = rk.ScaledTensor(packed(codes, dtype), None, dtype)
    if scale:
        scales = (rows + 29 * (columns // 32))[:, ::32].astype(np.uint8)
        x = rk.ScaledTensor(x.data, scales, rk.BlockFormat(dtype, scale, 32))
        with np.errstate(invalid="ignore"):
            expected = expected * values_of(scale)[scales].repeat(32, axis=1)
    outputs = [np.ones(x.shape, wide.numpy) for wide in WIDE]
    built = launch(widen, x, *outputs, **options)
    with np.errstate(over="ignore", invalid="ignore"):
        for out in outputs:
            assert_same_floats(out, expected.astype(np.float32).astype(out.dtype))
    return built


def hard_values(dtype, wide):
    """Each code's value and each tie, with their neighbours in `wide`, and far beyond the range."""
    sizes = np.unique(np.abs(values_of(dtype)[np.isfinite(values_of(dtype))]))
    sizes = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    points = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2, [1e-40, 1e-7, 1e30, np.inf]])
    with np.errstate(over="ignore"):
        bits = points.astype(wide.numpy).view(f"u{wide.bits // 8}")
    bits = np.concatenate([bits, bits + 1, bits - 1])  # Those of zero and infinity include NaNs.
    return np.concatenate([bits, bits ^ (1 << (wide.bits - 1))]).view(wide.numpy)


def saturated(values, dtype):
    with np.errstate(invalid="ignore"):
        clipped = np.clip(values.astype(np.float32), -dtype.largest, dtype.largest)
    return (clipped if dtype.bits == 8 else np.nan_to_num(clipped)).astype(dtype.numpy)


def check_narrowing(dtype, wide, beside_fp16=False, **options):
    x = np.resize(hard_values(dtype, wide), (32, 128))
    out = rk.ScaledTensor(packed(np.ones(x.shape, np.uint8), dtype), None, dtype)
    if beside_fp16:
        halves = np.zeros(x.shape, np.float16)
        built = launch(narrow_beside_fp16, x, out, halves, **options)
        with np.errstate(over="ignore", invalid="ignore"):
            assert_same_floats(halves, x.astype(np.float16))
    else:
        built = launch(narrow, x, out, **options)
    assert_same_floats(out.dequantize(), saturated(x, dtype))
    return built


def check_quantizing(dtype, wide, beside_fp16=False, **options):
    """Ties at every scale that `wide` reaches, and blocks that are not finite."""
    format, rng = rk.BlockFormat(dtype, "e8m0", 32), np.random.default_rng(0)
    with np.errstate(invalid="ignore", over="ignore"):
        points = hard_values(dtype, wide).astype(np.float64)
        blocks = rng.choice(points[np.abs(points) < 2 * dtype.largest], (384, 32))
        blocks[:, 5] = dtype.largest * rng.choice([1, -1.1], 384)
        x = (blocks * np.exp2(np.arange(384) % 300 - 160.0)[:, None]).astype(wide.numpy)
    x = rng.permutation(x).reshape(96, 128)
    x[1, 40], x[2, 127], x[3, :32] = np.nan, -np.inf, -0.0
    expected, out = rk.quantize(x, format), rk.quantize(np.ones_like(x), format)
    others = [np.zeros(x.shape, np.float16)] * beside_fp16
    built = launch(narrow_beside_fp16 if beside_fp16 else narrow, x, out, *others, **options)
    assert_array_equal(out.scales, expected.scales)
    assert_array_equal(out.data, expected.data)
    return built


def check_everything(target, dtype, **options):
    """Give the builds, each of which has been checked."""
    options["target"] = target
    builds = [check_widening(dtype, scale, **options) for scale in (None, DType.E8M0)]
    for wide in WIDE:
        builds.append(check_narrowing(dtype, wide, **options))
        builds.append(check_quantizing(dtype, wide, **options))
    if dtype.bits == 8:
        builds.append(check_narrowing(dtype, DType.FP32, beside_fp16=True, **options))
        builds.append(check_quantizing(dtype, DType.FP32, beside_fp16=True, **options))
    return builds


@pytest.mark.parametrize(("target", "dtype"), NATIVE)
def test_instructions_give_the_documented_results(target, dtype, device):
    builds = check_everything(target, dtype, device=device)
    for built in builds:
        assert not built._build.options.cautious
        assert not software_remarks(built, f"{dtype} ")
    # The pairwise forms of gfx1250 serve only lanes that hold few elements.
    emitted = "".join(built.llvm_ir for built in builds)
    for each in catalog.all_conversions():
        is_spare = target == "gfx1250" and each.length == 2
        if each.narrow is dtype and target in each.targets and not is_spare:
            assert f"@{each.intrinsic}(" in emitted


@pytest.mark.parametrize(("target", "dtype"), SOFTWARE)
def test_software_gives_them_too_and_says_so(target, dtype, device):
    built = check_widening(dtype, DType.E8M0, target=target, device=device)
    assert bool(software_remarks(built, f"{dtype} ")) == (dtype is DType.FP4)
    assert software_remarks(
        check_quantizing(dtype, DType.BF16, target=target, device=device), dtype
    )


@pytest.mark.parametrize("target", ["gfx950", "gfx1201", "gfx1250"])
def test_fp4_takes_every_e4m3_scale(target):
    check_widening(DType.FP4, DType.FP8, target=target)


@pytest.mark.parametrize(
    ("target", "dtype", "version", "emitter"),
    [
        ("gfx942", DType.FP8_FNUZ, 20, "hip"),
        ("gfx950", DType.FP8, 22, "hip"),
        ("gfx950", DType.FP4, 20, "llvm"),
        ("gfx950", DType.FP6, 23, "hip"),
        ("gfx1201", DType.BF8, 23, "llvm"),
        ("gfx1250", DType.FP8, 23, "hip"),
    ],
)
def test_other_compilers_agree(target, dtype, version, emitter):
    options = {"target": target, "toolchain": llvm_tool("clang", version), "emitter": emitter}
    for built in (
        check_widening(dtype, DType.E8M0, **options),
        check_quantizing(dtype, DType.FP32, **options),
    ):
        assert not built._build.options.cautious


@pytest.mark.parametrize("version", [20, 22, 23])
def test_fp4_is_read_byte_after_byte_or_in_software(version):
    x, out = rk.spec("mxfp4", (32, 256)), rk.spec("bf16", (32, 256))
    built = built_from(widen, x, out, target="gfx950", toolchain=llvm_tool("clang", version))
    assert bool(software_remarks(built, DType.FP4)) == (version == 20)
    # A kernel that asks for byte 1 alone shows which byte this compiler encodes.
    only_second = re.sub(r"(\.fp4\(.*), i32 \d\)", r"\1, i32 1)", built.llvm_ir)
    assembly = built._toolchain.assembly(only_second, built.target)
    selectors = set(re.findall(r"v_cvt_\w+_fp4 .*op_sel:(\S+)", assembly))
    assert selectors == (set() if version == 20 else {"[1,0,0]"})


def small(x, out, scale):
    rk.store(out, 0, rk.load(x, 0, 64).astype(out.dtype).astype("fp32").astype(out.dtype))
    rk.store(out, 64, rk.full(64, scale).astype(out.dtype))


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_lone_and_uniform_elements_convert(target):
    x, out = np.linspace(-500, 500, 64, dtype=np.float32), np.zeros(128, ml_dtypes.float8_e4m3fn)
    built = built_from(small, x, out, np.float32(1e9), target=target, waves=1)
    built.run(1, x, out, np.float32(1e9), device="sim")
    assert_same_floats(out, saturated(np.append(x, [1e9] * 64), DType.FP8))
    assert not built._build.options.cautious
    assert re.search(r"v_cvt_(scalef32_)?pk_fp8_f32", built.isa)


def test_the_simulator_sees_a_missing_clamp(monkeypatch):
    monkeypatch.setattr(lower_casts, "_saturates", lambda *_, **__: True)
    with pytest.raises(AssertionError):
        check_narrowing(DType.FP8, DType.FP32, target="gfx1201", waves=2)


def test_the_simulator_sees_a_mode_that_would_change_fp16(monkeypatch):
    monkeypatch.setattr(lower_casts, "_depends_on_overflow_mode", lambda op: False)
    with pytest.raises(rk.SimulationError, match="FP16_OVFL"):
        check_narrowing(DType.FP8, DType.FP32, beside_fp16=True, target="gfx950", waves=2)


def test_the_simulator_sees_scales_from_the_wrong_lanes(monkeypatch):
    monkeypatch.setattr(lower_casts, "_halves_agree", lambda scale: True)
    with pytest.raises(AssertionError):
        check_widening(DType.FP4, DType.E8M0, target="gfx1250", waves=2)


def test_overlapping_registers_are_found_and_software_takes_over(monkeypatch):
    monkeypatch.setattr(errata, "apart_from", lambda b, result, sources: result)
    built = check_widening(DType.FP4, None, target="gfx1250", waves=8, toolchain="builtin")
    assert any("conversion-overlap" in remark.cause for remark in built.remarks)
    assert software_remarks(built, DType.FP4)


def mnemonics(assembly):
    return re.findall(r"^\s+([a-z]\w+)", assembly, re.M)


@pytest.mark.parametrize(
    ("target", "source", "dtype", "per_element"),
    [
        ("gfx950", "fp32", "fp8", 0.5),
        ("gfx950", "fp8", "bf16", 0.5),
        ("gfx950", "i32", "fp16", 1.5),
        ("gfx942", "fp8fnuz", "fp16", 1),
        ("gfx1201", "fp32", "bf8", 1.5),
        ("gfx1250", "fp8", "fp16", 0.125),
    ],
)
def test_a_cast_costs_only_its_instructions(target, source, dtype, per_element):
    specs = (rk.spec(each, (32, 128)) for each in (source, dtype))
    built = built_from(narrow, *specs, target=target, waves=2, toolchain="builtin")
    addressing, elements = 16, 32 * 128 // (2 * built.target.wave_size)
    vector = [name for name in mnemonics(built.isa) if name.startswith("v_")]
    assert len(vector) <= addressing + per_element * elements


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("gfx950", "v_cvt_scalef32_pk_bf16_fp4"), ("gfx1250", "v_cvt_scale_pk8_bf16_fp4")],
)
def test_matmul_widens_four_bit_weights_by_instructions(target, instruction):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (40, 256)).astype(ml_dtypes.bfloat16)
    w = rk.quantize(rng.normal(size=(70, 256)) * np.exp2(rng.integers(0, 4, (70, 1))), "mxfp4")
    product = rk.matmul(x, w.T, out_dtype="fp32", target=target)
    assert_array_equal(product, x.astype(np.float64) @ w.dequantize(np.float64).T)
    assert instruction in rk.plan_matmul(x, w.T, out_dtype="fp32", target=target).built.isa


@rk.kernel
def widen_one(x, out):
    widen(x, out)


def test_hip_text_selects_no_fp4_byte_under_a_clang_that_mistakes_them():
    x, out = rk.spec("mxfp4", (32, 256)), rk.spec("bf16", (32, 256))
    built = widen_one.compile(x, out, target="gfx950")
    selectors = {}
    for version in (20, 22):
        llvm_ir = ClangToolchain(llvm_tool("clang", version)).hip_to_llvm(built.hip, built.target)
        selectors[version] = set(re.findall(r"pk\.bf16\.fp4\(.*, i32 (\d)\)", llvm_ir))
    assert selectors == {20: {"0"}, 22: {"0", "1", "2", "3"}}
