"""LDS races, copies and their waits, alias claims, transposed reads and bank conflicts."""

import numpy as np
import pytest
from sim.harness import BARRIER, fault, load, run, store

BARE = "call void @.s.barrier()"
WAVE_FENCE = 'fence syncscope("wavefront") release'
WRITE_MINE = "store i32 %t, L %mine ; 1"
READ_MINE = "%own = load i32, L %mine ; 2"
READ_THEIRS = f"%v = load i32, L %theirs ; 3\n{store('i32', '%v')}"
WRITE_THEIRS = "store i32 0, L %theirs ; 4"


def two_waves(runner, *lines, gfx="gfx950", **keywords):
    """`%mine` is a word of the lane's own, and `%theirs` that of its twin in the other wave."""
    wave = 64 if gfx.startswith("gfx9") else 32
    out, x = np.zeros(2 * wave, np.int32), np.arange(2 * wave, dtype=np.int32)
    prologue = f"""%mine = getelementptr i32, L @lds, i32 %t
        %twin = xor i32 %t, {wave}
        %theirs = getelementptr i32, L @lds, i32 %twin
        %leader = call i32 @.readfirstlane.i32(i32 %t)
        %row = getelementptr i32, L @lds, i32 %leader
        %source = getelementptr i32, G %x, i32 %t"""
    body = "\n".join([prologue, *lines])
    result = runner(body, gfx=gfx, threads=2 * wave, groups=3, lds=2048, out=out, x=x, **keywords)
    if runner is run and READ_THEIRS in lines:
        np.testing.assert_array_equal(out, x ^ wave)
    return result


def waitcnt(vmcnt=63, lgkmcnt=15):
    return f"call void @.s.waitcnt(i32 {vmcnt & 15 | vmcnt >> 4 << 14 | 0x70 | lgkmcnt << 8})"


def wait(counter, count=0):
    return f"call void @.s.wait.{counter}(i16 {count})"


def test_out_of_range_and_never_written():
    assert "lane 63: the 4-byte write at LDS byte 252 is out of range" in fault(
        f"%mine = getelementptr i32, L @lds, i32 %t\n{WRITE_MINE}", lds=255
    )
    assert "out of range" in fault("%v = load i8, L getelementptr (i8, L @lds, i32 -1)", lds=16)
    assert "read of LDS byte 2 finds memory that nothing has written" in fault(
        "store i16 0, L @lds\n%v = load i32, L @lds", lds=16
    )
    assert "needs 65537 bytes of LDS" in fault("store i8 0, L @lds", gfx="gfx942", lds=65537)


@pytest.mark.parametrize(
    ("gfx", "between"),
    [
        ("gfx950", [BARRIER]),
        ("gfx950", [WAVE_FENCE, waitcnt(lgkmcnt=0), BARE]),
        ("gfx1100", [WAVE_FENCE, "call void @.s.waitcnt(i32 64519)", BARE]),
        ("gfx1250", [wait("dscnt"), WAVE_FENCE, BARE]),
        (
            "gfx1201",
            [
                'fence syncscope("agent") acq_rel',
                "call void @.s.barrier.signal(i32 -1)",
                "call void @.s.barrier.wait(i16 -1)",
            ],
        ),
    ],
)
def test_a_barrier_orders_finished_accesses(gfx, between):
    two_waves(run, WRITE_MINE, READ_MINE, *between, READ_THEIRS, *between, WRITE_MINE, gfx=gfx)


