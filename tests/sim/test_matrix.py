"""Every matrix opcode against a dense float64 product, packed by the reference tables."""

import itertools
import json
import re
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from sim.harness import fault, load, run, store
from system_tools import ROOT

TARGETS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "xf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "i32": np.int32,
    "i8": np.int8,
    "u8": np.uint8,
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
}
SELECTORS = ["e4m3", "e5m2", "e2m3", "e3m2", "e2m1"]
SCALE_SELECTORS = ["e8m0", "e5m3", "e4m3"]
WAVES = 2


@cache
def reference(gfx):
    return json.loads((ROOT / "tests" / "reference" / f"{gfx}.json").read_text())


@cache
def coordinates(gfx, name):
    table = reference(gfx)["tables"][name]
    places = np.array([[place or (-1, -1) for place in lane] for lane in table["map"]])
    return places[..., 0], places[..., 1], table["bits"]


def registers(gfx, name, matrices):
    """The bytes of each lane of each wave. Unused slots hold ones, which are NaN."""
    rows, columns, bits = coordinates(gfx, name)
    slots = np.ascontiguousarray(matrices[:, rows, columns])[..., None].view(np.uint8)
    slots[:, rows < 0] = 255
    flat = np.unpackbits(slots, axis=-1, count=bits, bitorder="little")
    return np.packbits(flat.reshape(WAVES, len(rows), -1), axis=-1, bitorder="little")


def random_matrices(rng, format, *shape):
    dtype, shape = np.dtype(TYPES[format]), (WAVES, *shape)
    if format[0] in "iu":
        limits = ml_dtypes.iinfo(np.int16 if format == "i32" else dtype)
        return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
    values = rng.normal(0, 1.5, shape)
    return (values.astype(np.float16) if format == "xf32" else values).astype(dtype)


