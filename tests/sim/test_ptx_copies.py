"""sm_90's tensor copies, mbarriers and barriers, each check with a planted fault."""

import numpy as np
import pytest
from sim.harness import optimised
from sim.ptx_harness import BARRIER, COMMIT, FENCE, PROXY_FENCE, WAIT, aligned, edited, fault, run
from sim.test_ptx_matrix import TRITON, in_registers, spanned

from rocke.errors import InputError
from rocke.sim import Buffer, TensorMap

INIT = "ptx mbarrier.init.shared::cta.b64 [$0], $1; |"
INIT_FENCE = "ptx fence.mbarrier_init.release.cluster; |"
INVALIDATE = "ptx mbarrier.inval.shared::cta.b64 [$0]; |"
EXPECT = "ptx mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1; |"
ARRIVE = "ptx mbarrier.arrive.shared::cta.b64 _, [$0]; |"
TRY_WAIT = "mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1;"
AWAIT = f"ptx {{ .reg .pred p; again: {TRY_WAIT} @!p bra again; }} |"
WAVE_BARRIER = "call void @llvm.nvvm.bar.warp.sync(i32 -1)"


def copy(destination, corner, mbarrier):
    rank, places = len(corner), ", ".join(f"${2 + n}" for n in range(len(corner)))
    opcode = (
        f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
    )
    starts = ", ".join(f"i32 {start}" for start in corner)
    arguments = f"i32 {destination}, ptr %map, {starts}, i32 {mbarrier}"
    return f"ptx {opcode} [$0], [$1, {{{places}}}], [${2 + rank}]; | {arguments} ; 1"


def when(condition, label, *lines):
    branch = f"br i1 {condition}, label %{label}, label %{label}.end\n{label}:"
    return "\n".join([branch, *lines, f"br label %{label}.end\n{label}.end:"])


def tensor_map(array, box, swizzle=0):
    dims, strides = array.shape[::-1], array.strides[-2::-1]
    return TensorMap(Buffer("x", array), array.itemsize, dims, strides, box, swizzle)


def one_box(corner, size):
    """Thread 0 copies a box, and then 64 threads write it out as it lies in LDS."""
    vector = f"<{size // 64} x i8>"
    return f"""%full = add i32 %lds, {size}
        %first = icmp eq i32 %t, 0
        {when("%first", "open", f"{INIT} i32 %full, i32 1", INIT_FENCE)}
        {BARRIER} ; 5
        {when("%first", "fill", f"{EXPECT} i32 %full, i32 {size}", copy("%lds", corner, "%full"))}
        {AWAIT} i32 %full, i32 0 ; 2
        %p = getelementptr [{size // 64} x i8], L @lds, i32 %t
        %x = load {vector}, L %p, align 1 ; 3
        %o = getelementptr [{size // 64} x i8], G %out, i32 %t
        store {vector} %x, G %o, align 1"""


def landed(map, corner):
    out = np.zeros(map.box[::-1], map.buffer.array.dtype)
    run(one_box(corner, out.nbytes), threads=64, lds=out.nbytes + 8, map=map, out=out)
    return out


@pytest.mark.parametrize(
    ("shape", "box", "corner"),
    [
        ((21,), (32,), (8,)),
        ((9, 21), (16, 8), (8, 3)),
        ((9, 21), (32, 8), (-8, -2)),
        ((9, 21), (16, 8), (2**31 - 8, -(2**31))),
        ((0, 21), (16, 8), (0, 0)),
        ((4, 5, 19), (24, 4, 2), (0, 3, -1)),
        ((3, 2, 4, 5, 8), (8, 3, 2, 2, 2), (0, 3, 1, 0, 2)),
    ],
)
def test_a_box_lands_innermost_first_with_zeros_outside(shape, box, corner):
    padded = np.arange(1, 1 + np.prod(shape[:-1], dtype=int) * 24, dtype=np.uint16)
    x = aligned(padded.reshape(*shape[:-1], 24))[..., : shape[-1]]
    expected = np.zeros(box[::-1], np.uint16)
    for index in np.ndindex(expected.shape):
        source = np.add(index, corner[::-1])
        if ((source >= 0) & (source < shape)).all():
            expected[index] = x[tuple(source)]
    assert np.array_equal(landed(tensor_map(x, box), corner), expected)