@pytest.mark.parametrize(
    ("gfx", "between"),
    [
        ("gfx950", []),
        ("gfx950", [BARE]),
        ("gfx950", [WAVE_FENCE, BARE]),
        ("gfx950", [waitcnt(lgkmcnt=0), BARE]),
        ("gfx950", [WAVE_FENCE, waitcnt(0, lgkmcnt=1), BARE]),
        ("gfx950", ['fence syncscope("workgroup") release']),
        ("gfx950", [BARE, 'fence syncscope("workgroup") release']),
        ("gfx950", ['fence syncscope("workgroup") acquire', BARE]),
        ("gfx1100", [WAVE_FENCE, "call void @.s.waitcnt(i32 1015)", BARE]),
        ("gfx1250", [WAVE_FENCE, wait("asynccnt"), BARE]),
        ("gfx1201", ["fence release", "call void @.s.barrier.signal(i32 -1)"]),
    ],
)
def test_anything_less_is_a_race(gfx, between):
    message = two_waves(fault, WRITE_MINE, *between, READ_THEIRS, gfx=gfx)
    assert message.startswith("k.py:3: workgroup (0, 0, 0), wave 0, lane 0: this read of LDS byte")
    assert "races with the write by wave 1 at k.py:1" in message
    message = two_waves(fault, WRITE_MINE, *between, WRITE_THEIRS, gfx=gfx)
    assert "k.py:4" in message and "races with the write by wave 1 at k.py:1" in message
    message = two_waves(fault, WRITE_MINE, BARRIER, READ_MINE, *between, WRITE_THEIRS, gfx=gfx)
    assert "k.py:4" in message and "races with the read by wave 1 at k.py:2" in message


def test_a_race_in_one_workgroup_of_a_batch():
    skip = f"""%last = icmp eq i32 %g, 2
        br i1 %last, label %end, label %sync
    sync:
        {BARRIER}
        br label %end
    end:"""
    assert "workgroup (2, 0, 0)" in two_waves(fault, WRITE_MINE, skip, READ_THEIRS)
    pick = "%middle = icmp eq i32 %g, 1\n%p = select i1 %middle, L %theirs, L %mine"
    assert "workgroup (1, 0, 0)" in two_waves(fault, WRITE_MINE, pick, "%v = load i32, L %p")


def test_waves_may_write_neighbouring_bytes():
    bytes_ = "%i = urem i32 %t, 127\n%j = mul i32 %i, 2\n%k = urem i32 %j, 127\n"
    run(f"{bytes_}%p = getelementptr i8, L @lds, i32 %k\nstore i8 1, L %p", threads=127, lds=128)


def test_lanes_of_one_store_may_share_an_address_only_with_the_same_value():
    place = "%lane = and i32 %t, 63\n%p = getelementptr i32, L @lds, i32 %lane"
    two_waves(
        run, place, "store i32 %lane, L %p", "store i32 %g, L getelementptr (i8, L @lds, i32 512)"
    )
    assert "races with another lane" in two_waves(fault, place, "store i32 %t, L %p")
    assert "races with another lane" in fault("store i32 %t, L @lds", lds=4)


def direct_copy(offset=0, tail=" ; 5"):
    """A copy of `x`, to `offset` bytes into LDS."""
    return f"""%from{offset} = getelementptr i8, G %source, i32 {-offset}
        call void @.global.load.lds(G %from{offset}, L %row, i32 4, i32 {offset}, i32 0){tail}"""


def test_direct_copies_finish_in_order():
    first, second, other = direct_copy(), direct_copy(512), load("other", "i32", "x")
    two_waves(run, first, BARRIER, READ_THEIRS)
    two_waves(run, first, waitcnt(0), READ_MINE)
    two_waves(run, first, second, waitcnt(1), BARE, READ_THEIRS, waitcnt(0))
    two_waves(run, first, other, waitcnt(1), BARE, READ_THEIRS)
    early = "comes before wave {} has waited for its copy at k.py:5"
    assert early.format(0) in two_waves(fault, first, READ_MINE)
    assert early.format(1) in two_waves(fault, second, first, waitcnt(1), BARE, READ_THEIRS)
    assert early.format(1) in two_waves(fault, other, first, waitcnt(1), BARE, READ_THEIRS)
    assert early.format(1) in two_waves(fault, first, second, waitcnt(16), BARE, READ_THEIRS)
    assert "races with the copy by wave 1" in two_waves(fault, first, BARE, waitcnt(0), READ_THEIRS)
    assert "k.py:5: workgroup (0, 0, 0), wave 0: this copy to LDS is still in flight" in two_waves(
        fault, first
    )


