"""Moves between lanes, hardware arithmetic and 8-bit conversions."""

import ml_dtypes
import numpy as np
import pytest
from sim.harness import fault, load, run, store

OLD = -5


def dpp(control, rows=15, banks=15, zero_fill="false"):
    controls = f"i32 {control}, i32 {rows}, i32 {banks}, i1 {zero_fill}"
    return f"@.update.dpp.i32(i32 {OLD}, i32 %t, {controls})"


def permlane(name):
    return f"@.{name}.i32(i32 0, i32 %t, i32 {0x01234567}, i32 {0xFEDCBA98}, i1 false, i1 false)"


def reversed_low_eight(lane):
    return lane ^ 7 if lane % 16 < 8 else lane


@pytest.mark.parametrize(
    ("gfx", "call", "source"),
    [
        ("gfx942", "@.readfirstlane.i32(i32 %t)", lambda n: 0),
        ("gfx942", "@.readlane.i32(i32 %t, i32 37)", lambda n: 37),
        ("gfx942", "@.ds.bpermute(i32 %times12, i32 %t)", lambda n: 3 * n % 64),
        ("gfx1100", "@.ds.bpermute(i32 %times12, i32 %t)", lambda n: 3 * n % 32),
        ("gfx942", "@.ds.swizzle(i32 %t, i32 16415)", lambda n: n ^ 16),
        ("gfx942", "@.ds.swizzle(i32 %t, i32 120)", lambda n: n // 8 * 8 + 3),
        ("gfx942", "@.ds.swizzle(i32 %t, i32 32795)", lambda n: n ^ 3),
        ("gfx942", dpp(0xB1), lambda n: n ^ 1),
        ("gfx942", dpp(0x103), lambda n: n + 3 if n % 16 < 13 else None),
        ("gfx942", dpp(0x112), lambda n: n - 2 if n % 16 >= 2 else None),
        ("gfx942", dpp(0x124), lambda n: n - 4 if n % 16 >= 4 else n + 12),
        ("gfx942", dpp(0x138), lambda n: n - 1 if n else None),
        ("gfx942", dpp(0x140, banks=3), lambda n: n ^ 15 if n % 16 < 8 else None),
        ("gfx942", dpp(0x141), lambda n: n ^ 7),
        ("gfx942", dpp(0x142, rows=10), lambda n: n // 16 * 16 - 1 if n & 16 else None),
        ("gfx942", dpp(0x143), lambda n: 31 if n >= 32 else None),
        ("gfx1201", dpp(0x155), lambda n: n // 16 * 16 + 5),
        ("gfx1201", dpp(0x16A), lambda n: n ^ 10),
        ("gfx1100", permlane("permlane16"), reversed_low_eight),
        ("gfx1250", permlane("permlanex16"), lambda n: reversed_low_eight(n) ^ 16),
    ],
)
def test_each_lane_reads_its_source(gfx, call, source):
    size = 64 if gfx == "gfx942" else 32
    out = np.zeros((2, size), np.int32)
    body = f"%times12 = mul i32 %t, 12\n%v = call i32 {call}\n{store('i32', '%v')}"
    run(body, gfx=gfx, threads=2 * size, out=out)
    sources = [source(n) for n in range(size)]
    assert out.tolist() == [[OLD if s is None else s + w for s in sources] for w in (0, size)]


def from_lane(first, call):
    return f"""%go = icmp uge i32 %t, {first}
        br i1 %go, label %then, label %end
    then:
        %v = call i32 {call} ; 4
        {store("i32", "%v")}
        br label %end
    end:"""


def test_inactive_source_lanes():
    out = np.zeros(64, np.int32)
    run(from_lane(9, "@.readfirstlane.i32(i32 %t)"), out=out)
    assert (out[9:] == 9).all()
    run(from_lane(9, dpp(0x111, zero_fill="true")), out=out)
    assert out[9:12].tolist() == [0, 9, 10]
    message = fault(from_lane(9, "@.ds.bpermute(i32 0, i32 %t)"), out=out)
    assert "it is read from an inactive lane at k.py:4" in message


def test_a_control_or_intrinsic_of_another_target_is_refused():
    assert "does not have the DPP control 0x142" in fault(f"call i32 {dpp(0x142)}", gfx="gfx1100")
    assert "does not have the DPP control 0x161" in fault(f"call i32 {dpp(0x161)}")
    assert "gfx950 does not have" in fault(f"call i32 {permlane('permlanex16')}")
    assert "gfx90a does not have" in fault("call float @.cvt.f32.fp8(i32 0, i32 0)", gfx="gfx90a")


@pytest.mark.parametrize(
    ("span", "first_rows", "second_rows"),
    [(16, [0, 4, 2, 6], [1, 5, 3, 7]), (32, [0, 1, 4, 5], [2, 3, 6, 7])],
)
def test_row_swaps(span, first_rows, second_rows):
    first, second = np.zeros((2, 4, 16), np.int32)
    body = f"""%u = add i32 %t, 64
        %pair = call {{ i32, i32 }} @.permlane{span}.swap(i32 %t, i32 %u, i1 false, i1 false)
        %a = extractvalue {{ i32, i32 }} %pair, 0
        %b = extractvalue {{ i32, i32 }} %pair, 1
        {store("i32", "%a", "first")}
        {store("i32", "%b", "second")}"""
    run(body, first=first, second=second)
    rows = np.arange(128).reshape(8, 16)
    np.testing.assert_array_equal([first, second], [rows[first_rows], rows[second_rows]])


def test_lane_number_from_mbcnt():
    out = np.zeros(128, np.int32)
    low = "%low = call i32 @.mbcnt.lo(i32 -1, i32 0)"
    run(
        f"{low}\n%v = call i32 @.mbcnt.hi(i32 -1, i32 %low)\n{store('i32', '%v')}",
        threads=128,
        out=out,
    )
    assert out.tolist() == 2 * list(range(64))


def each(type, call, x, out_dtype, gfx="gfx950", loaded="float"):
    """`call` of `%v`, for each row of `x`."""
    out = np.zeros(len(x), out_dtype)
    body = f"""%base = mul i32 %g, {min(len(x), 256)}
        %i = add i32 %base, %t
        {load("v", loaded, "x", "%i")}
        %r = call {type} {call}
        {store(type, "%r", index="%i")}"""
    run(body, gfx=gfx, threads=min(len(x), 256), groups=-(-len(x) // 256), x=x, out=out)
    return out


def test_byte_permutes():
    selectors = np.array([0x07040300, 0x0B0A0908, 0xFF0D0C05], np.uint32)
    call = f"@.perm(i32 {0x77669544}, i32 {0xB3221100}, i32 %v)"
    out = each("i32", call, selectors, np.uint32, loaded="i32")
    assert out.tolist() == [0x7744B300, 0x00FFFF00, 0xFFFF0095]


@pytest.mark.parametrize(
    ("call", "inputs", "outputs"),
    [
        ("@.exp2.f32(float %v)", [3, -126, -127, -np.inf], [8, 2.0**-126, 0, 0]),
        ("@llvm.exp2.f32(float %v)", [3, -127], [8, 2.0**-127]),
        ("@.log.f32(float %v)", [8, 2.0**-127, -1], [3, -np.inf, np.nan]),
        ("@.rcp.f32(float %v)", [4, -0.0, 2.0**127], [0.25, -np.inf, 0]),
        ("@.rsq.f32(float %v)", [16, 0], [0.25, np.inf]),
        ("@.sqrt.f32(float %v)", [16, 2.0**-128], [4, 0]),
        ("@.fmed3.f32(float %v, float 5.0, float -2.0)", [9, 1, -7, np.nan], [5, 1, -2, -2]),
    ],
)
def test_hardware_arithmetic(call, inputs, outputs):
    out = each("float", call, np.array(inputs, np.float32), np.float32)
    np.testing.assert_array_equal(out, np.array(outputs, np.float32))


@pytest.mark.parametrize(
    ("gfx", "name", "dtype"),
    [
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx1250", "bf8", ml_dtypes.float8_e5m2),
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
    ],
)
def test_8_bit_conversions(gfx, name, dtype):
    codes = np.arange(256, dtype=np.uint32)
    values = codes.astype(np.uint8).view(dtype).astype(np.float32)
    words = codes << 16 | (255 - codes) << 24
    one = each("float", f"@.cvt.f32.{name}(i32 %v, i32 2)", words, np.float32, gfx, "i32")
    two = each("<2 x float>", f"@.cvt.pk.f32.{name}(i32 %v, i1 true)", words, "2f4", gfx, "i32")
    np.testing.assert_array_equal([one, two[:, 0], two[::-1, 1]], [values] * 3)

    # Every bfloat16 holds all the ties, the values next to them, overflows and NaNs.
    x = (np.arange(65536, dtype=np.uint32) << 16).view(np.float32)
    call = f"@.cvt.pk.{name}.f32(float %v, float 0.0, i32 {0x12345678}, i1 true)"
    packed = each("i32", call, x, "4u1", gfx)
    assert (packed[:, [0, 1, 3]] == [0x78, 0x56, 0]).all()
    with np.errstate(invalid="ignore"):
        expected = x.astype(dtype)
    is_nan = np.isnan(expected.astype(np.float32))
    assert np.isnan(values[packed[is_nan, 2]]).all()
    np.testing.assert_array_equal(packed[~is_nan, 2], expected.view(np.uint8)[~is_nan])
