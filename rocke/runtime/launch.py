"""A launch's grid and its flat list of arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from rocke.catalog import ArchTarget
from rocke.catalog.target import check_grid, grid_limits
from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.formats.codec import encode
from rocke.ir.abi import Slot, slots
from rocke.ir.nodes import Function
from rocke.ir.types import TileType
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory

Grid = int | Sequence[int] | Callable[..., int | Sequence[int]]
Counts = tuple[int, int, int]
Repeat = Callable[[Grid, Sequence[Any]], None]
"""Launches again with nothing left to check, for arguments of the same signatures as before."""

_ONES = (1, 1)
"""Pads a grid to three axes."""


class _Constants(dict[str, Any]):
    """What a grid function gets: `constants["BM"]` or `constants.BM`."""

    def __getattr__(self, name: str) -> Any:
        return self[name]

    def __missing__(self, name: str) -> Any:
        raise ContractError(
            f"the grid asks for a constant {name}", fix=f"there are {', '.join(self) or 'none'}"
        )


def grid_counter(
    function: Function, constants: Mapping[str, Any], target: ArchTarget, threads: int
) -> Callable[[Grid], Counts]:
    """A function from a grid, in any form, to three counts that the target can launch."""
    max_x, max_y, max_z = grid_limits(target, threads)
    known = _Constants(constants)

    def count(grid: Any) -> Counts:
        if type(grid) is int and 0 <= grid <= max_x:
            return grid, 1, 1
        given = _call_grid_function(grid, known) if callable(grid) else grid
        if type(given) is not tuple or not 0 < len(given) < 4:
            given = (given,) if type(given) is int else _plain_counts(given)
        x, y, z = (given + _ONES)[:3]
        if not (type(x) is type(y) is type(z) is int and x | y | z >= 0):
            x, y, z = (_plain_counts(given) + _ONES)[:3]
        if x > max_x or y > max_y or z > max_z:
            check_grid(function.name, (x, y, z), target, threads, function.at)
        return x, y, z

    return count


def _plain_counts(given: object) -> tuple[int, ...]:
    counts: list[Any] = list(given) if isinstance(given, tuple | list) else [given]
    if not 1 <= len(counts) <= 3 or any(
        (type(n) is not int and (isinstance(n, bool) or not isinstance(n, Integral))) or n < 0
        for n in counts
    ):
        raise ContractError(
            f"the grid is {given!r}"[:200],
            fix="give one to three counts of workgroups; divide with rk.cdiv",
        )
    return tuple(map(int, counts))


def _call_grid_function(function: Callable[..., Any], constants: _Constants) -> Any:
    """Call it with the constants that it names, or with the mapping if it names anything else."""
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    try:
        if code is None or not constants.keys() >= set(names):
            return function(constants)
        return function(**{name: constants[name] for name in names})
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # from inside the function, where the traceback shows the caller's own line
        raise ContractError(
            f"the grid function cannot be called: {error}",
            fix="give it one parameter for all constants, or parameters named as constants;"
            f" there are {', '.join(constants) or 'none'}",
        ) from None


def constants_read_by(grid: Grid, constants: Mapping[str, Any]) -> frozenset[str]:
    """The names of the constants that a grid asks for. A fixed one asks for none."""
    read = set()

    class Watched(_Constants):
        def __getitem__(self, name: str) -> Any:
            read.add(name)
            return super().__getitem__(name)

        def get(self, name: str, default: Any = None) -> Any:
            read.update({name} & self.keys())
            return super().get(name, default)

    if callable(grid):
        _call_grid_function(grid, Watched(constants))
    return frozenset(read)


def slots_of(function: Function) -> list[Slot]:
    return [slot for each in function.parameters for slot in slots(each.name, each.type)]


def check_contents(arguments: Mapping[str, Argument]) -> None:
    for name, argument in arguments.items():
        data = argument.memrefs.get("data")
        if (data.array if data else argument.number) is None:
            raise ContractError(
                f"argument {name} is a spec, which has no contents", fix="pass an array"
            )


def slot_value(slot: Slot, argument: Argument) -> Memory | np.generic:
    """A pointer's Memory, or a number in the type in which it is passed."""
    if slot.role == "pointer":
        return argument.memrefs[slot.part]
    if slot.role == "stride":
        return np.int64(argument.memrefs[slot.part].strides_bytes[slot.axis] or 0)
    if slot.role == "size":
        shape = argument.shape if slot.part == "data" else argument.memrefs[slot.part].shape
        return np.int32(shape[slot.axis] or 0)
    assert isinstance(slot.type, TileType)
    return scalar(argument.number, slot.type.dtype)


def scalar(number: Any, dtype: DType) -> np.generic:
    """Convert a number to a kernel argument. Types under 32 bits travel as their bits in an i32."""
    if dtype.is_float and dtype.bits < 16:
        return np.int32(encode(number, dtype))
    if dtype.bits < 32 and not dtype.is_float:
        return np.int32(number & (1 if dtype is DType.BOOL else (1 << dtype.bits) - 1))
    with np.errstate(over="ignore"):
        rounded: np.generic = dtype.numpy.type(number)
    return rounded if dtype.bits >= 32 else np.int32(rounded.view(np.uint16))
