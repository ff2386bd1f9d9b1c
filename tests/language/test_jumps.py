"""`break`, `continue` and a loop's `else`. test_random_python.py mixes them with all the rest."""

from types import SimpleNamespace

import numpy as np
import pytest
from language.support import define, small_integers

import rocke as rk

IN_PYTHON = SimpleNamespace(static_range=range, store=lambda out, at, x: out.__setitem__(at, x))


def function(body, parameters="out, a, b, c"):
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    return f"def program({parameters}):\n{lines}"


def kernel(body, parameters="out, a, b, c"):
    return rk.kernel(define(function(body, parameters), {"rk": rk})["program"])


COUNTING = """
count = 0
for i in range(a, b, c):
    count += 1
    if count == 5:
        break
else:
    count += 100
rk.store(out, 0, count)
if count % 100:
    rk.store(out, 1, i)
"""
SEARCH = """
j = -1
for i in range(1, 9):
    for j in range(a, i):
        if i * j == b:
            break
    else:
        continue
    break
rk.store(out, 0, i)
rk.store(out, 1, j)
"""
FOREVER = """
steps = 0
while True:
    steps += 1
    if a % 2 == 0:
        a //= 2
        continue
    if a == 1 or steps > b:
        break
    a = 3 * a + c
rk.store(out, 0, steps)
rk.store(out, 1, a)
"""
UNROLLED = """
for name, k in zip("wxyz", (2, 3, 5, 7)):
    if k == 3:
        continue
    if a % k == 0:
        if b > k:
            return
        break
    if c == k:
        continue
    rk.store(out, 0, k + len(name))
else:
    k = -1
rk.store(out, 1, k)
"""
TOP = 2**31 - 1
BOUNDS = [(0, 9, 1), (0, 4, 1), (3, 3, 1), (9, 0, -4), (9, 0, 2), (TOP - 9, TOP, 7)]
BOUNDS += [(-TOP, TOP, TOP), (TOP, -TOP - 1, -TOP - 1), (-TOP + 5, -TOP - 1, -4)]


@pytest.mark.targets("gfx942", "gfx1201", "sm_90")
@pytest.mark.parametrize(
    ("body", "calls"),
    [
        (COUNTING, BOUNDS),
        (SEARCH, [(0, 12, 0), (2, 13, 0), (20, 1, 0)]),
        (FOREVER, [(27, 200, 1), (27, 9, 1), (8, 0, 1)]),
        (UNROLLED, [(4, 0, 0), (35, 6, 0), (35, 0, 2), (21, 0, 5), (11, 0, 7)]),
    ],
    ids=["counting", "search", "forever", "unrolled"],
)
def test_as_in_python(target, device, body, calls):
    in_python, compiled = define(function(body), {"rk": IN_PYTHON})["program"], kernel(body)
    for numbers in calls:
        expected, found = np.zeros((2, 2), np.int32)
        in_python(expected, *numbers)
        compiled[1](found, *numbers, target=target, device=device)
        assert found.tolist() == expected.tolist(), numbers


def test_the_variable_of_a_loop_that_has_not_run():
    last, out = kernel("for i in range(a):\n    pass\nrk.store(out, 0, i)"), np.zeros(1, np.int32)
    last[1](out, 5, 0, 0, target="gfx950")
    assert out[0] == 4
    with pytest.raises(rk.ContractError, match="i has no value"):
        last[1](out, 0, 0, 0, target="gfx950")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in (1, 2):\n    if a: break\n    y = i\nrk.store(out, 0, y)", "y is not defined"),
        ("for i in range(a):\n    if b: continue\n    y = i\nc += y", "y is not defined"),
        ("for s in 'xy':\n    if a: break\nc += len(s)", "values of different types"),
        ("for i in range(a):\n    if b: break\n    c = rk.arange(4) * a\n", "different types"),
    ],
)
def test_a_variable_that_a_jump_leaves_unsettled_is_refused(body, message):
    with pytest.raises(rk.CompileError, match=message):
        kernel(body).compile(np.zeros(1, np.int32), 1, 1, 1, target="gfx950")


K_LOOP = """
acc = rk.zeros((128, 128), "fp32")
for k in range(0, a.shape[1], 64):
    {before}
    acc = rk.mma(rk.load(a, (0, k), (128, 64)), rk.load(b, (0, k), (128, 64)).T, acc)
    {after}
rk.store(c, (0, 0), acc)
"""


@pytest.mark.targets("gfx942", "gfx950", "gfx1250", "sm_90")
@pytest.mark.parametrize(
    ("before", "after", "steps"),
    [
        ("pass", "if k >= n: break", [0, 1, 2]),
        ("pass", "if rk.max(acc) > 1.5 * n: break", None),
        ("if k == n: break", "pass", [0, 1]),
        ("if k == n: continue", "pass", [0, 1, 3, 4]),
    ],
)
def test_a_k_loop_is_prefetched_or_says_why_not(target, device, before, after, steps):
    a, b = (small_integers((128, 304), np.float16, seed) for seed in (1, 2))
    parts = [a[:, k : k + 64].astype(float) @ b[:, k : k + 64].T for k in range(0, 304, 64)]
    c, n = np.zeros((128, 128), np.float32), 128 if steps else 200
    if steps is None:
        steps = range(1 + list(np.cumsum(parts, 0).max((1, 2)) > 300).index(True))
        assert 1 < len(steps) < 5
    gemm = kernel(K_LOOP.format(before=before, after=after), "a, b, c, n")
    built = gemm[1](a, b, c, n, target=target, device=device)
    np.testing.assert_array_equal(c, sum(parts[step] for step in steps))
    is_remarked = any("not prefetched" in remark.cause for remark in built.remarks)
    assert is_remarked == (built.manifest["options"]["stages"] == 1)
    assert built.remarks == () or (before != "pass" and target != "sm_90")


def test_a_jump_that_constants_rule_out_costs_nothing():
    args = *np.zeros((2, 128, 256), np.float16), np.zeros((128, 128), np.float32), 1
    plain, jumping = (
        kernel(K_LOOP.format(before=line, after="pass"), "a, b, c, n").compile(
            *args, target="sm_90"
        )
        for line in ("pass", "if a.ndim > 2 and k > n: break")
    )
    assert plain.isa == jumping.isa