@pytest.mark.parametrize(("size", "spacing"), [(2, 4), (4, 4), (12, 16), (16, 16)])
def test_buffer_copies_place_lanes_and_fill_with_zeros(size, spacing):
    x, out = np.arange(1024).astype(np.uint8), np.zeros((64, 16), np.uint8)
    body = f"""%r = call ptr addrspace(8) @.make.buffer.rsrc.p1(G %x, i16 0, i32 512, i32 159744)
        %reversed = xor i32 %t, 63
        %o = mul i32 %reversed, 16
        call void @.raw.ptr.buffer.load.lds(ptr addrspace(8) %r, L @lds, i32 {size}, i32 %o, \
i32 3, i32 32, i32 0)
        {waitcnt(0)}
        %p = getelementptr [{spacing} x i8], L getelementptr (i8, L @lds, i32 32), i32 %t
        %v = load <{max(size, 4)} x i8>, L %p
        %q = getelementptr [16 x i8], G %out, i32 %t
        store <{max(size, 4)} x i8> %v, G %q, align 1"""
    run(body, lds=2048, x=x, out=out)
    expected = np.zeros_like(out)
    for lane in range(34, 64):
        expected[lane, :size] = x[(63 - lane) * 16 + 35 :][:size]
    np.testing.assert_array_equal(out, expected)
    if size > 4:
        assert "gfx942 cannot copy" in fault(body, gfx="gfx942", lds=2048, x=x, out=out)


def test_a_direct_copy_takes_one_lds_pointer_per_wave():
    copy = "call void @.global.load.lds(G %source, L %mine, i32 4, i32 0, i32 0)"
    assert "lane 1: the LDS pointer differs between lanes" in two_waves(fault, copy)


ASYNC_COPY = "call void @.global.load.async.to.lds.b32(G %source, L %mine, i32 0, i32 0) ; 5"


def test_no_fence_waits_for_an_async_copy():
    two_waves(run, ASYNC_COPY, wait("asynccnt"), BARE, READ_THEIRS, gfx="gfx1250")
    for between in [BARRIER], [wait("tensorcnt"), BARRIER], [wait("asynccnt", 1), BARRIER]:
        message = two_waves(fault, ASYNC_COPY, *between, READ_THEIRS, gfx="gfx1250")
        assert "comes before wave 1 has waited" in message and "wait on asynccnt" in message
    assert "gfx1201 does not have" in two_waves(fault, ASYNC_COPY, gfx="gfx1201")


def test_a_refill_needs_the_reads_to_have_finished():
    filled, refill = [WRITE_MINE, BARRIER], [ASYNC_COPY, wait("asynccnt")]
    two_waves(run, *filled, READ_THEIRS, BARRIER, *refill, gfx="gfx1250")
    two_waves(run, *filled, READ_MINE, wait("dscnt"), *refill, gfx="gfx1250")
    only_copies = [WAVE_FENCE, wait("asynccnt"), BARE]
    message = two_waves(fault, *filled, READ_THEIRS, *only_copies, *refill, gfx="gfx1250")
    assert "this refill of LDS byte 0 races with the read by wave 1 at k.py:3" in message
    message = two_waves(fault, *filled, READ_MINE, *refill, gfx="gfx1250")
    assert "races with the read by wave 0 at k.py:2" in message


def test_alias_claims_hold_within_one_declaration():
    scopes = {"extra": "!20 = !{!21}\n!21 = distinct !{!21, !22}\n!22 = distinct !{!22}"}
    declare = "call void @llvm.experimental.noalias.scope.decl(metadata !20)"
    copy = direct_copy(tail=", !alias.scope !20 ; 5") + "\n" + waitcnt(0)
    read = "%own = load i32, L %mine, !noalias !20 ; 6\n" + waitcnt(lgkmcnt=0)
    two_waves(run, declare, copy, declare, read, **scopes)
    two_waves(run, WRITE_MINE, declare, read, declare, copy, **scopes)
    message = two_waves(fault, declare, copy, read, **scopes)
    assert "k.py:6" in message and "the access at k.py:5, against their noalias claim" in message
    assert "at k.py:6, against" in two_waves(fault, WRITE_MINE, declare, read, copy, **scopes)


