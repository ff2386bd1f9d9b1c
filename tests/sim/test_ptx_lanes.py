"""sm_90's lane operations, plain shared memory and launch."""

import numpy as np
import pytest
from sim.harness import load, module, store
from sim.ptx_harness import BARRIER, HOPPER, edited, fault, run

from rocke.errors import InputError
from rocke.sim import launch, parse

LANE = np.arange(32)


def computed(lines, **inputs):
    out = np.zeros(32, np.uint32)
    loads = "\n".join(load(f"{name}.v", "i32", name) for name in inputs)
    run(f"{loads}\n{lines}\n{store('i32', '%r')}", out=out, **inputs)
    return out


@pytest.mark.parametrize(
    ("mode", "selector", "control", "expected"),
    [
        ("bfly", 5, 31, LANE ^ 5),
        ("idx", 39, 31, np.full(32, 7)),
        ("idx", 3, 24 << 8 | 31, LANE // 8 * 8 + 3),  # What CUDA makes of a width of 8.
        ("bfly", 1, 0, np.where(LANE == 1, 0, LANE)),
    ],
)
def test_shuffles(mode, selector, control, expected):
    arguments = f"i32 -1, i32 %t, i32 {selector}, i32 {control}"
    found = computed(f"%r = call i32 @llvm.nvvm.shfl.sync.{mode}.i32({arguments})")
    assert np.array_equal(found, expected)


def test_a_shuffle_needs_the_lanes_of_its_mask():
    body = """%low = icmp ult i32 %t, 16
        br i1 %low, label %some, label %end
    some:
        %r = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 65535, i32 %t, i32 1, i32 31)
        br label %end
    end:"""
    run(body)
    assert "names one that is inactive" in fault(edited(body, "65535", "-1"))
    assert "lane 8: the member mask leaves out" in fault(edited(body, "65535", "255"))


def test_byte_permute():
    a, b, s = np.random.default_rng(0).integers(0, 1 << 32, (3, 32), np.uint32)
    found = computed("%r = call i32 @llvm.nvvm.prmt(i32 %a.v, i32 %b.v, i32 %s.v)", a=a, b=b, s=s)
    for lane in LANE:
        octets = list(a[lane].tobytes() + b[lane].tobytes())
        octets += [255 * (octet > 127) for octet in octets]
        assert found[lane].tobytes() == bytes(octets[s[lane] >> 4 * n & 15] for n in range(4))


@pytest.mark.parametrize(
    ("opcode", "expected"),
    [
        ("ex2", [16, 2**0.25, 1, 0]),
        ("lg2", [2, -2, -np.inf, np.nan]),
        ("rcp", [0.25, 4, np.inf, -1 / 128]),
    ],
)
def test_approximate_functions_flush_denormals(opcode, expected):
    found = computed(
        f"""%f = bitcast i32 %x.v to float
        %y = call float asm "{opcode}.approx.ftz.f32 $0, $1;", "=f,f"(float %f)
        %r = bitcast float %y to i32""",
        x=np.tile(np.float32([4, 0.25, 1e-40, -128]), 8),
    )
    np.testing.assert_array_equal(found.view(np.float32)[:4], np.float32(expected))


EXCHANGE = f"""%mine = getelementptr i32, L @lds, i32 %t
    store i32 %t, L %mine ; 1
    %own = load i32, L %mine
    {BARRIER} ; 2
    %other = xor i32 %t, 1
    %theirs = getelementptr i32, L @lds, i32 %other
    %r = load i32, L %theirs ; 3
    {BARRIER} ; 4
    store i32 %r, L %mine"""


def test_the_lanes_of_one_wave_race_without_a_barrier():
    run(EXCHANGE, lds=128)
    assert "write by wave 0 at k.py:1" in fault(edited(EXCHANGE, f"{BARRIER} ; 2", ""), lds=128)
    assert "read by wave 0 at k.py:3" in fault(edited(EXCHANGE, f"{BARRIER} ; 4", ""), lds=128)


def test_atomics_do_not_race_each_other():
    add = "%old{} = atomicrmw add L @lds, i32 %t monotonic\n"
    body = f"store i32 0, L @lds\n{BARRIER}\n{add.format(1)}{add.format(2)}{BARRIER}"
    body += f"\n%r = load i32, L @lds\n{store('i32', '%r')}"
    run(body, threads=64, lds=4, out=(out := np.zeros(64, np.int32)))
    assert (out == 2 * sum(range(64))).all()


def test_dynamic_lds_has_the_size_of_the_launch():
    assert "lane 31: the 4-byte write at LDS byte 1148 is out of range" in fault(EXCHANGE, lds=124)
    run(EXCHANGE, lds=HOPPER.lds_bytes)
    assert "needs 232449 bytes of LDS" in fault(EXCHANGE, lds=HOPPER.lds_bytes + 1)


def test_a_launch_keeps_to_the_kernels_bounds_and_vendor():
    def bounded(name):
        return lambda text: edited(text, ") !dbg !3", f') "nvvm.{name}"="64" !dbg !3')

    run("", edit=bounded("maxntid"))
    with pytest.raises(InputError, match="1 to 64 threads"):
        run("", edit=bounded("maxntid"), threads=96)
    with pytest.raises(InputError, match="takes 64 threads"):
        run("", edit=bounded("reqntid"))
    with pytest.raises(InputError, match="sm_90 cannot run the amdgpu_kernel"):
        launch(parse(module("", "")), HOPPER, (1, 1, 1), 32, [])
