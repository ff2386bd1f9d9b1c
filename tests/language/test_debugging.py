"""`print` and `assert` on run-time values."""

import re
import sys

import ml_dtypes
import numpy as np
import pytest
from language.support import define, spread, window

import rocke as rk
from rocke.errors import CompileError, ContractError, SimulationError
from rocke.runtime import kernel_log


def printed(capsys):
    """Standard output, without the file and the line."""
    return re.sub(r"(?m)^\S+:\d+: ", "", capsys.readouterr().out)


def whole(array):
    return np.array2string(array, 120, threshold=sys.maxsize, floatmode="unique")


@rk.kernel
def show(x, SHAPE: rk.Const):
    print(rk.load(x, (0,) * x.ndim, SHAPE))


@pytest.mark.targets("gfx950", "gfx1201", "sm_90")
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("float32", (37, 45)),
        ("float16", (3, 5, 7)),
        ("float64", (2, 3)),
        ("uint64", (9, 2)),
        ("int8", (2, 130)),
    ],
)
def test_a_tile_prints_whole_and_in_order(target, device, dtype, shape, capsys):
    x = (np.abs(spread(shape[::-1])) * -9).astype(np.int64 if "int" in dtype else dtype)
    x = x.astype(dtype).T[:, 1:]
    show[1](x, shape, target=target, device=device, debug=True)
    expected = window(x, (0,) * x.ndim, shape)
    assert printed(capsys) == f"workgroup (0, 0, 0): \n{whole(expected)}\n"


@pytest.mark.targets("gfx1250")
def test_narrow_and_scaled_tiles_print_their_values(target, device, capsys):
    values = spread((2, 64))
    scaled, narrow = rk.quantize(values, "mxfp4"), values.astype(ml_dtypes.bfloat16)
    for x, expected in (scaled, scaled.dequantize()), (narrow, narrow.astype(np.float32)):
        show[1](x, (2, 64), target=target, device=device, debug=True)
        assert printed(capsys) == f"workgroup (0, 0, 0): \n{whole(expected)}\n"


def chatter(x, n, column, row, load):
    total = x[0] * 0
    for i in range(n + column):
        total += x[i]
        if i % 2 == row:
            print(i, total, i > 1, sep=" {|} ", end="; ")
    print(f"{total:8.3f} {column=} {n:#06x} {n / 7}", (row, [n]), {"n": n}.keys())
    print(f"{n:+d} {total}", "%s%%" % row, str(n) + format(total, ".1e"))  # noqa: UP031
    print(load(x), f"{x.ndim}")


@rk.kernel
def talkative(x, n):
    chatter(x, n, rk.program_id(0), rk.program_id(1), lambda x: rk.load(x, 0, 3) > 1)


@pytest.mark.targets("gfx942", "gfx1100", "sm_90")
def test_prints_as_python_does(target, device, capsys):
    x = np.float32([0.5, 1.25, -3, 8, 100, 7])
    expected = ""
    for row, column in np.ndindex(2, 3):
        chatter(x, 3, column, row, lambda x: x[:3] > 1)
        lines = capsys.readouterr().out.splitlines(keepends=True)
        expected += "".join(f"workgroup ({column}, {row}, 0): {line}" for line in lines)
    built = talkative.compile(x, 3, target=target, debug=True)
    for kernel in built, rk.parse_kernel(built.ir).compile():
        kernel.run((3, 2), x, 3, device=device)
        assert printed(capsys) == expected


@rk.kernel
def checked(x, out, limit):
    group = rk.program_id(0)
    steps = 0
    while steps != limit:
        tile = rk.load(x, (group * 5, 0), (5, 33))
        print(steps)
        assert tile > 0, f"the least is {rk.min(tile):.1f}"
        assert steps < 2
        rk.atomic_add(out, group, 1)
        steps += 1


