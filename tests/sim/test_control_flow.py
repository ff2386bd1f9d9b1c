"""Divergence, reconvergence, barriers, and what a launch refuses."""

import io
import sys

import numpy as np
import pytest
from sim.harness import BARRIER, fault, module, optimised, run, store

from rocke.catalog import ArchTarget
from rocke.errors import ContractError, InputError, SimulationError
from rocke.sim import Buffer, launch, parse, progress

GFX950 = ArchTarget.from_gfx("gfx950")

NESTED_LOOPS = f"""%base = mul i32 %g, 100
    %i = add i32 %base, %t
    %trips = urem i32 %i, 7
    br label %outer
exit:
    %votes = call i64 @.ballot.i64(i1 true)
    %count = call i64 @llvm.ctpop.i64(i64 %votes)
    %present = trunc i64 %count to i32
    %high = mul i32 %present, 1000
    %result = add i32 %high, %sum
    {store("i32", "%result", index="%i")}
    br label %end
outer:
    %n = phi i32 [0, %entry], [%next, %skip], [%next, %inner]
    %sum = phi i32 [0, %entry], [%sum, %skip], [%more, %inner]
    %next = add i32 %n, 1
    %done = icmp uge i32 %n, %trips
    br i1 %done, label %exit, label %choose
choose:
    %kind = and i32 %i, 3
    switch i32 %kind, label %inner [
        i32 0, label %skip
    ]
skip:
    br label %outer
inner:
    %m = phi i32 [0, %choose], [%m1, %inner]
    %part = phi i32 [%sum, %choose], [%more, %inner]
    %more = add i32 %part, %next
    %m1 = add i32 %m, 1
    %again = icmp ult i32 %m1, %kind
    br i1 %again, label %inner, label %outer
end:"""


