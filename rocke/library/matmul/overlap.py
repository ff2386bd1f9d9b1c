"""Refuses an output that shares memory with an input, which workgroups would race on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rocke.errors import ContractError
from rocke.formats import ScaledTensor
from rocke.library.matmul.problem import Operands
from rocke.runtime.arrays import Memory, address_of, host_view, memory_of

_OUT = Operands._fields.index("out")
_MOST_WORK: Any = 1 << 20  # numpy's stubs know only its two special values.


def _span(memory: Memory) -> tuple[int, int]:
    """The bytes from an array's address to its lowest element, and to the end of its highest."""
    if 0 in memory.shape:
        return 0, 0
    pairs = zip(memory.shape, memory.strides_bytes, strict=True)
    reaches = [((size or 1) - 1) * (stride or 0) for size, stride in pairs]
    return sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches) + memory.item_bytes


class OverlapCheck:
    """Made once for arrays of some shapes and strides, so that a call only compares addresses."""

    def __init__(self, operands: Sequence[Any]) -> None:
        self._out = _span(memory_of(operands[_OUT]))
        self._inputs: list[tuple[int, str, int, int]] = []
        for index, (name, given) in enumerate(zip(Operands._fields, operands, strict=True)):
            if name not in ("out", "alpha", "beta"):
                for part in ("data", "scales") if isinstance(given, ScaledTensor) else ("",):
                    if (array := getattr(given, part) if part else given) is not None:
                        self._inputs.append((index, part, *_span(memory_of(array))))

    def __call__(self, operands: Sequence[Any]) -> None:
        out = operands[_OUT]
        base = address_of(out)
        start, end = base + self._out[0], base + self._out[1]
        for index, part, low, high in self._inputs:
            array = getattr(operands[index], part) if part else operands[index]
            if array is out and Operands._fields[index] == "c":
                continue
            address = address_of(array)
            if address + low < end and start < address + high:
                _refuse_if_shared(Operands._fields[index], memory_of(array), memory_of(out))


def _refuse_if_shared(name: str, given: Memory, out: Memory) -> None:
    def elements(memory: Memory) -> object:
        steps = [
            pair for pair in zip(memory.shape, memory.strides_bytes, strict=True) if pair[0] != 1
        ]
        return memory.address, memory.item_bytes, memory.shape, steps

    if given.device != out.device or (name == "c" and elements(given) == elements(out)):
        return
    try:
        # Only addresses and strides are looked at, so views of a GPU's memory serve too.
        is_shared = np.shares_memory(host_view(given), host_view(out), max_work=_MOST_WORK)
    except np.exceptions.TooHardError:
        is_shared = True
    if is_shared:
        raise ContractError(
            f"out overlaps {name}, so the result would depend on the order of workgroups",
            fix="write to another array; only c may be out, element for element",
        )