@pytest.mark.targets("gfx950", "gfx1250", "sm_90")
def test_asserts(target, device, capsys):
    x, out = np.ones((15, 33), np.float32), np.zeros(3, np.int32)
    built = checked.compile(x, out, 2, target=target, debug=True)
    built.run(3, x, out, 2, device=device)
    assert out.tolist() == [2, 2, 2]
    with pytest.raises(
        ContractError, match=r"\(0, 0, 0\): the assertion fails\n +assert steps < 2"
    ):
        built.run(3, x, out, -1, device=device)
    assert out.tolist() == [4, 4, 4]
    x[8, 32], x[9, 0], x[10, 0] = 0, -2.5, -7
    capsys.readouterr()
    message = r"test_debugging.py:\d+:9: workgroup \(1, 0, 0\): .* \[3, 32\]: the least is -2.5\n"
    with pytest.raises(ContractError, match=message):
        built.run(3, x, out, 2, device=device)
    assert re.findall(r"\((\d).*: (\d)", printed(capsys)) == [*map(tuple, ("00", "01", "10", "20"))]


@pytest.mark.parametrize("way", [{"emitter": "hip"}, {"optimize": True}])
def test_the_simulator_needs_no_option(way, capsys):
    x, out = np.ones((5, 33), np.float32), np.zeros(1, np.int32)
    built = checked.compile(x, out, 2, target="gfx942")
    built.simulate(1, x, out, 2, **way)
    assert out[0] == 2 and capsys.readouterr().out.count("workgroup") == 2
    with pytest.raises(ContractError, match="steps < 2"):
        built.simulate(1, x, out, 3, **way)


GEMM = """
@rk.kernel
def gemm(a, b, c):
    acc = rk.zeros((128, 128), "fp32")
    for k in range(0, a.shape[1], 64):
        x = rk.load(a, (0, k), (128, 64))
        acc = rk.mma(x, rk.load(b, (0, k), (128, 64)).T, acc)
        #assert abs(x) < 5 + int(a[0, 0]), int(b[0, 0])
        #if k > 0 and rk.program_id(0) == 0: print(k, acc[:1, :3], x[1, 2])
    rk.store(c, (0, 0), acc)
"""


@pytest.mark.targets("gfx950", "gfx1250", "sm_90")
def test_they_leave_the_code_that_ships_alone(target, capsys):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 128, 128)).astype(np.float16)
    c = np.zeros((128, 128), np.float32)
    noisy = define(GEMM.replace("#", ""), {"rk": rk})["gemm"]
    built = noisy.compile(a, b, c, target=target)
    plain = define(GEMM, {"rk": rk})["gemm"].compile(a, b, c, target=target)
    assert built.isa == plain.isa and built.remarks == () and built.manifest == plain.manifest
    built.run(1, a, b, c)
    np.testing.assert_array_equal(c, a.astype(float) @ b.T)
    assert printed(capsys) == f"workgroup (0, 0, 0): 64 {whole(c[:1, :3])} {a[1, 66]}\n"


@pytest.mark.targets("gfx942", "sm_90")
def test_saved_code_traps_under_debug(target, tmp_path):
    args = np.ones((5, 33), np.float32), np.zeros(1, np.int32), 2
    assert "trap" not in checked.compile(*args, target=target).llvm_ir
    built = checked.compile(*args, target=target, debug=True)
    assert built.manifest["options"]["debug"] is True
    assert rk.parse_kernel(built.ir).compile().isa == built.isa
    with pytest.raises(SimulationError, match="trapped"):
        built._simulate_code((1, 1, 1), built._checked([*args[:2], 3]), "llvm", False)
    with pytest.warns(UserWarning, match="print does nothing in saved code"):
        built.save(tmp_path / "code")


def test_too_much_output_warns(monkeypatch, capsys):
    monkeypatch.setattr(kernel_log, "MAX_PRINTED_WORDS", 25)
    with pytest.warns(RuntimeWarning, match="more than 25 numbers"):
        show[4](np.arange(5), 5, target="gfx950")
    assert printed(capsys).count("[0 1 2 3 4]") == 2


def test_the_builder(capsys):
    x = np.float32([1.5, -2, 3])
    with rk.Builder("built", {"x": x}) as b:
        tile = rk.load(b.parameters[0], 0, 3)
        b.print("{:.2f} and {}", tile, 7)
        b.assert_(tile > 0, "in {}", rk.program_id(0))
    with pytest.raises(ContractError, match=r"at element \[1\]: in 0"):
        b.kernel()[1](x, target="gfx1201")
    assert printed(capsys) == "workgroup (0, 0, 0): [1.50 -2.00 3.00] and 7\n"