@pytest.mark.parametrize("case", TRITON["shared_b_64x128"][::2], ids=lambda c: c["swizzle_bytes"])
def test_a_swizzled_box_lands_in_tritons_layout(case):
    x, span = aligned(np.arange(64 * 128, dtype=np.uint16).reshape(64, 128)), case["swizzle_bytes"]
    out = landed(tensor_map(x, (span // 2, 16), span), (0, 0)).ravel()
    assert np.array_equal(out, x[spanned(case["offset"])][: out.size])


X = aligned(np.arange(1024, dtype=np.uint16).reshape(16, 64))
WAITS = f"{AWAIT} i32 %full, i32 0 ; 2"
EXPECTS, COPIES = f"{EXPECT} i32 %full, i32 1024", copy("%lds", (0, 0), "%full")
READS = "%x = load <16 x i8>, L %p, align 1 ; 3"
CLOSES = when("%first", "close", f"{INVALIDATE} i32 %full")
STORES = "%q = getelementptr i32, L @lds, i32 %t\nstore i32 %t, L %q ; 4"
AGAIN = when("%first", "again", EXPECTS)
SMALL_LAUNCH = {"threads": 64, "lds": 3072, "map": tensor_map(X, (64, 8), 128), "out": X.copy()}


@pytest.mark.parametrize(
    "edits",
    [
        (WAITS, f"{when('%first', 'one', WAITS)}\n{BARRIER}"),
        (f"{EXPECTS}\n{COPIES}", f"{COPIES}\n{EXPECTS}"),
        (INIT_FENCE, PROXY_FENCE),
        ("i32 1024", "i32 2048", COPIES, f"{COPIES}\n{COPIES}"),
        (READS, f"{READS}\n{BARRIER}\n{CLOSES}"),
        (f"{BARRIER} ; 5", f"{STORES}\n{PROXY_FENCE}\n{BARRIER}"),
    ],
)
def test_sound_variants_of_one_copy(edits):
    run(edited(one_box((0, 0), 1024), *edits), **SMALL_LAUNCH)


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ((WAITS, ""), "k.py:3: workgroup (0, 0, 0), wave 0, lane 0: this read of LDS byte 1024"),
        ((WAITS, BARRIER), "comes before this wave has seen the copy at k.py:1 complete"),
        ((WAITS, when("%first", "one", WAITS)), "wave 1, lane 0: this read"),
        ((WAITS, "", READS, "%x = freeze <16 x i8> poison"), "in flight when the workgroup ends"),
        ((WAITS, CLOSES), "in flight when its mbarrier is invalidated"),
        ((READS, f"{READS}\n{CLOSES}"), "races with the read by wave 1 at k.py:2"),
        (("i32 1024", "i32 1040"), "never end: phase 0 of the mbarrier at LDS byte 2048 lacks 0"),
        (
            ("i32 1024", "i32 2048", COPIES, f"{COPIES}\n{copy('%lds', (0, 1), '%full')}"),
            "refill of LDS byte 1024 comes before this wave has seen the copy",
        ),
        (("i32 1024", "i32 512"), "copies bring 1024 bytes to the mbarrier"),
        ((COPIES, f"{COPIES}\n{copy(3072, (0, 8), '%full')}"), "copy could count toward phase 0"),
        (("%full, i32 1\n", "%full, i32 2\n"), "lacks 1 of its 2 arrivals"),
        (("%full, i32 1\n", "%full, i32 0\n"), "counts 1 to"),
        (("i32 0 ; 2", "i32 1"), "this wait can never end: phase 1"),
        (("i32 0 ; 2", "i32 2"), "parity of a phase must be 0 or 1"),
        (("br i1 %first, label %fill", "br i1 true, label %fill"), "more than its 1 arrivals"),
        ((READS, f"{READS}\n{AGAIN}\n{ARRIVE} i32 %full"), "gets more than"),
        ((INIT_FENCE, ""), "may not see the initialisation"),
        ((f"{BARRIER} ; 5", ""), "mbarrier operation of LDS byte 2048 races with the write"),
        ((f"{INIT} i32 %full, i32 1", ""), "finds no mbarrier there"),
        ((INIT_FENCE, f"{INIT} i32 %full, i32 1"), "hits a live mbarrier"),
        ((f"{BARRIER} ; 5", f"{STORES}\n{BARRIER}"), "no proxy fence after the store by wave 0"),
        ((f"{BARRIER} ; 5", f"{BARRIER}\n{STORES}"), "refill of LDS byte 1024 races with the"),
        (("%lds, ptr", "1040, ptr"), "16 past the alignment of 128"),
        (("%map, i32 0", "%map, i32 4"), "inner coordinate 4 is not at a multiple of 16 bytes"),
        ((COPIES, copy("%lds", (0, 0, 0), "%full")), "a 3-D copy uses the 2-D map of x"),
        (("ptr %map", "ptr null"), "not to a tensor map"),
        (("@!p bra again;", ""), "only in a loop that retries"),
        ((INIT_FENCE, "ptx fence.sc.cluster; |"), "cannot run the PTX `fence.sc.cluster`"),
    ],
)
def test_planted_faults_around_one_copy(edits, complaint):
    assert complaint in fault(edited(one_box((0, 0), 1024), *edits), **SMALL_LAUNCH)


def test_a_map_that_overstates_its_tensor_is_caught():
    map = TensorMap(Buffer("x", X[:4]), 2, (64, 8), (128,), (64, 8), 128)
    assert "is outside x" in fault(one_box((0, 0), 1024), **SMALL_LAUNCH | {"map": map})


def test_a_map_needs_a_grid_constant():
    with pytest.raises(InputError, match="cannot hold a tensor map"):
        run("", edit=lambda text: edited(text, '"nvvm.grid_constant"', ""), **SMALL_LAUNCH)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"buffer": Buffer("x", X[:, 1:])}, "base is 16-byte aligned"),
        ({"strides_bytes": (120,)}, "strides are multiples of 16"),
        ({"strides_bytes": (-128,)}, "strides are multiples of 16"),
        ({"strides_bytes": (2, 128)}, "one stride fewer"),
        ({"dims": (64, 2**32 + 1)}, "dims are at most"),
        ({"element_bytes": 3}, "elements have"),
        ({"box": (64, 257)}, "box sizes are 1 to 256"),
        ({"box": (4, 8)}, "inner box is a multiple of 16"),
        ({"swizzle_bytes": 16}, "swizzle is 0, 32"),
        ({"swizzle_bytes": 64}, "as wide as the swizzle"),
    ],
)
def test_the_drivers_rules_for_a_map(change, rule):
    with pytest.raises(InputError, match=rule):
        TensorMap(**vars(tensor_map(X, (64, 8))) | change)


