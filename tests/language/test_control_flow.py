"""Scalar control flow. Each function also runs as the plain Python that it is."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from language.support import TARGETS

import rocke as rk


def collatz(n):
    steps, peak = 0, n
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps, peak = steps + 1, max(peak, n)
    return steps * 1000 + peak


def nested(n):
    total, other = 0, 1
    for i in range(n):
        for j in range(i, -2, -2):
            if 0 < j < 4 and not i % 3:
                total, other = other, total + j
            elif j < 0:
                total += 1
            else:
                k = j
                while k > 2:
                    k, other = k - 3, other + i
    return total * 100 + other


def steps_at_run_time(n):
    total = 0
    for i in range(5, n * 3, n | 1):
        total = total * 3 + i
    for i in range(2**31 - 40, 2**31 - 1, 16):
        total += i % 7
    return total


def early_returns(n):
    if n < 0:
        return -1
    if n % 2:
        if n > 5:
            return n * 2
        n += 100
    return collatz(n)


def lists(n):
    pair, counts = (0, 1), [0, 0, 0]
    for i in range(n):
        pair = pair[1], pair[0] + pair[1]
        for slot in rk.static_range(3):
            if i % 3 == slot:
                counts[slot] += pair[0]
    return sum([count * 10**place for place, count in enumerate(counts)])


def reused_counters(n):
    total = 0
    for i in (1, 2):
        total += i
    for j in range(n):
        for i in range(j):
            total += i
    return total


def short_circuits(n):
    return (n or 7) * 100 + (n and n + 1) + int(n > 2 or n < -1) + divmod(n, 4)[0]


class Pair(NamedTuple):
    low: int
    high: int


def power(x, exponent):
    return 1 if exponent == 0 else x * power(x, exponent - 1)


def named_tuples_and_recursion(n):
    pair = Pair(0, 1)
    if n > 3:
        pair = Pair(n, power(n, 3))
    return pair.high - pair.low


@rk.kernel
def tabulate(out, FUNCTION: rk.Const):
    rk.store(out, rk.program_id(0), FUNCTION(rk.program_id(0) - 3))


FUNCTIONS = (
    *(collatz, nested, steps_at_run_time, early_returns, lists, reused_counters),
    *(short_circuits, named_tuples_and_recursion),
)


@pytest.mark.parametrize(("function", "target"), [*zip(FUNCTIONS, TARGETS * 2, strict=False)])
def test_control_flow_means_what_it_does_in_python(function, target):
    built = tabulate.compile(rk.spec("i32", (14,)), function, target=target)
    for way in [{}, {"optimize": True}] + [{"emitter": "hip"}] * (function is nested):
        out = np.zeros(14, np.int32)
        built.simulate(14, out, **way)
        assert out.tolist() == [function(n) for n in range(-3, 11)]


def test_a_kernel_calls_a_kernel_and_returns_early():
    @rk.kernel
    def put(out, value, SIZE: rk.Const = 4):
        rk.store(out, (rk.program_id(0), 0), rk.full(SIZE, value))

    @rk.kernel
    def outer(out):
        if rk.program_id(0) == 1:
            return
        put(out, rk.program_id(0) + 5, SIZE=3)

    out = np.zeros((3, 4), np.int32)
    outer[3](out, target="gfx942")
    assert out.tolist() == [[5, 5, 5, 0], [0] * 4, [7, 7, 7, 0]]


def test_a_launch_sees_what_changed_outside_the_kernel():
    number, table, settings = 1, {"terms": [10]}, SimpleNamespace(term=100)

    @rk.kernel
    def total(out):
        rk.store(out, 0, number + sum(table["terms"]) + settings.term)

    def launch():
        out = np.zeros(1, np.int32)
        return total[1](out, target="gfx942"), out[0]

    first = launch()
    assert first == launch() and first[1] == 111
    number = 2
    assert launch()[1] == 112
    table["terms"].append(20)
    assert launch()[1] == 132
    settings.term = 300
    assert launch()[1] == 332
