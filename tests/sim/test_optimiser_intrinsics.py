"""Intrinsics that no emitter writes, but that LLVM's optimiser and vectorisers form."""

import numpy as np
import pytest
from sim.harness import fault, load, run, store

A = np.random.default_rng(0).integers(-128, 128, (64, 4)).astype(np.int8)
B = np.random.default_rng(1).integers(0, 3, (64, 4)).astype(np.int8)
VECTOR = "<4 x i8>"
LOADS = f"""{load("a", VECTOR, "x")}
    {load("b", VECTOR, "y")}
    %on = icmp ne {VECTOR} %b, zeroinitializer
"""
BOTH = f"{VECTOR} %a, {VECTOR} %b"


def computed(lines, type=VECTOR):
    out = np.zeros((64, 4) if type == VECTOR else 64, np.int8)
    run(f"{LOADS}{lines}\n{store(type, '%r')}", x=A, y=B, out=out)
    return out


def test_the_first_true_element():
    found = computed("%r = call i8 @llvm.experimental.cttz.elts.i8.v4i1(<4 x i1> %on, i1 0)", "i8")
    assert found.tolist() == [[*map(bool, row), True].index(True) for row in B]


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (f"sshl.sat.v4i8({BOTH})", np.clip(A.astype(int) << B, -128, 127)),
        (f"ushl.sat.v4i8({BOTH})", np.minimum(A.view(np.uint8).astype(int) << B, 255)),
        (f"vector.reverse.v4i8({VECTOR} %a)", A[:, ::-1]),
    ],
)
def test_against_numpy(call, wanted):
    np.testing.assert_array_equal(computed(f"%r = call {VECTOR} @llvm.{call}"), wanted.astype("i1"))


def test_a_saturating_conversion():
    found = computed(f"""%f = sitofp {VECTOR} %a to <4 x float>
    %d = fadd <4 x float> %f, %f
    %r = call {VECTOR} @llvm.fptosi.sat.v4i8.v4f32(<4 x float> %d)""")
    np.testing.assert_array_equal(found, np.clip(2 * A.astype(int), -128, 127))


def test_the_active_lane_mask():
    found = computed(f"""%m = call <4 x i1> @llvm.get.active.lane.mask.v4i1.i32(i32 %t, i32 9)
    %r = zext <4 x i1> %m to {VECTOR}""")
    np.testing.assert_array_equal(found, np.arange(64)[:, None] + np.arange(4) < 9)


def test_a_masked_division_skips_zero_divisors_and_leaves_poison():
    divide = f"%q = call {VECTOR} @llvm.masked.srem.v4i8({BOTH}, <4 x i1> %on)\n"
    found = computed(f"{divide}%r = select <4 x i1> %on, {VECTOR} %q, {VECTOR} %a")
    np.testing.assert_array_equal(found, np.where(B, np.fmod(A, np.maximum(B, 1)), A))
    assert "masked off" in fault(LOADS + divide + store(VECTOR, "%q"), x=A, y=B, out=A.copy())