def slot(name, step):
    """The stage, mbarriers and parity of a step of a ring of two 1 KiB buffers."""
    return f"""%{name}.stage = and i32 {step}, 1
        %{name}.round = lshr i32 {step}, 1
        %{name}.parity = and i32 %{name}.round, 1
        %{name}.offset = shl i32 %{name}.stage, 10
        %{name}.buffer = add i32 %lds, %{name}.offset
        %{name}.eights = shl i32 %{name}.stage, 3
        %{name}.full = add i32 %{name}.eights, 3072
        %{name}.empty = add i32 %{name}.eights, 3088"""


RESULTS = "{float, float, float, float}"
WGMMA = (
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
    "{$0, $1, $2, $3}, {$8, $9, $10, $11}, $12, 1, 1, 1, 0;"
)
SUMS = "\n".join(f"%s{n} = phi float [0.0, %open.end], [%d{n}, %release.end]" for n in range(4))
NEW_SUMS = "\n".join(f"%d{n} = extractvalue {RESULTS} %d, {n}" for n in range(4))
INITS = [f"{INIT} i32 {3072 + 8 * n}, i32 {count}" for n, count in enumerate([1, 1, 8, 8])]
RELEASE = when("%releases", "release", f"{ARRIVE} i32 %last.empty")
AWAIT_EMPTY = f"{AWAIT} i32 %p.empty, i32 %p.flipped"
AWAIT_FULL = f"{AWAIT} i32 %c.full, i32 %c.parity ; 2"
# One thread of a ninth wave copies 5 + g tiles of B, and two warpgroups sum their columns.
RING = f"""%steps = add i32 %g, 5
    %lane = and i32 %t, 31
    %leads = icmp eq i32 %lane, 0
    %first = icmp eq i32 %t, 256
    {when("%first", "open", *INITS, INIT_FENCE)}
    {BARRIER}
    %consumes = icmp ult i32 %t, 256
    br i1 %consumes, label %consume, label %producer
producer:
    br i1 %first, label %produce, label %end
produce:
    %i = phi i32 [0, %producer], [%i.next, %produce]
    {slot("p", "%i")}
    %p.flipped = xor i32 %p.parity, 1
    {AWAIT_EMPTY}
    {EXPECT} i32 %p.full, i32 1024
    %row = shl i32 %i, 3
    {copy("%p.buffer", (0, "%row"), "%p.full")}
    %i.next = add i32 %i, 1
    %i.more = icmp ult i32 %i.next, %steps
    br i1 %i.more, label %produce, label %end
consume:
    %j = phi i32 [0, %open.end], [%j.next, %release.end]
    {SUMS}
    {slot("c", "%j")}
    {AWAIT_FULL}
    %units = lshr i32 %c.buffer, 4
    %low = zext i32 %units to i64
    %b = or i64 %low, {1 << 62 | 64 << 32}
    {FENCE}
    %d = call {RESULTS} asm sideeffect "{WGMMA}", "=f,=f,=f,=f,0,1,2,3,r,r,r,r,l"\
(float %s0, float %s1, float %s2, float %s3, {"i32 1006648320, " * 4}i64 %b) ; 3
    {NEW_SUMS}
    {COMMIT}
    ptx wgmma.wait_group.sync.aligned 1; |
    %before = sub i32 %j, 1
    {slot("last", "%before")}
    %later = icmp ne i32 %j, 0
    %releases = and i1 %leads, %later
    {RELEASE}
    %j.next = add i32 %j, 1
    %j.more = icmp ult i32 %j.next, %steps
    br i1 %j.more, label %consume, label %finish
finish:
    {WAIT}
    call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 1, i32 256)
    %o = getelementptr [256 x float], G %out, i32 %g, i32 %t
    store float %d1, G %o
    br label %end
end:
    {BARRIER}"""


