"""A launch never runs a kernel that was compiled for values that have changed since."""

import enum
import math
import runpy
from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from language.support import define

import rocke as rk
from rocke.formats.block import block_format
from rocke.jit import definitions


class Plain:
    scale = 2.0

    def get(self):
        return self.scale


class Slotted:
    __slots__ = ("scale",)


@dataclass
class Thawed:
    scale: float = 2.0


@dataclass(frozen=True)
class Frozen:
    scale: object = 2.0


@rk.kernel
def apply(out, read: rk.Const, C: rk.Const = None):
    rk.store(out, 0, rk.full(1, read(C), "fp32"))


def result(kernel, *constants):
    out = np.zeros(1, np.float32)
    kernel[1](out, *constants, target="gfx950")
    return out[0]


@pytest.mark.parametrize(
    "constant",
    [Plain(), Slotted(), Thawed(), [Plain()], Frozen(Plain()), Plain().get, partial(id, Plain())],
)
def test_a_constant_that_can_change_unseen_is_refused(constant):
    with pytest.raises(rk.CompileError, match=r"constant C: (?s:.*)make it frozen"):
        result(apply, lambda _: 1.0, constant)


def test_constants_that_stay_as_they_are():
    target = rk.ArchTarget.from_gfx("gfx950")
    own = [apply, target, target.mma.ops[0], block_format("mxfp4"), rk.normalize_dtype("fp16")]
    functions = [result, math.exp, np.exp, np.sum, partial(max, 1), Frozen().__repr__]
    others = [Plain, enum.Enum("Mode", "A").A, math, np.dtype("f4"), Frozen(), range(2), object()]
    assert result(apply, len, [*own, *functions, *others]) == 18


def test_a_frozen_dataclass_is_followed_field_by_field():
    def read(config):
        return config.scale[0]

    config = Frozen([2.0])
    assert result(apply, read, config) == 2
    config.scale[0] = 5.0
    assert result(apply, read, config) == 5


@pytest.mark.parametrize("config", [Plain(), Slotted()])
def test_an_attribute_that_is_not_in_the_object_s_dict(config):
    @rk.kernel
    def fill(out):
        rk.store(out, 0, rk.full(1, config.scale, "fp32"))

    if isinstance(config, Slotted):
        config.scale = 2.0
    assert result(fill) == 2
    config.scale = 5.0
    assert result(fill) == 5


@pytest.mark.parametrize("way", range(4))
def test_an_element_of_an_outer_array(way):
    array = np.array([2.0])
    holder, nested = SimpleNamespace(array=array), {"key": (array,)}

    @rk.kernel
    def fill(out):
        if way < 2:
            value = array.sum() if way else array[0]
        else:
            value = holder.array[0] if way == 2 else nested["key"][0][0]
        rk.store(out, 0, rk.full(1, float(value), "fp32"))

    assert result(fill) == 2
    array[0] = 5
    assert result(fill) == 5
    out = np.zeros(1, np.float32)
    assert fill[1](out, target="gfx950") is fill[1](out, target="gfx950")


def test_a_large_outer_array_gives_its_shape_but_no_values():
    array = np.zeros(1 << 20)

    @rk.kernel
    def fill(out, VALUE: rk.Const):
        rk.store(out, 0, rk.full(1, float(array[0] if VALUE else array.shape[0]), "fp32"))

    assert result(fill, False) == 1 << 20
    with pytest.raises(rk.CompileError, match=r"test_staleness.py:(?s:.*)as an argument"):
        result(fill, True)


SETTINGS = """\
import collections, functools, os, types
import numpy as np
import rocke as rk

class Base:
    scale = 2.0
    @classmethod
    def of_class(cls):
        return cls.scale
class Config(Base):
    @property
    def computed(self):
        return state.value
    def times(self, x):
        return x * self.scale
    def __getitem__(self, key):
        return state.value
    def __getattr__(self, name):
        if name != "dynamic":
            raise AttributeError(name)
        return state.value

@functools.cache
def shared():
    return types.SimpleNamespace(value=2.0)
def by_name(name):
    return getattr(module, name + "ue")
def largest():
    return float(large.max())
def default(x, k=2.0):
    return x * k
def other(x, k=2.0):
    return x * 5

@functools.singledispatch
def dispatched(x):
    return 2.0
inner, plain = rk.kernel(default), Base()
inner.scale = 2.0
config, state, module = Config(), types.SimpleNamespace(value=2.0), types.ModuleType("m")
module.value, ring, large = 2.0, collections.deque([2.0, 5.0]), np.full(1 << 16, 2.0)
state.method, bound = config.times, functools.partial(default, k=2.0)
"""
CANNOT_BE_WATCHED = ("by_name", "largest", "float(os")
READS = [
    ("config.computed", "state.value = 5.0"),
    ("config.dynamic", "state.value = 5.0"),
    ("config[0]", "state.value = 5.0"),
    ("config.times(one)", "config.scale = 5.0"),
    ("config.times(one)", "Config.times = lambda self, x: 5.0 * x"),
    ("state.method(one)", "Base.scale = 5.0"),
    ("Config.of_class()", "Config.scale = 5.0"),
    ("Config().scale", "Base.scale = 5.0"),
    ("getattr(state, 'absent', 2.0)", "state.absent = 5.0"),
    ("5.0 if hasattr(module, 'flag') else 2.0", "module.flag = 1"),
    ("vars(state)['value']", "state.value = 5.0"),
    ("by_name('val')", "module.value = 5.0"),
    ("shared().value", "shared().value = 5.0"),
    ("ring[0]", "ring.rotate()"),
    ("default(one)", "default.__defaults__ = (5.0,)"),
    ("default(1.0)", "default.__code__ = other.__code__"),
    ("default(one)", "default.__code__ = other.__code__"),
    ("bound(one)", "bound.keywords['k'] = 5.0"),
    ("largest()", "large[7] = 5"),
    ("float(os.environ.get('ROCKE_TEST_SCALE', 2))", "os.environ['ROCKE_TEST_SCALE'] = '5'"),
    ("float(os.getenv('ROCKE_TEST_SCALE', 2))", "os.environ['ROCKE_TEST_SCALE'] = '5'"),
    ("inner.scale", "inner.scale = 5.0"),
    ("dispatched(1)", "dispatched.register(int, lambda x: 5.0)"),
    ("Config.times(plain, 1.0)", "plain.__class__ = type('Other', (), {'scale': 5.0})"),
    ("abs(-2.0)", "abs = lambda x: 5.0"),
]


