"""Short functions that a kernel must compute as CPython does, or refuse for the stated reason."""

import collections
import contextlib
import enum
import functools
import hashlib
import itertools
import math
import operator
import queue
import random
import textwrap
import types

import ml_dtypes
import numpy as np
import pytest
from language.support import assert_same_floats, define

import rocke as rk


class Counter:
    def __init__(self):
        self.count = 0

    def tick(self):
        self.count += 1
        return self.count

    @functools.cached_property  # noqa: TID251 - users have it
    def seven(self):
        return 7

    @functools.cached_property  # noqa: TID251
    def history(self):
        return []


def ticker():
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return tick


def forgiving(x):
    try:
        return 1 if x.value > 0 else 2
    except Exception:
        return 3


def fill(items, n):
    for i in range(n):
        items[0] = items[0] + i


class Doubler:
    def floats(self, x):
        return x * 2 if isinstance(x, float) else x

    def by_index(self, items):
        total = 0
        for i in range(len(items)):
            total += items[i]
        return total

    @staticmethod
    def mangled(x):
        __twice = 2 * x
        return __twice if x > 0 else x


@contextlib.contextmanager
def two():
    yield 2.0


def managed():
    with two() as value:
        return value


def outside():
    modules = collections, enum, functools, hashlib, itertools, math, operator, queue, random, types
    return {
        **{module.__name__: module for module in modules},
        **{each.__name__: each for each in (Counter, Doubler, ticker, forgiving, fill, managed)},
        "np": np,
        "Mode": enum.IntFlag("Mode", "A B"),
        "P": collections.namedtuple("P", "x y"),
        "Q": collections.namedtuple("Q", "y x"),
        "COUNTER": Counter(),
        "LOG": [],
        "STEPS": itertools.count(),
        "cached": functools.cache(lambda x: x + 1),
    }


@rk.kernel
def evaluate(out, one, n, x, F: rk.Const):
    rk.store(out, 0, F(n, x) * one)


def function_of(body):
    text = textwrap.indent(body.replace("; ", "\n"), "    ")
    return define(f"def f(n, x):\n{text}\n", outside())["f"]


def in_rocke(function, n, x):
    out = np.zeros(1)
    evaluate[1](out, np.float64(1), n, x, function, target="gfx950")
    return out[0]


AGREE = [
    "return max(x, 2.0, key=abs)",
    "return max([(n, 5), (1, 6)], key=lambda pair: pair[0])[1]",
    "return min(1.0, x * math.nan)",
    "return max(0.0 * x, -0.0 * x)",
    "return min([], default=x)",
    "return 0.0 if n > 0 else -0.0",
    "s = 'a'; return float(f'{0.26:.1f}') + len(f'{s!r}{s:>{5}}')",
    "a = b = [x]; a += [1]; return len(b)",
    "a = b = (x,); a += (1,); return len(b)",
    "a = b = {1}; a |= {2}; return len(b)",
    "a = [0, 0, 0]; at = [0, 1]; a[at.pop()] += 5; return a[1] + 10 * len(at)",
    "g = (i for i in (1, 2)); return sum(g) + sum(g)",
    "k = 1; g = (i * k for i in (1, 2)); k = 10; return sum(g)",
    "fs = [lambda: i for i in (1, 2)]; return fs[0]()",
    "a = [1]; for i in a:;     if i < 4:;         a.append(i + 1); return len(a)",
    "a, *b, c = n, 2, 3, x; return a + b[1] * c",
    "return Mode.A | Mode.B if n in {3, 4} else Mode.A",
    "return 1 if n > 0 and 'text' else 2",
    "u = v = [n]; for i in range(n):;     u[0] += i; return v[0]",
    "a = [n]; fill(a, n); return a[0]",
    "a = [1, 2]; for i, v in enumerate(list(a)):;     if n > i:;         a[i] = v + x; return a[1]",
    "a = [1, 2]; for i, v in enumerate(a):;     if n > 0:;         a[1] = v + 5; return a[1]",
    "a, b = [1], [2]; for i in range(n):;     a[0] += b[0];     a, b = b, a; return a[0] - b[0]",
    "a = [[1, 2], [3]]; row = a[0]; for i in range(n):;     a[0][1] += i; return row[1]",
    "a = [1]; for i in range(n):;     a.append(i);     x += a.pop(); return x",
    "for i in range(n):;     x += cached(2) + COUNTER.seven + Counter().tick(); return x",
    "for i in (1, 2, 3):;     if n == i:;         return 10 * i; return 0",
    "if n > 0:;     if x > 0:;         return 1;     k = 'a'; else:;     k = 'bb'; return len(k)",
    "a, b = [n], [2]; if n > 1:;     return 7; a, b = b, a; b[0] = x; return a[0] + b[0]",
    "a = [n]; if n > 1:;     return 7; a[0] = 'text'; return len(a[0])",
    "a = [1]; def g():;     if n:;         return 1;     a[0] = 5;     return 2; return g() + a[0]",
    "s = 0.1; for i in range(n):;     s = s * 0.3; return s",
    "s = 0; for i in range(n):;     s += int(x * 2**40); return s",
    "return x + 1 / (n + 7)",
    "return int(n + 100000) * int(n + 100000)",
    "return Doubler().by_index([n, x]) + Doubler.mangled(x) + managed()",
    "return " + " and ".join(f"n + {i}" for i in range(40)),
    "return len(globals().get('LOG', 'ab'))",
    "return n * 0.1 or 0.7",
    "return float(np.iinfo(np.int8).max) + int(x * 1e12) // 7",
    "return functools.reduce(lambda a, b: a * b, [n, n, x]) + operator.neg(x)",
]


