"""Seeded random programs of the Python that docs/language.md allows, for CPython to run too.

Each method that is registered under a row of that table writes a use of it. Plain integers are
kept small, since they are i32 at run time; typed ones wrap as numpy's do.
"""

import random
from collections import defaultdict

PRELUDE = """\
import collections, enum, functools, types
import numpy as np

class Mode(enum.IntEnum):
    A, B = 1, 2

class Settings:
    bias = 3
    def __init__(self):
        self.step, self.table, self.act = 2, [4, 5, 6], double
    @property
    def twice(self):
        return 2 * self.step
    def shifted(self, x):
        return x + self.step + self.bias + LIMIT
    def __call__(self, x):
        return x + 1 if x > self.step else x - 1

def double(x):
    return 2 * x

def halve(x):
    return x // 2

def triple(x, extra=1):
    return 3 * x + extra

def limit():
    return LIMIT + TABLE["k"][0]

def push(items, x):
    items += [x]

def bump(items, n):
    for _ in range(n):
        items[0] += 1

def guarded(x, y):
    if x > 3:
        if y % 2:
            return x - y
        x += 5
    for bound in (9, 4):
        if y > bound:
            return y
    return x + y

def make_adder():
    amount = 7
    def add(x):
        return x + amount
    def change(value):
        nonlocal amount
        amount = value
    return add, change

Pair = collections.namedtuple("Pair", "low high")
LIMIT, TABLE, RING, ARRAY = 5, {"k": [1, 2]}, collections.deque([1, 2, 3]), np.array([3, 1])
settings, helpers = Settings(), types.ModuleType("helpers")
helpers.act = triple
add, change = make_adder()
"""
CHANGES = (
    "LIMIT += 1",
    "TABLE['k'][0] += 2",
    "TABLE['k'] = [7, 9]",
    "RING.rotate()",
    "ARRAY[0] += 1",
    "settings.step += 1",
    "settings.table.reverse()",
    "settings.act = triple if settings.act is double else double",
    "settings = Settings()",
    "Settings.bias += 1",
    "Settings.twice = property(lambda self: 11)",
    "helpers.act = double if helpers.act is triple else triple",
    "triple.__defaults__ = (triple.__defaults__[0] + 1,)",
    "double.__code__ = halve.__code__",
    "change(LIMIT)",
)
OUTSIDE = (
    *("LIMIT", "TABLE['k'][0]", "RING[0]", "int(ARRAY[0])", "settings.step", "settings.twice"),
    *("settings.bias", "settings.table[0]", "limit()", "getattr(settings, 'step')", "Mode.B"),
    *("vars(settings)['step']", "sum(TABLE['k'])", "int(ARRAY.sum())", "C[0]", "len(C)"),
)
FUNCTIONS = (
    *("double", "triple", "settings.act", "helpers.act", "settings.shifted", "settings", "add"),
    *("functools.partial(triple, extra=LIMIT)", "abs"),
)
DTYPES = ("u8", "i8", "i16", "u16", "i32", "u32", "i64")
INTEGERS, FLOATS, LISTS = ("a", "b", "c"), ("f", "g"), ("p", "q")
OUTPUTS = 64

STATEMENTS, EXPRESSIONS = defaultdict(list), defaultdict(list)