@pytest.mark.parametrize(("read", "change"), READS)
def test_whatever_was_read_is_checked(read, change, monkeypatch):
    monkeypatch.setenv("ROCKE_TEST_SCALE", "2")
    source = (
        f"{SETTINGS}def fill(out):\n    one = out[1] + 1\n    rk.store(out, 0, one * ({read}))\n"
    )
    names = define(source, {})
    kernel, out = rk.kernel(names["fill"]), np.zeros(1, np.float32)
    assert result(kernel) == 2
    built = kernel[1](out, target="gfx950")
    assert built is kernel[1](out, target="gfx950")
    is_traced_again = any("traces the kernel again" in remark.cause for remark in built.remarks)
    assert is_traced_again == read.startswith(CANNOT_BE_WATCHED)
    exec(change, names)
    assert result(kernel) == 5


def test_a_launch_traces_nothing_while_nothing_has_changed(monkeypatch):
    reads = " + ".join(read for read, _ in READS if not read.startswith(CANNOT_BE_WATCHED))
    source = f"{SETTINGS}def fill(out):\n    one = out[1] + 1\n    rk.store(out, 0, {reads})\n"
    kernel = rk.kernel(define(source.replace("5.0 if", "0.0 if"), {})["fill"])
    result(kernel), result(kernel)  # The first trace fills a cache.
    monkeypatch.setattr(definitions, "trace_kernel", None)
    result(kernel)


class Loose:
    """Equal to any other, whatever its value."""

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0


Pair, Swapped = namedtuple("Pair", "a b"), namedtuple("Swapped", "b a")
DEFAULT = Frozen()
ALIKE = [
    ((1, 2), [1, 2], lambda c: isinstance(c, list)),
    (Pair(1, 2), Swapped(1, 2), lambda c: c.a),
    ({"a": 1}, [("a", 1)], lambda c: "a" in c),
    ((np.uint8(200),), (200,), lambda c: int(~c[0])),
    (frozenset([1]), frozenset([1.0]), lambda c: isinstance(min(c), int)),
    (range(0), range(2, 2), lambda c: c.start),
    (0j, -0j, lambda c: math.copysign(1, c.imag)),
    (math.nan, -math.nan, lambda c: math.copysign(1, c)),
    (Decimal("1.0"), Decimal("1.00"), lambda c: len(str(c))),
    (Loose(1), Loose(2), lambda c: c.value),
]


@pytest.mark.parametrize(("first", "second", "read"), ALIKE)
def test_constants_that_differ_do_not_share_a_build(first, second, read):
    assert read(first) != read(second)
    assert [result(apply, read, each) for each in (first, second)] == [read(first), read(second)]


def test_a_constant_may_be_told_from_an_equal_one_by_identity():
    @rk.kernel
    def kernel(out, C: rk.Const):
        rk.store(out, 0, 1.0 if C is DEFAULT else 2.0)

    assert [result(kernel, each) for each in (DEFAULT, Frozen(), DEFAULT)] == [1, 2, 1]


EDITED = """\
import rocke as rk
from math import floor
def straight(x):
    return x + 1
def branching(x):
    if x > 0:
        x = x + floor(1.5)
        x = x * 2
    return x
def make():
    return rk.kernel(lambda out: rk.store(out, 0, 1.0))
"""


@pytest.mark.parametrize(
    ("old", "new"), [("+ 1\n", "+ 9\n"), ("        x = x * 2", "    x = x * 2"), ("1.0", "7.0")]
)
def test_a_file_that_was_edited_after_its_import_is_not_compiled(tmp_path, old, new):
    file = tmp_path / "edited.py"
    file.write_text(EDITED)
    names = runpy.run_path(str(file))
    file.write_text(EDITED.replace(old, new))
    kernels = {
        "+ 1\n": rk.kernel(lambda out: rk.store(out, 0, names["straight"](out[0]))),
        "        x = x * 2": rk.kernel(
            lambda out: rk.store(out, 0, names["branching"](out[0] + 1))
        ),
        "1.0": names["make"](),
    }
    for (edited, kernel), expected in zip(kernels.items(), (1, 4, 1), strict=True):
        if edited != old or "+" in edited:  # Without a branch, the imported function can run.
            assert result(kernel) == expected
        else:
            with pytest.raises(rk.CompileError, match=r"(?s)no longer holds.*reload"):
                result(kernel)