def test_lanes_take_their_own_paths_and_meet_again():
    out = np.zeros(20_000, np.int32)
    run(NESTED_LOOPS, threads=100, groups=200, out=out)
    i = np.arange(20_000)
    present = np.where(i % 100 < 64, 64, 36)
    np.testing.assert_array_equal(out, 1000 * present + (i & 3) * (i % 7) * (i % 7 + 1) // 2)


def test_lanes_that_continue_early_wait_for_the_rest_of_the_trip():
    body = f"""br label %loop
    loop:
        %n = phi i32 [0, %entry], [%next, %loop], [%next, %rest]
        %next = add i32 %n, 1
        %votes = call i64 @.ballot.i64(i1 true)
        %low = icmp ult i32 %t, 5
        %first = icmp eq i32 %n, 0
        %early = and i1 %low, %first
        br i1 %early, label %loop, label %rest
    rest:
        br i1 %first, label %loop, label %end
    end:
        {store("i64", "%votes")}"""
    out = np.zeros(64, np.int64)
    run(body, out=out)
    assert (out == -1).all()


ROTATE = f"""%mine = getelementptr i32, L @lds, i32 %t
    %t64 = add i32 %t, 64
    %partner = urem i32 %t64, 192
    %theirs = getelementptr i32, L @lds, i32 %partner
    br label %loop
loop:
    %n = phi i32 [0, %entry], [%next, %loop]
    %held = phi i32 [%t, %entry], [%got, %loop]
    store i32 %held, L %mine
    {BARRIER}
    %got = load i32, L %theirs
    {BARRIER}
    %next = add nuw nsw i32 %n, 1
    %again = icmp ult i32 %n, %g
    br i1 %again, label %loop, label %end
end:
    %base = mul i32 %g, 192
    %i = add i32 %base, %t
    {store("i32", "%got", index="%i")}"""


@pytest.mark.parametrize("prepare", [str, optimised])
def test_workgroups_pass_different_numbers_of_barriers(prepare):
    out = np.zeros((5, 192), np.int32)
    launch(
        parse(prepare(module(ROTATE, "G %out", 768))), GFX950, (5, 1, 1), 192, [Buffer("o", out)]
    )
    assert out.tolist() == [[(t + 64 * (g + 1)) % 192 for t in range(192)] for g in range(5)]


def branches(condition, then, otherwise=""):
    return f"""%c = icmp {condition}
        br i1 %c, label %then, label %else
    then:
        {then}
        br label %end
    else:
        {otherwise}
        br label %end
    end:"""


def test_waves_meet_at_different_barrier_instructions():
    place = "%lane = and i32 %t, 63\n%p = getelementptr i32, L @lds, i32 %lane\n"
    consume = f"{BARRIER}\n%v = load i32, L %p\n{store('i32', '%v')}"
    out = np.zeros(64, np.int32)
    body = place + branches("ult i32 %t, 64", consume, f"store i32 %t, L %p\n{BARRIER}")
    run(body, threads=128, groups=2, lds=256, out=out)
    assert out.tolist() == list(range(64, 128))


def test_divergent_barriers():
    barrier = "call void @.s.barrier() ; 8"
    message = fault(branches("ult i32 %t, 64", barrier), threads=128)
    assert message.startswith("k.py:8: workgroup (0, 0, 0), wave 0: divergent barrier")
    assert "wave 1 never arrives" in message
    assert "lane 10: divergent barrier" in fault(branches("ult i32 %t, 10", barrier, barrier))
    run(barrier, threads=70)


def test_step_limit():
    body = """br label %loop
    loop:
        %n = phi i32 [0, %entry], [%next, %loop]
        %next = add i32 %n, 2
        %again = icmp ne i32 %n, %stop
        br i1 %again, label %loop, label %end ; 6
    end:"""
    run(body, stop=400, options={"step_limit": 1000})
    message = fault(body, stop=401, options={"step_limit": 1000})
    assert "k.py:6" in message and "step limit of 1,000" in message


def test_every_workgroup_of_a_three_dimensional_grid_runs_once():
    body = """%y = call i32 @.workgroup.id.y()
        %z = call i32 @.workgroup.id.z()
        %p = getelementptr [3 x [5 x i32]], G %out, i32 %z, i32 %y, i32 %g
        %old = atomicrmw add G %p, i32 1 monotonic"""
    program, out = parse(module(body, "G %out")), np.zeros((2, 3, 5), np.int32)
    launch(program, GFX950, (5, 3, 2), 1024, [Buffer("out", out)])
    launch(program, GFX950, (5, 0, 2), 1024, [Buffer("out", out)])
    assert (out == 1024).all()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%r = va_arg ptr null, i32", "the instruction 'va_arg' is not supported"),
        ("%r = fadd fp128 0.0, 0.0", "the type 'fp128' is not supported"),
        ("%r = add i32 1,", "cannot read `%r = add i32 1,`"),
        ("call void @helper() ; 3", "k.py:3: the simulator cannot call helper\n  inline it"),
        ("call void @.s.sendmsg(i32 1, i32 1)", "cannot call llvm.amdgcn.s.sendmsg"),
        ("call void @.s.wait.dscnt(i16 0)", "gfx950 does not have llvm.amdgcn.s.wait.dscnt"),
        ("call void @.s.waitcnt(i32 %t)", "must be a constant"),
        ('call void asm sideeffect "s_nop 0", ""()', 'cannot run asm "s_nop 0"'),
        ("%r = add i32 %nowhere, 1", "%nowhere is used where it has not been defined"),
        ("%r = add i32 %s, 1\n%s = add i32 1, 1", "%s is used where it has not been defined"),
        ("br label %nowhere\nnext:", "no block %nowhere"),
        ("next:", "does not end in a terminator"),
    ],
)
def test_unsupported_ir_is_a_clear_error(body, words):
    assert words in fault(body)


def test_a_module_needs_one_kernel():
    with pytest.raises(SimulationError, match="one amdgpu_kernel or ptx_kernel, and has 0"):
        parse("define void @f() {\nret void\n}")


@pytest.mark.parametrize(
    ("threads", "args", "words"),
    [
        (64, [], "takes 2 arguments, not 0"),
        (64, [1, 1], "argument 0 has the type ptr addrspace"),
        (64, [Buffer("x", np.zeros(1)), 2**32], "i32, which cannot hold 4294967296"),
        (64, [Buffer("x", np.zeros(1)), 1.5], "cannot hold 1.5"),
        (2048, [Buffer("x", np.zeros(1)), 1], "1 to 1024 threads"),
    ],
)
def test_bad_launches(threads, args, words):
    with pytest.raises(InputError, match=words):
        launch(parse(module("", "G %x, i32 %n")), GFX950, (1, 1, 1), threads, args)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    run("", groups=3)
    assert ("simulating k: 0 of 3 workgroups" in stream.getvalue()) == is_terminal


def test_a_grid_that_the_target_cannot_number_is_refused():
    program, target = parse(module("", "")), ArchTarget.from_gfx("gfx1250")
    with pytest.raises(ContractError, match=r"at most 65535 workgroups .* along axis 1"):
        launch(program, target, (1, 70000, 1), 32, [])