@pytest.mark.parametrize("body", AGREE)
def test_it_agrees_with_cpython(body):
    function = function_of(body)
    for n, x in ((3, -5.1), (0, 0.3)):
        assert_same_floats(in_rocke(function, n, x), function_of(body)(n, x))


IN_A_LOOP = [
    ("d = collections.deque([1, 2])", "d.rotate()"),
    ("d = collections.OrderedDict(a=1, b=2)", "d.move_to_end('a')"),
    ("d = bytearray(1)", "d[0] = 1"),
    ("d = np.zeros(2)", "d += 1"),
    ("d = {'a': [{1}]}", "d['a'][0].add(2)"),
    ("d = types.SimpleNamespace(a=0)", "setattr(d, 'a', 1)"),
    ("d = Counter()", "d.tick()"),
    ("d = Counter().tick", "d()"),
    ("d = ticker()", "d()"),
    ("d = iter([1, 2, 3])", "next(d)"),
    ("d = (i for i in (1, 2, 3))", "sum(d)"),
    ("d = random.Random(1)", "d.random()"),
    ("a = [0]; d = lambda: a.append(1)", "d()"),
    ("d = [0]", "fill(d, 2)"),
    ("d = hashlib.md5()", "d.update(b'a')"),
    ("d = Counter()", "d.history.append(1)"),
    ("d = queue.SimpleQueue()", "d.put(1)"),
    *(("pass", change) for change in ("COUNTER.tick()", "LOG.append(1)", "next(STEPS)")),
    *(("pass", change) for change in ("random.random()", "np.random.rand()")),
]
FORMS = ("for i in range(n):;     {}", "if n:;     {}", "n and {}", "0 if n else {}")


@pytest.mark.parametrize(("start", "change"), IN_A_LOOP)
def test_a_change_under_run_time_control_is_refused(start, change):
    for form in FORMS[:2] if " = " in change or "+=" in change else FORMS:
        with pytest.raises(rk.CompileError, match=r"changed in place|differs between"):
            in_rocke(function_of(f"{start}; {form.format(change)}; return x"), 3, 1.0)


REFUSED = [
    ("a, b = [1], [2]; c = a if n else b; c[0] = 5; return a[0]", "another name"),
    ("a = b = [1]; for i in range(n):;     b = [2]; a[0] = 5; return b[0]", "another name"),
    (
        "a, b = [1], [1]; for i in range(n):;     a[0] += 1;     x += b[0];     b = a; return x",
        "another name",
    ),
    ("a, b = [1], [1]; c = a if n else b; return c is a", "one object"),
    ("return (P(1, 2) if n else Q(1, 2)).x", "differs between"),
    ("return len([[]] if n else [[], []])", "differs between"),
    ("return forgiving(types.SimpleNamespace(value=x))", "Try"),
    ("return Doubler().floats(x)", "Python class"),
    ("return functools.partial(Doubler.floats, 0)(x)", "Python class"),
    ("return 'n' in locals()", "caller's frame"),
    ("return type(n) is int", "Python class"),
    ("return len('%s' % n)", "become text"),
    ("return len('{}'.format(x))", "become text"),
    ("return dict(a=1, **{'a': 2})['a']", "gets a twice"),
]