def random_scales(rng, format, *shape):
    codes = rng.integers(*{"e8m0": (123, 131), "e5m3": (1, 140), "e4m3": (1, 80)}[format], shape)
    if format == "e8m0":
        values = 2.0 ** (codes - 127)
    elif format == "e5m3":
        values = np.where(
            codes < 8, codes * 2.0**-17, 2.0 ** (codes // 8 - 15) * (1 + codes % 8 / 8)
        )
    else:
        values = codes.astype(np.uint8).view(TYPES["e4m3"]).astype(np.float64)
    return codes.astype(np.uint8), values


def check_product(gfx, record, formats, decl, scales=None, selects=(0, 0), modifier=0, wide=False):
    """`modifier` is cmod, or opsel on gfx1100."""
    rng = np.random.default_rng(7)
    m, n, k = record["m"], record["n"], record["k"]
    a, b = random_matrices(rng, formats[0], m, k), random_matrices(rng, formats[1], k, n)
    c = random_matrices(rng, record["c_format"], m, n)
    c_table = record["cd_by_opsel"][modifier] if "cd_by_opsel" in record else record["c"]
    arrays = {
        "a": registers(gfx, record["a"], a),
        "b": registers(gfx, record["b"], b),
        "c": registers(gfx, c_table, c),
    }
    if gfx == "gfx90a" and formats[0] == "f16":
        a, b = (np.where(abs(matrix) < 2.0**-14, 0, matrix) for matrix in (a, b))
    a, b, c = (matrix.astype(np.float64) for matrix in (a, b, c))
    if scales:
        block = record["scale_block"]
        for side, rows, format, select in zip("ab", (m, n), scales, selects, strict=True):
            codes, values = random_scales(rng, format, WAVES, rows, k // block)
            arrays[f"s{side}"] = registers(gfx, record[f"scale_{side}_by_select"][select], codes)
            values = values.repeat(block, axis=2)
            a, b = (a * values, b) if side == "a" else (a, b * values.swapaxes(1, 2))

    result, callee, listed = re.fullmatch(r"(.*) (@[\w.]+)\((.*)\)", decl).groups()
    parameters = listed.split(", ")
    immediates = iter(immediates_of(gfx, record, formats, scales, selects, modifier, parameters))
    names, lines, operands = iter(arrays), [], []
    for type in parameters:
        if type.endswith(" immarg"):
            operands.append(f"{type.split()[0]} {next(immediates, 0)}")
            continue
        name = next(names, None)
        if name is None:  # gfx950 spells its unscaled opcodes with two zero scales.
            operands.append("i32 0")
            continue
        if name in "ab" and "f8f6f4" in callee:
            words = (8 if gfx == "gfx950" else 16) if wide else arrays[name].shape[2] // 4
            padding = (0, 4 * words - arrays[name].shape[2])
            arrays[name] = np.pad(arrays[name], ((0, 0), (0, 0), padding), constant_values=255)
            type = f"<{words} x i32>"
        pitch = f"[{arrays[name].shape[2]} x i8]"
        lines.append(f"%{name}.at = getelementptr {pitch}, G %{name}, i32 %t")
        lines.append(f"%{name}.v = load {type}, G %{name}.at, align 1")
        operands.append(f"{type} %{name}.v")
    lines += [f"%d = call {result} {callee}({', '.join(operands)})", store(result, "%d")]

    rows, columns, _ = coordinates(gfx, c_table if "cd_by_opsel" in record else record["d"])
    out = np.zeros((WAVES, *rows.shape), TYPES[record["d_format"]])
    run("\n".join(lines), gfx=gfx, threads=WAVES * len(rows), out=out, **arrays)
    if "i16 immarg" in parameters:
        c = [c, -c, abs(c), -abs(c)][modifier]
    expected = (a @ b + c)[:, rows, columns][:, rows >= 0]
    half_ulp = {"i32": 0, "f64": 1e-13, "f32": 2**-24, "f16": 2**-11, "bf16": 2**-8}
    np.testing.assert_allclose(
        out.astype(np.float64)[:, rows >= 0],
        expected,
        rtol=half_ulp[record["d_format"]],
        atol=1e-7 if record["d_format"] == "f16" else 1e-12,
        err_msg=f"{callee} {formats} {scales} {selects}",
    )


def immediates_of(gfx, record, formats, scales, selects, modifier, parameters):
    if record["a_formats"][0].startswith("iu"):
        return [int(format[0] == "i") for format in formats]
    codes = [SELECTORS.index(f) for f in formats] if "f8f6f4" in record["mnemonic"] else []
    if gfx != "gfx1250":
        return [*codes, *selects] if codes else [modifier]
    scaling = [(s, SCALE_SELECTORS.index(f)) for s, f in zip(selects, scales or (), strict=False)]
    negations = [0, 0] if parameters[0] == "i1 immarg" else []
    return [*negations, *codes, modifier, *itertools.chain(*scaling)]


def spelt_out(formats):
    return [sign + formats[0][2:] for sign in "iu"] if formats[0].startswith("iu") else formats


OPCODES = sorted({(g, r["mnemonic"]) for g in TARGETS for r in reference(g)["instructions"]})


@pytest.mark.parametrize(("gfx", "mnemonic"), OPCODES)
def test_opcode_in_every_format(gfx, mnemonic):
    turn = 0
    for record in (r for r in reference(gfx)["instructions"] if r["mnemonic"] == mnemonic):
        modifiers = (
            4 if "i16 immarg" in record["llvm_decl"] else len(record.get("cd_by_opsel", "1"))
        )
        for formats, scales, decl in itertools.product(
            itertools.product(spelt_out(record["a_formats"]), spelt_out(record["b_formats"])),
            record.get("scale_format_pairs", [None]),
            [record[key] for key in ("llvm_decl", "llvm23_decl") if key in record],
        ):
            for _ in range(1 if "f8f6f4" in mnemonic else modifiers):
                turn += 1
                choices = [len(record.get(f"scale_{side}_by_select", "1")) for side in "ab"]
                selects = turn % choices[0], turn // 3 % choices[1]
                wide = turn % 5 < 2
                check_product(gfx, record, formats, decl, scales, selects, turn % modifiers, wide)


def test_the_reference_has_all_opcodes():
    assert len(OPCODES) == 111


def scaled_ones(gfx, scale_a, scale_b, before="", formats=(0, 0, 0, 0), ones=0x38383838):
    """A 16x16x128 product of all-ones fp8 operands."""
    if gfx == "gfx950":
        data, result = f"<8 x i32> splat (i32 {ones})", "<4 x float>"
        call = f"""@.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32({data}, {data},
            {result} zeroinitializer, i32 0, i32 0, i32 0, i32 {scale_a}, i32 0, i32 {scale_b})"""
    else:
        data, result = f"<16 x i32> splat (i32 {ones})", "<8 x float>"
        call = f"""@.wmma.scale.f32.16x16x128.f8f6f4.v8f32.v16i32.v16i32(i32 {formats[0]}, {data},
            i32 {formats[1]}, {data}, i16 0, {result} zeroinitializer, i32 0, i32 {formats[2]},
            i32 {scale_a}, i32 0, i32 {formats[3]}, i32 {scale_b}, i1 false, i1 false)"""
    return f"{before}\n%d = call {result} {' '.join(call.split())} ; 5\n{store(result, '%d')}"


def in_vgpr(name, value):
    return f'%{name} = call i32 asm "", "=v,0"(i32 {value})\n'


@pytest.mark.parametrize("gfx", ["gfx950", "gfx1250"])
def test_scale_extremes_and_nan(gfx):
    out = np.zeros(256, np.float32)
    run(scaled_ones(gfx, "%a", "%b", in_vgpr("a", 0) + in_vgpr("b", 0xFEFEFEFE)), gfx=gfx, out=out)
    assert (out == 128).all()
    nan_scale = in_vgpr("a", 0xFFFFFFFF) + in_vgpr("b", 0x7F7F7F7F)
    run(scaled_ones(gfx, "%a", "%b", nan_scale, ones=0), gfx=gfx, out=out)
    assert np.isnan(out).all()


@pytest.mark.parametrize("gfx", ["gfx950", "gfx1250"])
@pytest.mark.parametrize(
    ("scale", "before", "words"),
    [
        ("127", "", "a constant"),
        ("%s", "%s = add i32 %g, 127", "the same in every lane"),
        ("%s", "%s = load i32, G %out", "the same in every lane"),
        ("%s", "%s = lshr i32 %t, 6", "the same in every lane"),
        ("%s", "%s = call i32 @.readfirstlane.i32(i32 %t)", "the same in every lane"),
    ],
)
def test_a_scale_outside_a_vector_register_is_refused(gfx, scale, before, words):
    body = scaled_ones(gfx, "%t", scale, before)
    assert f"k.py:5: the scale of B is {words}" in fault(body, gfx=gfx, out=np.zeros(256, "f4"))


def test_a_scale_chosen_by_a_lane_dependent_branch_is_per_lane():
    choice = """%low = icmp ult i32 %t, 99
        br i1 %low, label %yes, label %join
    yes:
        br label %join
    join:
        %s = phi i32 [128, %yes], [0, %entry]"""
    out = np.zeros(256, np.float32)
    run(scaled_ones("gfx950", "%s", "%s", choice), out=out)
    assert (out == 512).all()


def test_two_constant_zero_scales_are_unscaled_only_on_gfx950():
    out = np.zeros(256, np.float32)
    run(scaled_ones("gfx950", 0, 0), out=out)
    assert (out == 128).all()
    assert "a constant" in fault(scaled_ones("gfx1250", 0, 0), gfx="gfx1250", out=out)


def test_exactly_the_legal_scale_pairs_run():
    legal = {
        (SELECTORS.index(a), SELECTORS.index(b), *map(SCALE_SELECTORS.index, pair))
        for record in reference("gfx1250")["instructions"]
        if record["mnemonic"] == "v_wmma_scale_f32_16x16x128_f8f6f4"
        for a in record["a_formats"]
        for b in record["b_formats"]
        for pair in record["scale_format_pairs"]
    }
    for formats in set(itertools.product(range(5), range(5), range(3), range(3))) - legal:
        body = scaled_ones("gfx1250", "%t", "%t", formats=formats)
        assert "illegal pair" in fault(body, gfx="gfx1250", out=np.zeros(256, np.float32))


GFX11_WMMA = f"""{load("a", "<16 x half>", "x")}
    %d = call <8 x float> @.wmma.f32.16x16x16.f16.v8f32.v16f16(<16 x half> %a, \
<16 x half> %a, <8 x float> zeroinitializer) ; 4"""


def test_gfx1100_halves_must_agree():
    x = np.ones((32, 16), np.float16)
    x[19, 5] = 2
    message = fault(GFX11_WMMA, gfx="gfx1100", x=x)
    assert "lane 3: operand A differs from lane 19's" in message


def test_another_targets_form_is_refused():
    x = np.ones((64, 16), np.float16)
    assert "gfx1201 takes 128 bits per lane as A" in fault(GFX11_WMMA, gfx="gfx1201", x=x)
    assert "k.py:4: gfx942 does not have" in fault(GFX11_WMMA, gfx="gfx942", x=x)


def test_inactive_lanes_are_refused_and_inactive_waves_are_not():
    body = f"""%go = icmp ult i32 %t, %n
        br i1 %go, label %then, label %end
    then:
        {GFX11_WMMA}
        br label %end
    end:"""
    x = np.ones((32, 16), np.float16)
    run(body, gfx="gfx1100", threads=64, x=x, n=32)
    assert "lane 31: this lane is inactive" in fault(body, gfx="gfx1100", threads=64, x=x, n=31)


@pytest.mark.parametrize(("clamp", "expected"), [("true", 2**31 - 1), ("false", -(2**31) + 14)])
def test_integer_clamp(clamp, expected):
    ones, out = "<2 x i32> splat (i32 16843009)", np.zeros(256, np.int32)
    call = f"(i1 true, {ones}, i1 true, {ones}, <8 x i32> splat (i32 2147483646), i1 {clamp})"
    body = f"%d = call <8 x i32> @.wmma.i32.16x16x16.iu8.v8i32.v2i32{call}\n"
    run(body + store("<8 x i32>", "%d"), gfx="gfx1201", out=out)
    assert (out == expected).all()


def test_poison_matters_only_in_the_part_of_a_carrier_that_is_read():
    def body(format):
        words = ", ".join(["i32 0"] * 4 + ["i32 poison"] * 4)
        arguments = f"<8 x i32> <{words}>, " * 2 + f"<4 x float> zeroinitializer, i32 {format}"
        return f"""%d = call <4 x float> @.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(\
{arguments}, i32 4, i32 0, i32 %t, i32 0, i32 %t)
        {store("<4 x float>", "%d")}"""

    run(body(4), out=np.zeros(256, np.float32))
    assert "the stored value is poison" in fault(body(2), out=np.zeros(256, np.float32))
