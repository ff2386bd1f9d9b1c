"""Kernels whose warpgroups have different roles: loader waves, setmaxnreg, numbered barriers."""

import ml_dtypes
import numpy as np
import pytest
from sim.harness import optimised
from sim.ptx_harness import BARRIER, aligned, edited, fault, run
from sim.test_ptx_copies import (
    ARRIVE,
    AWAIT,
    EXPECT,
    INIT,
    INIT_FENCE,
    WAVE_BARRIER,
    copy,
    slot,
    tensor_map,
    when,
)
from sim.test_ptx_lanes import computed

GIVE = "ptx setmaxnreg.dec.sync.aligned.u32 40; |"
TAKE = "ptx setmaxnreg.inc.sync.aligned.u32 232; |"
INITS = [f"{INIT} i32 {3072 + 8 * n}, i32 {count}" for n, count in enumerate([1, 1, 8, 8])]
HINTED_COPY = edited(
    copy("%p.buffer", (0, "%row"), "%p.full"),
    *("::bytes", "::bytes.L2::cache_hint", "[$4];", "[$4], 0x12F0000000000000;"),
)
BY_ENGINE = when("%elected", "fill", f"{EXPECT} i32 %p.full, i32 1024", HINTED_COPY)
BY_STORES = f"""%word = mul i32 %i, 256
    %own = shl i32 %lane, 3
    %from = add i32 %word, %own
    %source = getelementptr i32, G %x, i32 %from
    %words = load <8 x i32>, G %source, align 4
    %to = getelementptr i8, L @lds, i32 %p.offset
    %mine = getelementptr i32, L %to, i32 %own
    store <8 x i32> %words, L %mine, align 16
    {WAVE_BARRIER}
    {when("%elected", "fill", f"{ARRIVE} i32 %p.full")}"""
# The first wave of a third warpgroup loads 5 + g tiles, and 256 threads each sum one word of them.
ROLES = f"""%steps = add i32 %g, 5
    %lane = and i32 %t, 31
    %election = call {{i32, i1}} @llvm.nvvm.elect.sync(i32 -1)
    %elected = extractvalue {{i32, i1}} %election, 1
    %first = icmp eq i32 %t, 256
    {when("%first", "open", "ptx prefetch.tensormap [$0]; | ptr %map", *INITS, INIT_FENCE)}
    {BARRIER}
    %computes = icmp ult i32 %t, 256
    br i1 %computes, label %computer, label %loader
loader:
    {GIVE}
    %loads = icmp ult i32 %t, 288
    br i1 %loads, label %load, label %end
load:
    %i = phi i32 [0, %loader], [%i.next, %fill.end]
    {slot("p", "%i")}
    %p.flipped = xor i32 %p.parity, 1
    {AWAIT} i32 %p.empty, i32 %p.flipped
    %row = shl i32 %i, 3
    {BY_ENGINE}
    {WAVE_BARRIER}
    %i.next = add i32 %i, 1
    %i.more = icmp ult i32 %i.next, %steps
    br i1 %i.more, label %load, label %end
computer:
    {TAKE}
    br label %compute
compute:
    %j = phi i32 [0, %computer], [%j.next, %release.end]
    %sum = phi i32 [0, %computer], [%total, %release.end]
    {slot("c", "%j")}
    {AWAIT} i32 %c.full, i32 %c.parity
    %tile = getelementptr i8, L @lds, i32 %c.offset
    %place = getelementptr i32, L %tile, i32 %t
    %value = load i32, L %place
    %total = add i32 %sum, %value
    {WAVE_BARRIER} ; 7
    {when("%elected", "release", f"{ARRIVE} i32 %c.empty")}
    %j.next = add i32 %j, 1
    %j.more = icmp ult i32 %j.next, %steps
    br i1 %j.more, label %compute, label %finish
finish:
    call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 1, i32 256)
    %o = getelementptr [256 x i32], G %out, i32 %g, i32 %t
    store i32 %total, G %o
    br label %end
end:"""