@pytest.mark.parametrize(("body", "reason"), REFUSED)
def test_it_is_refused(body, reason):
    with pytest.raises(rk.CompileError, match=reason):
        in_rocke(function_of(body), 3, 1.0)


def is_half(dtype):
    return dtype in {np.float16, np.float32}


def largest(dtype):
    return np.iinfo(dtype).max


def by_name(dtype):
    return NAMES.get(dtype, 0)


NAMES = {"float16": 1}
TYPE_TESTS = [
    ("fp16", "t.dtype == np.float16 and np.dtype('f2') == t.dtype and t.dtype == 'torch.half'"),
    ("fp16", "t.dtype != np.float32 and not t.dtype != 'half' and t.dtype != None"),
    ("fp16", "t.dtype in {np.float16} and {'half': 1}[t.dtype] and {'f16': 1}.get(t.dtype)"),
    ("fp16", "(t.dtype, 1) in {('float16', 1): 0} and 'half' in {t.dtype} and is_half(t.dtype)"),
    ("fp8", "t.dtype == ml_dtypes.float8_e4m3fn and t.format == 'e4m3' and t.format != 'mxfp8'"),
    ("i8", "np.dtype('int64') != t.dtype and np.iinfo(t.dtype).max == 127"),
    ("i8", "largest(t.dtype) == 127 and {t.dtype} <= {'int8', 'u8'} and {t.dtype} & {np.int8}"),
    ("mxfp4", "t.format == 'mxfp4' and t.format in {'fp4_e8m0_32'} and t.format != t.dtype"),
]


@pytest.mark.parametrize(("dtype", "test"), TYPE_TESTS)
def test_a_type_equals_each_of_its_spellings(dtype, test):
    names = {"np": np, "ml_dtypes": ml_dtypes, "is_half": is_half, "largest": largest}
    for prefix in ("", "not "):
        kernel = rk.kernel(define(f"def f(t):\n    assert {prefix}({test})\n", names)["f"])
        try:
            kernel.compile(rk.spec(dtype, (4, 64)), target="gfx950")
        except rk.CompileError as error:
            assert prefix and "assertion fails" in error.fact
        else:
            assert not prefix


def test_a_helper_finds_a_type_under_another_spelling():
    out = np.zeros(1, np.float16)
    rk.kernel(lambda out: rk.store(out, 0, by_name(out.dtype)))[1](out, target="gfx950")
    assert out[0] == 1


def first_row(size):
    block = rk.program_id(0)
    return block * size if block > 1 else 0


def test_a_helper_that_gets_only_constants_may_branch_at_run_time():
    out = np.zeros(12, np.float32)
    rk.kernel(lambda out: rk.store(out, first_row(4), 1.0))[3](out, target="gfx950")
    assert np.flatnonzero(out).tolist() == [0, 8]


def test_the_second_operand_of_and_stores_only_if_it_is_reached():
    @rk.kernel
    def odd(out):
        _ = rk.program_id(0) % 2 and rk.store(out, rk.program_id(0), 1.0)

    out = np.zeros(4, np.float32)
    odd[4](out, target="gfx950")
    assert out.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("guard", ["if t > {i}:; if x[{i}] == 3:; return", "if t == {i}:; return"])
def test_code_grows_in_step_with_early_returns(guard):
    def build(count):
        lines = ["def f(x, out):", "    t = x[0]"]
        for i in range(count):
            steps = guard.format(i=i).split("; ")
            lines += ["    " * depth + step for depth, step in enumerate(steps, 1)]
            lines.append(f"    rk.store(out, 0, {i + 1})")
        kernel = rk.kernel(define("\n".join(lines), {"rk": rk})["f"])
        return kernel.compile(x, out, target="gfx950")

    x, out = np.zeros(64, np.int32), np.zeros(1, np.int32)
    short, long = build(10), build(40)
    assert len(long.llvm_ir) < 5 * len(short.llvm_ir)
    x[0], x[33] = 35, 3
    long.run(1, x, out)
    assert out[0] == (33 if "x[" in guard else 35)
