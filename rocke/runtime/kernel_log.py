"""Reads what a kernel's prints and asserts have logged. `passes/log_debug.py` has the format."""

from __future__ import annotations

import sys
import warnings
from math import prod
from string import Formatter
from typing import Any, NamedTuple

import numpy as np

from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.formats.codec import Array
from rocke.ir.debug_ops import Check, Print, debug_ops
from rocke.ir.nodes import Function
from rocke.ir.types import TileType
from rocke.passes.log_debug import FAILURE_LOG, HEADER_WORDS, PRINT_LOG, record_words
from rocke.runtime.arguments import Argument, describe

MAX_PRINTED_WORDS = 1 << 22
_FAILURE_WORDS = 1 << 16
_LINE_WIDTH = 120


class _Record(NamedTuple):
    op: Print | Check
    workgroup: tuple[int, ...]
    element: int
    words: Array


class KernelLog:
    """The logs of one launch."""

    def __init__(self, function: Function) -> None:
        self._name = function.name
        self._ops = debug_ops(function)
        has_prints = any(isinstance(op, Print) for op in self._ops)
        longest = max(map(record_words, self._ops))
        self._prints = np.zeros(1 + has_prints * MAX_PRINTED_WORDS, np.int64)
        self._failures = np.zeros(1 + max(longest, _FAILURE_WORDS), np.int64)

    def arguments(self) -> dict[str, Argument]:
        logs = {PRINT_LOG: self._prints, FAILURE_LOG: self._failures}
        return {name: describe(name, log) for name, log in logs.items()}

    def report(self) -> None:
        """Print what was printed, and raise the failed assert of the first workgroup with one."""
        self._print()
        for op, workgroup, element, words in self._records(self._failures)[:1]:
            assert isinstance(op, Check)
            fact = f"workgroup {workgroup}: the assertion fails"
            if shape := op.condition.tile.shape:
                fact += f" at element {[int(i) for i in np.unravel_index(element, shape)]}"
            message = _text(op, words)
            raise ContractError(f"{fact}: {message}" if message else fact, at=op.at)

    def _print(self) -> None:
        pieces = []
        open_line = None  # The workgroup whose last print did not end its line.
        for op, workgroup, _, words in self._records(self._prints):
            if open_line != workgroup:
                place = op.at._replace(column=0) if op.at else self._name
                pieces.append("\n" * bool(open_line) + f"{place}: workgroup {workgroup}: ")
            pieces.append(_text(op, words))
            open_line = None if pieces[-1].endswith("\n") else workgroup
        if pieces:
            print("".join(pieces), end="\n" if open_line else "", flush=True)
        if self._prints[0] > MAX_PRINTED_WORDS:
            warnings.warn(
                f"{self._name} printed more than {MAX_PRINTED_WORDS:,} numbers, and the rest is"
                " left out. Print smaller tiles, or only in some workgroups",
                RuntimeWarning,
                stacklevel=2,
            )

    def _records(self, log: Array) -> list[_Record]:
        """Those that are complete, by workgroup. Each workgroup's are in its own order."""
        records = []
        start = 1
        while start + HEADER_WORDS <= len(log) and log[start]:
            number, *workgroup, element = log[start : start + HEADER_WORDS].tolist()
            op = self._ops[number - 1]
            end = start + record_words(op)
            if end <= len(log):
                words = log[start + HEADER_WORDS : end]
                records.append(_Record(op, tuple(workgroup), element, words))
            start = end
        return sorted(records, key=lambda record: record.workgroup[::-1])


def _text(op: Print | Check, words: Array) -> str:
    pieces = []
    types = (value.tile for value in op.values)
    for literal, _, spec, _ in Formatter().parse(op.text):
        pieces.append(literal)
        if spec is not None:
            type = next(types)
            own, words = np.split(words, [prod(type.shape)])
            pieces.append(_formatted(_decoded(own, type), spec))
    return "".join(pieces)


def _decoded(words: Array, type: TileType) -> Array:
    dtype, shape = type
    if dtype.bits == 64:
        return words.view(dtype.numpy).reshape(shape)
    if not dtype.is_float:
        return (words != 0 if dtype is DType.BOOL else words).reshape(shape)
    floats = words.astype(np.uint32).view(np.float32).reshape(shape)
    return floats.astype(np.float16) if dtype is DType.FP16 else floats


def _formatted(array: Array, spec: str) -> str:
    def number(element: Any) -> str:
        try:
            return format(element.item(), spec) if spec else str(element)
        except OverflowError:  # "c" has no character for it.
            return str(element)

    if not array.ndim:
        return number(array[()])
    text = np.array2string(
        array,
        max_line_width=_LINE_WIDTH,
        threshold=sys.maxsize,
        floatmode="unique",
        formatter={"all": number} if spec else None,
    )
    return f"\n{text}" if "\n" in text else text