def tensor_copy(x, rows, columns, *, control=0, pad=None, llvm=22, count=1, waits=True):
    """Wave `w` copies a 4x16 tile from row `4 * w` of the 2-byte `x` to LDS byte `256 * w`."""
    control |= 1 << 16 | (1 << 20 | pad[0] << 22 | pad[1] << 25 if pad else 0)
    rest = ["<4 x i32> zeroinitializer"] * 2 + ["<8 x i32> zeroinitializer"] * (llvm == 23)
    group = [control, columns << 16, 0, 16 << 16, 4, x.strides[0] // 2, 0, 0]
    return f"""%w = lshr i32 %t, 5
        %mine = getelementptr <2 x i32>, L @lds, i32 %t
        store <2 x i32> splat (i32 -1), L %mine
        {BARRIER}
        %tile = getelementptr [{4 * x.strides[0]} x i8], G %x, i32 %w
        %address = ptrtoint G %tile to i64
        %typed = or i64 %address, {1 << 63}
        %wide = insertelement <2 x i64> <i64 {count}, i64 0>, i64 %typed, i32 1
        %words = bitcast <2 x i64> %wide to <4 x i32>
        %to = shl i32 %w, 8
        %g0 = insertelement <4 x i32> %words, i32 %to, i32 1
        %above = shl i32 %w, 2
        %left = sub i32 {rows}, %above
        %field = shl i32 %left, 16
        %g1 = insertelement <8 x i32> <{", ".join(f"i32 {n}" for n in group)}>, i32 %field, i32 2
        call void @.tensor.load.to.lds(<4 x i32> %g0, <8 x i32> %g1, {", ".join(rest)}, i32 0) ; 7
        {wait("tensorcnt" if waits else "asynccnt")}
        {BARRIER}
        %v = load <2 x i32>, L %mine
        {store("<2 x i32>", "%v")}"""


@pytest.mark.parametrize("llvm", [22, 23])
@pytest.mark.parametrize(("rows", "columns"), [(8, 16), (6, 13), (4, 40)])
@pytest.mark.parametrize(("pad", "pitch"), [(None, 16), ((2, 3), 24), ((2, 1), 20)])
def test_tensor_copies_pad_and_fill(llvm, rows, columns, pad, pitch):
    x = np.arange(1, 401, dtype=np.int16).reshape(8, 50)[:rows, :columns]
    out = np.zeros((2, 128), np.int16)
    body = tensor_copy(x, rows, columns, pad=pad, llvm=llvm)
    run(body, gfx="gfx1250", threads=64, groups=2, lds=512, x=x, out=out)
    filled, expected = np.pad(x, ((0, 8), (0, 16))), np.full_like(out, -1)
    for row in range(8):
        expected[row // 4, row % 4 * pitch :][:16] = filled[row, :16]
    np.testing.assert_array_equal(out, expected)


def test_tensor_copy_faults():
    x, out = np.ones((7, 16), np.int16), np.zeros(256, np.int16)
    launch = {"gfx": "gfx1250", "threads": 64, "lds": 512, "x": x, "out": out}
    assert "wave 1: the 16-byte load is outside x" in fault(tensor_copy(x, 8, 16), **launch)
    assert "wait on tensorcnt" in fault(tensor_copy(x, 7, 16, waits=False), **launch)
    assert "iteration must be 0" in fault(tensor_copy(x, 7, 16, control=1 << 19), **launch)
    assert "out of range" in fault(tensor_copy(x, 7, 16, pad=(2, 15)), **launch)
    assert "both be zero, or neither" in fault(tensor_copy(x, 7, 16, pad=(2, 0)), **launch)
    run(tensor_copy(x, 8, 16, count=0), **launch)
    assert (out == -1).all()


def transposed_read(name, type, size):
    return f"""%mine = getelementptr {type}, L @lds, i32 %t
        {load("v", type, "x")}
        store {type} %v, L %mine
        {load("offset", "i32", "offsets")}
        %p = getelementptr i8, L @lds, i32 %offset
        %go = icmp ult i32 %t, {size}
        br i1 %go, label %read, label %end
    read:
        %w = call {type} @.{name}(L %p)
        {store(type, "%w")}
        br label %end
    end:"""


# For lane `n` of each 16: the row and the first column that it addresses in a 16-column block.
@pytest.mark.parametrize(
    ("gfx", "name", "type", "dtype", "rows", "place"),
    [
        ("gfx950", "ds.read.tr16.b64.v4i16", "<4 x i16>", "u2", 4, lambda n: (n // 4, n % 4 * 4)),
        ("gfx950", "ds.read.tr8.b64.v2i32", "<2 x i32>", "u1", 8, lambda n: (n // 2, n % 2 * 8)),
        ("gfx1250", "ds.load.tr16.b128.v8f16", "<8 x half>", "u2", 8, lambda n: (n % 8, n & 8)),
        (
            *("gfx1250", "ds.load.tr8.b64.v2i32", "<2 x i32>", "u1", 8),
            lambda n: (n % 4 + n // 8 * 4, n // 4 % 2 * 8),
        ),
    ],
)
def test_transposed_reads_give_each_lane_a_column(gfx, name, type, dtype, rows, place):
    lanes = np.arange(64 if gfx == "gfx950" else 32)
    x = np.random.default_rng(0).integers(0, 255, (len(lanes) // 16, rows, 16)).astype(dtype)
    row, column = place(lanes % 16)
    offsets = (np.ravel_multi_index((lanes // 16, row, column), x.shape) * x.itemsize).astype("i4")
    out = np.zeros_like(x.swapaxes(1, 2), order="C")
    launch = {"gfx": gfx, "lds": x.nbytes, "x": x, "out": out, "offsets": offsets}
    run(transposed_read(name, type, 64), **launch)
    np.testing.assert_array_equal(out, x.swapaxes(1, 2))
    assert "lane 16: this lane is inactive" in fault(transposed_read(name, type, 16), **launch)


def conflicts(gfx, type, offsets):
    body = f"""{load("offset", "i32", "offsets")}
        %p = getelementptr i8, L @lds, i32 %offset
        store {type} zeroinitializer, L %p ; 1
        %v = load {type}, L %p ; 2"""
    offsets = np.array(offsets, np.int32)
    return run(body, gfx=gfx, groups=2, lds=16384, options={"count": True}, offsets=offsets)


def test_bank_conflicts():
    lanes = np.arange(64)
    for offsets, extra in (4 * lanes, 0), (0 * lanes, 0), (8 * lanes, 2), (128 * lanes, 62):
        report = conflicts("gfx942", "i32", offsets)
        assert (report.reads.lds_accesses, report.reads.lds_conflict_cycles) == (2, 2 * extra)
        assert report.writes.lds_conflict_cycles == 2 * extra


def test_bank_conflicts_use_the_real_lane_groups():
    # Lanes 0-3 are served with 20-23 and not with 4-7, when they read 16 bytes on gfx942.
    offsets = 16 * np.arange(64)
    offsets[4:8], offsets[16:20] = offsets[16:20].copy(), offsets[4:8].copy()
    report = conflicts("gfx942", "<4 x i32>", offsets)
    assert (report.reads.lds_conflict_cycles, report.writes.lds_conflict_cycles) == (0, 4)
    assert str(report).splitlines()[:3] == [
        "line            LDS accesses  conflict cycles  global accesses  transactions",
        "k.py:1   write             2               4*                0             0",
        "k.py:2   read              2               0                 0             0",
    ]
    assert not report.read_phases_assumed
    assert conflicts("gfx1250", "i32", offsets[:32]).read_phases_assumed
