"""Plain and buffer accesses to the caller's arrays."""

import mmap
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from sim.harness import fault, load, run, store

from rocke.catalog import ArchTarget
from rocke.sim import Buffer

RSRC = "ptr addrspace(8)"


def descriptor(pointer, records, gfx="gfx950", flags=None):
    flags = ArchTarget.from_gfx(gfx).buffer_flags if flags is None else flags
    return (
        f"%r = call {RSRC} @.make.buffer.rsrc.p8.p1(G {pointer}, i16 0, i64 {records}, i32 {flags})"
    )


def test_a_load_outside_the_extent_names_the_lane_and_the_index():
    message = fault(load("v", "i32", "x") + " ; 9", groups=2, x=np.zeros((7, 9), np.int32))
    assert message == (
        "k.py:9: workgroup (0, 0, 0), wave 0, lane 63: the 4-byte load is outside x: "
        "byte offset 252, index [7, 0]; x is int32[7, 9]"
    )
    assert "byte offset -4" in fault(load("v", "i32", "x", "-1"), x=np.zeros(9, np.int32)[1:])
    assert "outside x" in fault(load("v", "i8", "x", "0"), x=np.zeros((0, 4)))
    assert "in no buffer" in fault("%v = load i32, G null")


def test_padding_may_be_read_and_not_written():
    rows = np.zeros((8, 10), np.int32)
    run(load("v", "i32", "x"), x=rows[:, :8])
    message = fault(store("i32", 1), out=rows[:, :8])
    assert (
        "lane 8: the 4-byte store writes the padding of out: byte offset 32, index [0, 8]"
        in message
    )
    assert "padding" in fault(store("<3 x i32>", "zeroinitializer", index=2), out=rows[:, :9])
    assert not rows.any()


def test_read_only_buffers():
    assert "out, which is read-only" in fault(
        store("i8", 1), out=Buffer("out", np.zeros(64), False)
    )
    assert "read-only" in fault(store("i8", 1, index=0), out=np.broadcast_to(np.zeros(1), (64,)))


VIEWS = {
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, 1:, ::-2],
    "mixed": lambda a: a.transpose(1, 2, 0)[::2, None, ::-1, 1:3],
    "broadcast": lambda a: as_strided(a, (3, 4, 5), (0, 40, 4)),
    "interleaved": lambda a: as_strided(a, (4, 3), (8, 12)),
    "scalar": lambda a: a[1, 2, 3, ...],
}


@pytest.mark.parametrize("name", VIEWS)
def test_stores_reach_exactly_the_elements_of_a_view(name):
    backing = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
    view = VIEWS[name](backing)
    before, first = view.copy(), int(view.flat[0])
    elements = np.unique(before)
    scatter = f"{load('i', 'i32', 'index')}\n{store('i32', -1, index='%i')}"
    chosen = elements[::2]
    options = {"track_writes": True}
    index = Buffer("index", chosen - first, writable=False)
    report = run(scatter, threads=len(chosen), options=options, out=view, index=index)
    assert np.flatnonzero(backing == -1).tolist() == chosen.tolist()
    assert list(report.unwritten) == ["out"]
    np.testing.assert_array_equal(report.unwritten["out"], ~np.isin(before, chosen))
    for other in np.setdiff1d(np.arange(-1, 121), elements):
        fault(scatter, threads=1, out=view, index=np.array([other - first], np.int32))


def test_a_sparse_4_gib_view_costs_little_memory():
    pitch = 4 << 20
    x = np.ndarray((1024, 1024), np.float32, mmap.mmap(-1, 1024 * pitch), strides=(pitch, 4))
    body = f"""%row = add i32 %t, 960
        %p = getelementptr inbounds [{pitch // 4} x float], G %x, i32 %row, i32 1023
        store float 2.0, G %p"""
    run(body, x=x)
    tracemalloc.start()
    report = run(body, x=x, options={"track_writes": True})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    assert (x[960:, 1023] == 2).all()
    assert str(report) == "x: 1,048,512 of 1,048,576 elements were not written, first [0, 0]"


def test_two_arguments_may_be_the_same_memory_and_lanes_may_pick_between_buffers():
    x, y, out = np.zeros(64, np.int32), np.full(64, -1, np.int32), np.zeros(64, np.int32)
    body = f"""{store("i32", "%t", "alias")}
        %odd = trunc i32 %t to i1
        %from = select i1 %odd, G %x, G %y
        {load("v", "i32", "from")}
        {store("i32", "%v")}"""
    run(body, x=x, alias=x, y=y, out=out)
    assert out.tolist() == [t if t & 1 else -1 for t in range(64)]


def test_alignment_follows_the_real_address():
    x = np.zeros(64, np.uint8)
    aligned = x[-x.ctypes.data % 16 :]
    run("%v = load <4 x i32>, G %x, align 16", x=aligned)
    assert "4 past the alignment of 16" in fault("%v = load i32, G %x, align 16", x=aligned[4:])
    assert "alignment of 2" in fault("store i16 0, G %x, align 2", x=aligned[1:])


@pytest.mark.parametrize(
    ("flags", "there", "back", "is_poison"),
    [
        ("inbounds", 64, -1, False),
        ("inbounds", 65, -2, True),
        ("inbounds", -1, 1, True),
        ("", -1, 1, False),
        ("nusw", -1, 1, False),
        ("nuw", -1, 1, True),
    ],
)
@pytest.mark.parametrize(("space", "base"), [("G", "%x"), ("L", "@lds")])
def test_pointer_claims(flags, there, back, is_poison, space, base):
    body = f"""%p = getelementptr {flags} i8, {space} {base}, i32 {there}
        %q = getelementptr i8, {space} %p, i32 {back}
        store i8 1, {space} %q"""
    x = np.zeros(64, np.uint8)
    if is_poison or (flags, space) == ("nusw", "L"):
        assert f"`getelementptr {flags}` is false" in fault(body, lds=64, x=x)
    else:
        run(body, lds=64, x=x)