def test_constants_print_at_compile_time(capsys):
    source = "@rk.kernel\ndef k(x):\n    print(x.ndim, repr(x[0]), f'{x[0].dtype}')"
    define(source, {"rk": rk})["k"].compile(np.zeros(1, np.float32), target="gfx950")
    assert capsys.readouterr().out == "1 <fp32> fp32\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("print(x)", "cannot show a tensor"),
        ("print(f'{x[0]:d}')", "'d' is not a format for fp32"),
        ("print('%d' % x[0])", "'d' is not a format for fp32"),
        ("print('%*f' % (4, x[0]))", "use an f-string"),
        ("print(x[0], file=sys.stderr)", "standard output"),
        ("print(x[0], step=1)", "step"),
        ("assert x", "the condition is a tensor"),
        ("assert x[0], rk.atomic_add(x, 0, 1.0)", "cannot write to memory"),
        ("assert x.ndim == 2, f'it has {x[0]:.2f}'", "it has <fp32>"),
    ],
)
def test_mistakes(line, message):
    kernel = define(f"@rk.kernel\ndef k(x):\n    {line}", {"rk": rk, "sys": sys})["k"]
    with pytest.raises(CompileError, match=f"(?s)generated.py:3.*{message}"):
        kernel.compile(np.zeros(1, np.float32), target="gfx950")


@pytest.mark.parametrize("text", ["{} {}", "{0}", "{!r}", "{", ""])
def test_a_text_must_suit_its_values(text):
    with pytest.raises(CompileError, match="for each value"), rk.Builder("k", {"n": 1}) as b:
        b.print(text, *b.parameters)


@rk.kernel
def count_under_lock(lock, total, limit):
    while rk.atomic_compare_exchange(lock, 0, 0, 1) != 0:
        pass
    assert total[0] < limit, f"{total[0]} is enough".upper()
    rk.store(total, 0, total[0] + 1)
    rk.atomic_exchange(lock, 0, 0)


@pytest.mark.targets("gfx942", "sm_90")
def test_none_waits_for_a_workgroup_that_failed(target, device):
    lock, total = np.zeros((2, 1), np.int32)
    built = count_under_lock.compile(lock, total, 5, target=target, debug=True)
    built.run(5, lock, total, 5, device=device)
    assert total[0] == 5
    with pytest.raises(ContractError, match="7 IS ENOUGH"):
        built.run(5, lock, total, 7, device=device)


@rk.kernel
def bounded_sum(x, n):
    assert n < 1000
    total = 0
    for i in range(n):
        total += x[i % 4]
    print(total)


@pytest.mark.targets("gfx950")
def test_a_loop_does_not_run_to_a_bound_that_failed(target, device, capsys):
    x = np.int32([1, 20, 300, 4000])
    bounded_sum[1](x, 7, target=target, device=device, debug=True)
    assert printed(capsys) == "workgroup (0, 0, 0): 4642\n"
    with pytest.raises(ContractError, match="n < 1000"):
        bounded_sum[1](x, 2**31 - 1, target=target, device=device, debug=True)


def percent(x, n):
    print("%d%% %-6.2f|%+05i %s %#x %10.3e %-4s|%3d" % (n, x[0], n, "a", n, x[1], n, 7))  # noqa: UP031


def test_percent_formats_are_pythons(capsys):
    x = np.float32([-1.257, 31250])
    percent(x, 42)
    expected = capsys.readouterr().out
    rk.kernel(percent)[1](x, 42, target="gfx950")
    assert printed(capsys) == f"workgroup (0, 0, 0): {expected}"


def test_a_string_for_a_file_shows_types_at_compile_time(capsys):
    source = "@rk.kernel\ndef k(x):\n    print(f'{x[0]!s:4s} of', x.ndim, file=sys.stderr)"
    define(source, {"rk": rk, "sys": sys})["k"].compile(np.zeros(1, np.int32), target="gfx950")
    assert capsys.readouterr() == ("", "<i32> of 1\n")
