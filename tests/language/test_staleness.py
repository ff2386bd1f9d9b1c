"""A launch never runs a kernel that was compiled for values that have changed since."""

import enum
import math
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import rocke as rk
from rocke.formats.block import block_format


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
