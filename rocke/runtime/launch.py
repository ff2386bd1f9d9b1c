"""A launch's grid and its flat list of arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.formats.codec import encode
from rocke.ir.abi import Slot, slots
from rocke.ir.nodes import Function
from rocke.ir.types import TileType
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory

Grid = int | Sequence[int] | Callable[..., int | Sequence[int]]
_MOST_THREADS_PER_AXIS = 2**32 - 1


class _Constants(dict[str, Any]):
    """What a grid function gets: `constants["BM"]` or `constants.BM`."""

    def __getattr__(self, name: str) -> Any:
        return self[name]

    def __missing__(self, name: str) -> Any:
        raise ContractError(
            f"the grid asks for a constant {name}", fix=f"there are {', '.join(self) or 'none'}"
        )


def grid_counts(grid: Grid, constants: Mapping[str, Any], threads: int) -> tuple[int, int, int]:
    given = _call(grid, constants) if callable(grid) else grid
    counts = list(given) if isinstance(given, tuple | list) else [given]
    if not 1 <= len(counts) <= 3 or any(
        isinstance(n, bool) or not isinstance(n, Integral) or int(n) < 0 for n in counts
    ):
        raise ContractError(
            f"the grid is {given!r}"[:200],
            fix="give one to three counts of workgroups; divide with rk.cdiv",
        )
    x, y, z = (*(int(n) for n in counts), 1, 1)[:3]  # type: ignore[arg-type]
    if max(x * threads, 2 * x, 2 * y, 2 * z) > _MOST_THREADS_PER_AXIS:
        raise ContractError(
            f"a grid of {x, y, z} has 2^32 threads or more along an axis", fix="split the launch"
        )
    return x, y, z


def _call(function: Callable[..., Any], constants: Mapping[str, Any]) -> Any:
    """A function whose parameters are all constants gets those; any other gets the mapping."""
    code = getattr(function, "__code__", None)
    names = (
        code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ("constants",)
    )
    if all(name in constants for name in names):
        return function(**{name: constants[name] for name in names})
    return function(_Constants(constants))


def flatten(function: Function, arguments: Mapping[str, Argument]) -> list[tuple[Slot, Any]]:
    """Each kernel argument's Memory, or its number in the type in which it is passed."""
    flat = [
        slot for parameter in function.parameters for slot in slots(parameter.name, parameter.type)
    ]
    for name, argument in arguments.items():
        data = argument.planes.get("data")
        if (data.array if data else argument.number) is None:
            raise ContractError(
                f"argument {name} is a spec, which has no contents", fix="pass an array"
            )
    return [(slot, _value(slot, arguments[slot.parameter])) for slot in flat]


def _value(slot: Slot, argument: Argument) -> Memory | np.generic:
    if slot.role == "pointer":
        return argument.planes[slot.part]
    if slot.role == "stride":
        return np.int64(argument.planes[slot.part].strides_bytes[slot.axis])
    if slot.role == "size":
        return np.int32(
            (argument.shape if slot.part == "data" else argument.planes[slot.part].shape)[slot.axis]
        )
    assert isinstance(slot.type, TileType)
    dtype = slot.type.dtype
    if dtype.is_float and dtype.bits < 16:
        return np.int32(encode(argument.number, dtype))
    if dtype.bits < 32 and not dtype.is_float:
        return np.int32(argument.number & (1 if dtype is DType.BOOL else (1 << dtype.bits) - 1))
    with np.errstate(over="ignore"):
        number: np.generic = dtype.numpy.type(argument.number)
    return number if dtype.bits >= 32 else np.int32(number.view(np.uint16))