def ring_launch():
    b = aligned(np.random.default_rng(0).integers(-9, 9, (56, 64)).astype(np.float16))
    out = np.zeros((3, 256), np.float32)
    return {
        "threads": 288,
        "groups": 3,
        "lds": 2080,
        "map": tensor_map(b, (64, 8), 128),
        "out": out,
    }


@pytest.mark.parametrize("edit", [str, optimised], ids=["plain", "optimised"])
def test_a_producer_wave_feeds_two_warpgroups(edit):
    run(RING, edit=edit, **(launch := ring_launch()))
    sums = launch["map"].buffer.array[:, :16].reshape(7, 8, 16).sum(axis=2).cumsum(axis=0)
    for group, out in enumerate(launch["out"]):
        expected = in_registers("c", np.tile(sums[4 + group], (64, 1)))[1::4]
        assert np.array_equal(out, np.tile(expected, 2))


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ((AWAIT_EMPTY, ""), "this arrival could count toward phase 0"),
        (("aligned 1;", "aligned 2;"), "before wave 0 has waited for its wgmma at k.py:3"),
        ((f"{ARRIVE} i32 %last", f"{ARRIVE} i32 %c"), "wait can never end"),
        (("i32 8\n", "i32 4\n"), "gets more than its 4 arrivals"),
        (("i32 %p.flipped", "i32 %p.parity"), "wait can never end"),
        ((AWAIT_FULL, ""), "wgmma's read of LDS byte 1024 finds memory that nothing"),
        (("i32 %c.parity ;", "i32 0 ;"), "could count toward phase 0"),
        ((WAIT, ""), "uses the result of the wgmma at k.py:3"),
        ((FENCE, ""), "has no wgmma.fence"),
        (("i32 1, i32 256", "i32 1, i32 128"), "more than the 4 waves that it expects"),
        (("i32 1, i32 256", "i32 1, i32 288"), "divergent barrier"),
    ],
)
def test_planted_faults_in_the_ring(edits, complaint):
    assert complaint in fault(edited(RING, *edits), **ring_launch())


def handshake(*lines):
    """Two waves with an mbarrier that counts one arrival."""
    start = ["%first = icmp eq i32 %t, 0", "%second = icmp uge i32 %t, 32"]
    start += [when("%first", "open", f"{INIT} i32 2048, i32 1"), BARRIER]
    return "\n".join([*start, *lines])


SIGNAL, SEEN = f"{ARRIVE} i32 2048", f"{AWAIT} i32 2048, i32"


def test_a_phase_may_not_overtake_a_wave_that_waits():
    first, second = when("%first", "a", SIGNAL), when("%first", "b", SIGNAL)
    run(handshake(first, f"{SEEN} 0", BARRIER, second), threads=64, lds=1032)
    message = fault(handshake(first, f"{SEEN} 0", second), threads=64, lds=1032)
    assert "could complete before wave 1 has passed its wait" in message


def test_a_wait_may_not_skip_a_phase():
    twice = when("%first", "a", SIGNAL, f"{SEEN} 0", SIGNAL)
    run(handshake(twice, BARRIER, f"{SEEN} 1"), threads=64, lds=1032)
    assert "could end two phases early" in fault(
        handshake(twice, f"{SEEN} 1"), threads=64, lds=1032
    )


def test_one_lanes_arrival_vouches_for_the_others_only_after_a_wave_barrier():
    reads = when("%second", "r", f"{SEEN} 0", "%x = load i32, L getelementptr (i32, L @lds, i32 5)")
    body = handshake(STORES, WAVE_BARRIER, when("%first", "a", SIGNAL), reads)
    run(body, threads=64, lds=1032)
    message = fault(edited(body, WAVE_BARRIER, ""), threads=64, lds=1032)
    assert "races with the write by wave 0 at k.py:4" in message
