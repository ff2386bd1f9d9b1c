"""The classes of calls that share one choice."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rocke.integers import next_power_of_two
from rocke.ir.assumptions import MAX_ALIGNMENT_BYTES
from rocke.runtime.arguments import Argument
from rocke.runtime.specialization import observe

_LEAST_TILED_SIZE = 16


def shape_class(
    arguments: Mapping[str, Argument],
    tiled_axes: Collection[tuple[str, int]],
    steering: Collection[str],
) -> str:
    """In words. Of the numbers, only integers that are `steering` loops and branches count."""
    parts = []
    for name, argument in arguments.items():
        if argument.memrefs:
            parts.append(f"{name}: {_tensor_class(name, argument, tiled_axes)}")
        elif name in steering and isinstance(argument.number, int):
            parts.append(f"{name}: {_integer_class(argument.number)}")
    return "; ".join(parts)


def _tensor_class(name: str, argument: Argument, tiled_axes: Collection[tuple[str, int]]) -> str:
    sizes = []
    for axis, size in enumerate(argument.shape):
        least = _LEAST_TILED_SIZE if (name, axis) in tiled_axes else 1
        sizes.append("any" if size is None else size and max(next_power_of_two(size), least))
    words = [f"{argument.type} up to [{', '.join(map(str, sizes))}]"]
    for fact in observe(name, argument, {}):
        if fact.kind == "aligned":
            is_aligned = fact.value == MAX_ALIGNMENT_BYTES or fact.part != "data"
            words.append(f"{fact.part} along {fact.axis}{'' if is_aligned else ' unaligned'}")
    return ", ".join(words)


def _integer_class(number: int) -> str:
    return "negative" if number < 0 else f"under {1 << number.bit_length()}"


def quick_class(values: Sequence[Any], signatures: Sequence[Any]) -> list[object]:
    """What a layout signature leaves out of a class. It may tell calls of one class apart."""
    return [
        signature
        if type(signature) is int
        else tuple([(size - 1).bit_length() for size in getattr(value, "shape", ())])
        for value, signature in zip(values, signatures, strict=True)
    ]