def test_a_vector_of_pointers():
    body = """%both = getelementptr inbounds i32, G %x, <2 x i32> <i32 1, i32 3>
        %second = extractelement <2 x G> %both, i32 1
        store i32 7, G %second"""
    x = np.zeros(4, np.int32)
    run(body, x=x)
    assert x.tolist() == [0, 0, 0, 7]


def test_atomics_apply_in_turn_and_return_the_old_values():
    counts, out = np.zeros(3, np.int32), np.zeros(128, np.int32)
    body = f"""%bin = urem i32 %t, 3
        %p = getelementptr i32, G %counts, i32 %bin
        %old = atomicrmw add G %p, i32 2 syncscope("agent") monotonic, align 4
        {store("i32", "%old")}"""
    run(body, threads=128, counts=counts, out=out)
    assert counts.tolist() == [86, 86, 84]
    assert sorted(out[1::3]) == list(range(0, 86, 2))


def test_buffer_atomics_skip_masked_lanes():
    x = np.zeros(2, np.float32)
    body = f"""{descriptor("%x", 8)}
        %part = lshr i32 %t, 4
        %o = shl i32 %part, 2
        %old = call float @.raw.ptr.buffer.atomic.fadd.f32(float 0.5, \
{RSRC} %r, i32 %o, i32 0, i32 0)"""
    run(body, groups=3, x=x)
    assert x.tolist() == [24, 24]


def buffer_load(gfx, records, voffset, soffset=0, flags=None):
    out = np.zeros(4, np.int32)
    body = f"""{descriptor("%x", records, gfx, flags)}
        %v = call <4 x i32> @.raw.ptr.buffer.load.v4i32(\
{RSRC} %r, i32 {voffset}, i32 {soffset}, i32 0)
        {store("<4 x i32>", "%v", index=0)}"""
    run(body, gfx=gfx, x=np.arange(1, 9, dtype=np.int32), out=out)
    return out.tolist()


@pytest.mark.parametrize("gfx", ["gfx942", "gfx1100", "gfx1201", "gfx1250"])
def test_range_checks_differ_by_target(gfx):
    is_gfx9 = gfx == "gfx942"
    assert buffer_load(gfx, 16, 8) == [3, 4, 0, 0]
    assert buffer_load(gfx, 14, 8) == ([3, 4, 0, 0] if is_gfx9 else [3, 0, 0, 0])
    assert buffer_load(gfx, 16, 8, soffset=4) == ([4, 5, 0, 0] if is_gfx9 else [4, 0, 0, 0])
    assert buffer_load(gfx, 2**31 - 1, -(2**31)) == [0, 0, 0, 0]
    assert buffer_load(gfx, 2**32 + 4, 0) == ([1, 2, 3, 4] if gfx == "gfx1250" else [1, 0, 0, 0])
    assert buffer_load(gfx, 32, 1) == [2 << 24, 3 << 24, 4 << 24, 5 << 24]


def test_descriptor_flags():
    assert buffer_load("gfx1100", 0, 0, flags=0x21027000) == [1, 2, 3, 4]
    for gfx, flags in ("gfx1100", 0x27000), ("gfx1250", 1), ("gfx942", 0):
        assert "do not describe a raw buffer" in fault(
            descriptor("%x", 4, gfx, flags), gfx=gfx, x=np.zeros(1)
        )


def test_buffer_stores_drop_masked_lanes_and_check_the_others():
    body = f"""%base = getelementptr i8, G %x, i32 -1000
        {descriptor("%base", 2**31 - 1)}
        %inside = icmp ult i32 %t, %n
        %twice = shl i32 %t, 1
        %o = select i1 %inside, i32 %twice, i32 -2147483648
        %low = trunc i32 %t to i16
        %v = select i1 %inside, i16 %low, i16 poison
        call void @.raw.ptr.buffer.store.i16(i16 %v, {RSRC} %r, i32 %o, i32 1000, i32 0)"""
    x = np.zeros(10, np.int16)
    run(body, x=x, n=10)
    assert x.tolist() == list(range(10))
    assert "lane 10: the 2-byte store is outside x" in fault(body, x=x, n=11)


def test_stack_accesses_are_checked():
    body = """%stack = alloca [8 x i32], align 4, addrspace(5)
        %p = getelementptr i32, ptr addrspace(5) %stack, i32 %t
        store i32 0, ptr addrspace(5) %p"""
    assert "lane 8: the 4-byte access at stack offset 32 is outside" in fault(body)


def test_transactions_are_counted_per_line():
    x = np.zeros(8192, np.uint8)
    body = f"""{load("dense", "i32", "x")} ; 1
        {load("same", "i32", "x", "0")} ; 2
        %p = getelementptr [64 x i8], G %x, i32 %t
        store i8 0, G %p ; 2"""
    report = run(body, groups=3, options={"count": True}, x=x[-x.ctypes.data % 128 :])
    counts = [
        (n.at.line, n.reads.global_transactions, n.writes.global_transactions) for n in report.lines
    ]
    assert counts == [(1, 6, 0), (2, 3, 96)]
    assert (report.reads.global_accesses, report.writes.global_accesses) == (6, 3)