def writes(kind, row):
    def register(method):
        kind[row].append(method)
        return method

    return register


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_risky = seed % 3 == 0  # Whether it may hold what rocke is allowed to refuse.
        self.stores = self.names = 0
        self.depth = 0
        self.in_loop = self.may_jump = False
        body = ["a, b, c, f, g = n, m, 4, 0.1, 0.5", "p, q = [n, 1, 2], [3, m, 5]"]
        body += [line for _ in range(6) for line in self.statement()]
        for value in (*INTEGERS, "p[0]", "p[2]", "q[0]", "q[1]", *DTYPES):
            body.append(self.store(value))
        body += [f"rk.store(reals, {at}, {name} * one)" for at, name in enumerate(FLOATS)]
        parameters = f"out, reals, zero, one, n, m, {', '.join(DTYPES)}, C: rk.Const"
        self.source = "\n".join([PRELUDE, f"def program({parameters}):", *self.indented(body), ""])

    def pick(self, *choices):
        return self.random.choice(choices)

    def indented(self, lines):
        return [f"    {line}" for line in lines]

    def fresh(self):
        self.names += 1
        return f"v{self.names}"

    def store(self, value):
        self.stores += 1
        return f"rk.store(out, {self.stores % OUTPUTS}, {value} + zero)"

    def write(self, kind):
        self.depth += 1
        written = self.pick(*kind[self.pick(*kind)])(self)
        self.depth -= 1
        return written

    def statement(self):
        return self.write(STATEMENTS) if self.depth < 3 else self.assignment()

    def block(self, is_loop=False, may_jump=False):
        outer = self.in_loop, self.may_jump
        self.in_loop |= is_loop
        self.may_jump |= may_jump
        parts = [self.statement() for _ in range(self.pick(1, 2))]
        for _ in range(self.pick(0, 1, 1, 2) if self.may_jump else 0):
            parts.insert(self.random.randint(0, len(parts)), self.jump())
        self.in_loop, self.may_jump = outer
        return self.indented([line for part in parts for line in part])

    def loop_body(self, is_loop):
        """With an `else`, at times."""
        body = self.block(is_loop, may_jump=True)
        return [*body, "else:", *self.block()] if self.pick(True, False, False) else body

    def jump(self):
        test = self.pick(*[self.condition()] * 4, "LIMIT % 2", "LIMIT < 0")
        jump, other = (self.pick("break", "continue") for _ in range(2))
        name, value = self.fresh(), self.small()
        guard = [f"if {test}:", *self.indented([*self.assignment(), jump])]
        both = [*self.indented([*guard, f"{name} = {value}"]), "else:", f"    {name} = 3"]
        return self.pick(
            guard,
            [*guard, f"elif {self.condition()}:", f"    {other}"],
            [f"if {test}:", f"    {name} = {value}", "else:", f"    {jump}", f"b = {name}"],
            [f"if {self.condition()}:", *both, f"a = {name}"],
        )

    def integer(self):
        """An expression for a plain integer of under 20 bits."""
        if self.depth >= 4 or self.random.random() < 0.35:
            item = f"{self.pick(*LISTS)}[{self.pick(0, 1, -1)}]"
            return self.pick(*INTEGERS, item, str(self.random.randrange(9)))
        return f"({self.write(EXPRESSIONS)})"

    def small(self):
        return f"{self.integer()} % 101"

    def condition(self):
        x, y = self.integer(), self.integer()
        return self.pick(
            f"{x} < {y}", f"{x} % 2", f"not {x} % 3", f"2 < {x} <= {y}", f"f < {x} / 7"
        )

    @writes(STATEMENTS, "Assignment")
    def assignment(self):
        name = self.pick(*INTEGERS)
        if self.pick(True, False):
            return [f"{name} = {self.small()}"]
        return [f"{name} {self.pick('+=', '-=', '^=')} {self.small()}", f"{name} %= 101"]

    @writes(STATEMENTS, "Assignment")
    def unpacking(self):
        rest, items = self.fresh(), self.pick(*LISTS)
        forms = (f"a, *{rest}, b = {items}", f"*{rest}, c = {items}", f"(b, c), *{rest} = [(c, a)]")
        return [self.pick(*forms)]

    @writes(STATEMENTS, "Operators")
    def typed_arithmetic(self):
        name, other = self.pick(*DTYPES), self.pick(*DTYPES)
        operator = self.pick("+", "-", "*", "//", "%", "&", "^")
        value = self.pick(f"{name} {operator} {other}", f"{other} {operator} 77", f"~{other}")
        value = self.pick(value, value, f"rk.cdiv({other}, 7)", f"max({name}, {name} ^ 5)")
        return [f"{name} = ({value}).astype({name}.dtype)"]

    @writes(STATEMENTS, "Operators")
    def real_arithmetic(self):
        name, x = self.pick(*FLOATS), self.integer()
        return [
            f"{name} = "
            + self.pick(
                *(f"{x} / 7", f"f * 0.3 + {x}", f"0.1 if {self.condition()} else 1e-50"),
                *(f"float({self.pick(*DTYPES)})", "max(f, g) / 3", f"min(g, {x} * 0.7)"),
            )
        ]

    @writes(EXPRESSIONS, "Operators")
    def arithmetic(self):
        x, y = self.integer(), self.integer()
        return self.pick(
            *(f"{x} + {y}", f"{x} - {y}", f"{x} % 31 * ({y} % 31)", f"{x} // ({y} % 5 + 1)"),
            *(f"{x} & {y}", f"{x} >> {y} % 4", f"-{x}", f"({x} % 9) ** 2", f"~{x}"),
        )

    @writes(EXPRESSIONS, "Comparisons")
    def comparison(self):
        x, name = self.integer(), self.pick(*DTYPES)
        spelling = self.pick("np.uint8", "np.int64", "np.dtype('int16')", "'uint32'")
        tests = (f"{x} in (1, 2, b)", f"{x} not in {{3, 4}}", f"{name}.dtype == {spelling}")
        return f"int({self.pick(*tests, self.condition(), f'{name} < {x} % 9', 'p is None')})"

    @writes(EXPRESSIONS, "`and`, `or`, `not`")
    def logic(self):
        return f"{self.integer()} {self.pick('and', 'or')} {self.integer()}"

    @writes(EXPRESSIONS, "`if`, `a if c else b`")
    def choice(self):
        return f"{self.integer()} if {self.condition()} else {self.integer()}"

    @writes(STATEMENTS, "`if`, `a if c else b`")
    def branch(self):
        otherwise = ["else:", *self.block()] if self.pick(True, False) else []
        return [f"if {self.condition()}:", *self.block(), *otherwise]

    @writes(STATEMENTS, "`for` over `range`")
    def loop(self):
        counter = self.fresh()
        bounds = self.pick(f"{self.integer()} % 4", f"3, {self.integer()} % 4, -1", "i64 % 3")
        first = f"    c = (c + {counter}) % 101"
        loop = [f"for {counter} in range({bounds}):", first, *self.loop_body(is_loop=True)]
        return self.pick(loop, [f"{counter} = 9", *loop, f"b = (b + {counter}) % 101"])

    @writes(STATEMENTS, "`while`")
    def while_loop(self):
        left = self.fresh()
        start = [f"{left} = {self.integer()} % 4", f"while {left} > 0:", f"    {left} -= 1"]
        return [*start, *self.loop_body(is_loop=True)]

    @writes(STATEMENTS, "Any other `for`; comprehensions")
    def unrolled(self):
        item = self.fresh()
        things = self.pick("(1, b)", "list(p)", "settings.table", "rk.static_range(2)")
        if self.is_risky:
            things = self.pick(things, "p", "reversed(q)", "(x + a for x in p)")
        loop = [f"for {item} in {things}:", f"    a = (a + {item}) % 101", *self.loop_body(False)]
        return self.pick(loop, [*loop, f"b = (b + {item}) % 101"])

    @writes(EXPRESSIONS, "Any other `for`; comprehensions")
    def comprehension(self):
        x = self.integer()
        return self.pick(
            f"sum(x + {x} for x in p)",
            "sum([x - y for x, y in zip(p, q)])",
            "{k: v for k, v in enumerate(q) if k != 1}[2]",
            f"next(x + {x} for x in q)",
            "len({x % 2 for x in settings.table})",
        )

    @writes(STATEMENTS, "Tuples, lists, dicts and sets")
    def item_assignment(self):
        target = f"{self.pick(*LISTS)}[{self.pick(0, 1, -1)}]"
        return [self.pick(f"{target} = {self.small()}", f"{target} ^= {self.small()}")]

    @writes(STATEMENTS, "Tuples, lists, dicts and sets")
    def list_assignment(self):
        safe = ["p, q = q, p", f"p = [q[1], {self.small()}, p[0]]", "q = list(p)", "q = p[::-1]"]
        risky = ["q = p", f"p = p if {self.condition()} else q", "p.reverse()", "bump(q, a % 3)"]
        risky += ["p.append(p.pop(0))", "RING.rotate(); RING.rotate(-1)", "p[:] = q"]
        return [self.pick(*safe, *(risky * 2 if self.is_risky else ()))]

    @writes(EXPRESSIONS, "Tuples, lists, dicts and sets")
    def container(self):
        x, y = self.integer(), self.integer()
        return self.pick(
            f"Pair({x}, {y}).high", f"{{'x': {x}, **TABLE}}['x']", f"[*p, {x}][-1]", "(p + q)[3]"
        )

    @writes(STATEMENTS, "Tuples, lists, dicts and sets")
    def temporary_container(self):
        name = self.fresh()
        if self.pick(True, False):
            return [f"{name} = [a]", f"push({name}, {self.small()})", f"b = sum({name}) % 101"]
        return [f"{name} = collections.deque([a, b])", f"{name}.rotate()", f"c = {name}[0]"]

    @writes(EXPRESSIONS, "Names and attributes")
    def outside(self):
        return f"{self.pick(*OUTSIDE)} + {self.integer()}"

    @writes(EXPRESSIONS, "Calls")
    def call(self):
        return f"{self.pick(*FUNCTIONS)}({self.small()})"

    @writes(EXPRESSIONS, "`return`")
    def early_return(self):
        return f"guarded({self.integer()} % 7, {self.integer()} % 13)"

    @writes(STATEMENTS, "`return`")
    def guard(self):
        if self.in_loop:
            return self.assignment()
        inner = [f"if {self.integer()} % 5 == 0:", f"    {self.store('a')}", "    return"]
        return [f"if {self.condition()}:", *self.indented(inner), *self.block()]

    @writes(STATEMENTS, "`def`, `lambda`")
    def closure(self):
        name = self.fresh()
        if self.pick(True, False):
            definition = [f"{name} = lambda x, k=a: x + k + b"]
        else:
            definition = [
                f"def {name}(x):",
                "    if x > b:",
                "        return x - c",
                "    return 1",
            ]
        return [*definition, *self.assignment(), f"c = {name}({self.integer()}) % 101"]

    @writes(EXPRESSIONS, "Builtins")
    def builtin(self):
        x, y, name = self.integer(), self.integer(), self.pick(*DTYPES)
        return self.pick(
            *(f"max({x}, {y}, key=abs)", "min(p, key=lambda x: x % 3)", f"min({x}, {y}, 40)"),
            *(f"divmod({x}, 7)[1]", f"int({name}) % 1009", f"int({name}) // 7 % 11"),
            *(f"int(bool({x}))", f"max(q, default={x})", f"int({x} / 3)", f"rk.cdiv({x}, -3)"),
        )

    @writes(EXPRESSIONS, "f-strings")
    def text(self):
        return self.pick("len(f'{LIMIT:04d}')", "int(f'{settings.step / 3:.0f}')", "len(f'{C!r}')")

    @writes(STATEMENTS, "`assert`, `pass`")
    def check(self):
        return [self.pick("assert len(p) == 3, f'{a}'", f"assert {self.small()} >= 0, a", "pass")]

    @writes(STATEMENTS, "Builtins")
    def shown(self):
        if self.pick(True, True, False):  # A kernel that prints is built twice.
            return self.assignment()
        return [f"print('>', zero + {self.integer()}, f'{{{self.pick(*DTYPES)}:x}}', sep=' ,')"]
