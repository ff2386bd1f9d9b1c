"""Every fact that the compiler derives about an integer, against numpy's wrapping arithmetic."""

import random

import numpy as np
import pytest

from rocke.dtypes import DType
from rocke.ir.builder import IRBuilder, constant
from rocke.ir.lane import I32, Node
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.nodes import Block, Function, Value
from rocke.ir.types import TileType
from rocke.passes.integers import Integers

DTYPES = [DType(f"{sign}{bits}") for sign in "iu" for bits in (8, 16, 32, 64)]
NUMBERS = (0, 1, 2, 3, 4, 7, 12, 16, 31, 48, 64, 96, 1103515245, 2**30, 2**31, 3 << 29, -1, -48)
SAMPLES = 256
OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


def samples(seed, dtype):
    """Small numbers, numbers next to the type's limits, and any others."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    anything = rng.integers(limits.min, limits.max, SAMPLES, dtype, endpoint=True)
    near = rng.integers(0, 100, SAMPLES).astype(dtype)
    return np.choose(
        rng.integers(0, 5, SAMPLES), [anything, near, ~near, near + limits.min, limits.max - near]
    )


class Program:
    """Random scalar IR. Each piece comes with a function that runs it on numpy arrays."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        parameters = [Value(TileType(dtype)) for dtype in DTYPES]
        self.ir = IRBuilder(Block(parameters))
        self.now = {p: samples([seed, at], p.tile.dtype.numpy) for at, p in enumerate(parameters)}
        self.now[self.ir.op("program_id", axis=0)] = samples(seed, np.int32) & 0x7FFFFFFF
        self.seen = []
        self.run = self.block(list(self.now), 25, depth=0)

    def get(self, value):
        if value.constant is None:
            return self.now[value]
        return np.full(SAMPLES, value.constant, value.tile.dtype.numpy)

    def set(self, value, array, live):
        self.now[value] = array
        self.seen.append((value, array[live]))

    def pick(self, scope, dtype, constants=0.4):
        if self.rng.random() < constants:
            return constant(int(np.int64(self.rng.choice(NUMBERS)).astype(dtype.numpy)), dtype)
        return self.rng.choice([value for value in scope if value.tile.dtype is dtype][-3:])

    def block(self, scope, count, depth):
        kinds = [self.binary] * 10 + [self.cast, self.where] + [self.loop] * (depth < 2)
        steps = []
        for _ in range(count):
            dtype = self.rng.choice([DType.I32] * 8 + DTYPES)
            steps.append(self.rng.choice(kinds)(scope, dtype, depth))

        def run(live):
            for step in steps:
                step(live)

        return run

    def define(self, scope, function, name, *operands, **attrs):
        result = self.ir.effect(name, *operands, **attrs).result
        scope.append(result)
        return lambda live: self.set(result, function(*map(self.get, operands)), live)

    def binary(self, scope, dtype, depth):
        name = self.rng.choice(["mul", "mul", "add", "mod", "floordiv", *OPERATIONS])
        operands = self.pick(scope, dtype, 0.1), self.pick(scope, dtype, 0.6)
        return self.define(scope, OPERATIONS[name], name, *operands)

    def cast(self, scope, dtype, depth):
        source, wanted = self.pick(scope, dtype, 0), self.rng.choice([*DTYPES, DType.BOOL])
        there = self.define(scope, lambda x: x.astype(wanted.numpy), "cast", source, dtype=wanted)
        back = self.define(scope, lambda x: x.astype(dtype.numpy), "cast", scope[-1], dtype=dtype)
        return lambda live: (there(live), back(live))

    def where(self, scope, dtype, depth):
        a, b, c = (self.pick(scope, dtype) for _ in range(3))
        compare = self.define(scope, np.less, "lt", a, c)
        choose = self.define(scope, np.where, "where", scope[-1], a, b)
        return lambda live: (compare(live), choose(live))

    def loop(self, scope, dtype, depth):
        bounds = [self.pick(scope, DType.I32) for _ in range(3)]
        initial = self.pick(scope, dtype)
        counter, carried = Value(TileType(DType.I32)), Value(TileType(dtype))
        with self.ir.inside(Block([counter, carried])) as body:
            inner = [*scope, counter, carried]
            run_body = self.block(inner, 4, depth + 1)
            body.yields = [self.pick(inner, dtype, 0)]
        (result,) = self.ir.control("for", [*bounds, initial], [body])
        scope.append(result)

        def run(live):
            """Only the first iterations, which are as good a witness as any."""
            at, stop, step = (self.get(bound).astype(np.int64) for bound in bounds)
            value, running = self.get(initial), live
            for _ in range(4):
                running = running & (np.sign(stop - at) * np.sign(step) > 0)
                self.set(counter, at.astype(np.int32), running)
                self.set(carried, value, running)
                run_body(running)
                value, at = np.where(running, self.get(body.yields[0]), value), at + step
            self.set(result, value, live)

        return run


def check_facts(seed):
    program = Program(seed)
    with np.errstate(all="ignore"):
        program.run(np.ones(SAMPLES, bool))
    integers = Integers(Function("f", program.ir.block, None))
    for value, array in program.seen:
        low, high, known = integers.facts(value)
        for number in map(int, np.unique(array)):
            assert low <= number <= high, (seed, value.op)
            assert number >= 0 or not known.non_negative, (seed, value.op)
            assert number % known.multiple == 0 if known.multiple else number == 0, (seed, value.op)


def test_facts_hold_when_arithmetic_wraps():
    for seed in range(300):
        check_facts(seed)


@pytest.mark.parametrize(
    ("steps", "multiple", "non_negative", "nominal_multiple"),
    [
        ([("mul", 48)], 16, False, 48),
        ([("mod", 1000), ("mul", 48)], 48, True, 48),
        ([("floordiv", 96), ("mul", 96)], 96, True, 96),
        ([("floordiv", 64), ("add", 1), ("mul", 64)], 64, False, 64),
        ([("mul", 48), ("floordiv", 3)], 1, False, 16),
        ([("mul", 1 << 20), ("mul", 3 << 20)], 1 << 32, False, 3 << 40),
    ],
)
def test_facts_are_kept_where_they_hold(steps, multiple, non_negative, nominal_multiple):
    ir = IRBuilder()
    value = ir.op("program_id", axis=0)
    for name, number in steps:
        value = ir.op(name, value, number)
    known = Integers(Function("f", ir.block, None))[value]
    assert known == (multiple, non_negative, nominal_multiple, True)


def test_low_bits_that_lanes_know_to_be_zero():
    rng = random.Random(0)
    for seed in range(100):
        b, parameter = LaneBuilder(), Node("parameter", I32)
        pairs = [(parameter, samples(seed, np.uint32))]
        for _ in range(20):
            name = rng.choice(["add", "sub", "mul", "mul", "and", "or", "shl"])
            number = rng.randrange(32) if name == "shl" else rng.choice(NUMBERS) % 2**32
            (left, x), (right, y) = rng.choice(pairs), rng.choice(pairs)
            if name == "shl" or rng.random() < 0.5:
                right, y = b.bits(number), np.uint32(number)
            node, array = b.integer(name, left, right), OPERATIONS[name](x, y)
            assert not (array & ((1 << min(node.zeros, 32)) - 1)).any()
            pairs.append((node, array))