def roles_launch(resident=1, then=str):
    x = aligned(np.random.default_rng(0).integers(0, 999, (56, 32), np.int32))
    bounds = f'"nvvm.maxntid"="384" "nvvm.minctasm"="{resident}"'
    return {
        "threads": 384,
        "groups": 3,
        "lds": 2080,
        "edit": lambda text: then(edited(text, ") !dbg !3", f") {bounds} !dbg !3")),
        "map": tensor_map(x, (32, 8)),
        "x": x,
        "out": np.zeros((3, 256), np.int32),
    }


@pytest.mark.parametrize("fill", [BY_ENGINE, BY_STORES], ids=["engine", "stores"])
@pytest.mark.parametrize("then", [str, optimised], ids=["plain", "optimised"])
def test_a_loader_warpgroup_feeds_two_others(fill, then):
    run(edited(ROLES, BY_ENGINE, fill), **(launch := roles_launch(then=then)))
    assert np.array_equal(launch["out"], launch["x"].reshape(7, 256).cumsum(axis=0)[4:])


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ((f"{WAVE_BARRIER} ; 7", ""), "races with the read by wave 0"),
        (("u32 232", "u32 240"), "asks for 72 more registers, and 56 are free"),
        ((GIVE, ""), "asks for 64 more registers, and 0 are free"),
        (("u32 232", "u32 228"), "a multiple of 8 from 24 to 256, not 228"),
        (("u32 40", "u32 176"), "cannot go from 168 registers to 176"),
        (("%computes = icmp ult i32 %t, 256", "%computes = icmp ult i32 %t, 224"), "warpgroup do"),
        (("| ptr %map\n", "| ptr null\n"), "prefetch's pointer is not to a tensor map"),
        ((", 0x12F0000000000000", ""), "its operands must have the lengths"),
    ],
)
def test_planted_faults_among_the_roles(edits, complaint):
    assert complaint in fault(edited(ROLES, *edits), **roles_launch())


def test_two_resident_workgroups_start_with_half_the_registers():
    assert "asks for 152 more registers, and 40 are free" in fault(ROLES, **roles_launch(2))


def numbered(kind, number):
    return f"call void @llvm.nvvm.barrier.cta.{kind}.aligned.count(i32 {number}, i32 64)"


def test_an_arrival_publishes_but_does_not_wait():
    write, read = "store i32 7, L @lds", "%x = load i32, L @lds"
    offers = [write, numbered("arrive", 1), numbered("sync", 2), write, numbered("arrive", 1)]
    takes = [numbered("sync", 1), read, numbered("arrive", 2), numbered("sync", 1)]
    body = f"""%low = icmp ult i32 %t, 32
        br i1 %low, label %offer, label %take
    offer:
        {chr(10).join(offers)}
        br label %end
    take:
        {chr(10).join(takes)}
        br label %end
    end:"""
    run(body, threads=64, lds=4)
    no_second_write = edited(body, f"{numbered('sync', 2)}\n{write}", "")
    assert "toward the last use of barrier 1" in fault(no_second_write, threads=64, lds=4)
    early_read = edited(body, f"{numbered('sync', 1)}\n{read}", f"{numbered('arrive', 1)}\n{read}")
    assert "races with the write by wave 0" in fault(early_read, threads=64, lds=4)


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_products_of_pairs_keep_subnormals(name, dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 64)).astype(dtype)
    a[:2], b[:2] = 3 * ml_dtypes.finfo(dtype).smallest_subnormal, (2, 2**14)
    call = f'call i32 asm "mul.rn.{name}x2 $0, $1, $2;", "=r,r,r"(i32 %a.v, i32 %b.v)'
    found = computed(f"%r = {call}", a=a, b=b).view(dtype)
    assert np.array_equal(found, a * b) and found[:2].all()
