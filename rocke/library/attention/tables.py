"""Checks page tables, lengths and offsets where the host can read them."""

from __future__ import annotations

import numpy as np

from rocke.errors import ContractError
from rocke.library.attention.problem import Inputs, Problem
from rocke.runtime.arrays import memory_of


def check_tables(inputs: Inputs, problem: Problem, window: int | None) -> None:
    """The inputs are host arrays. On a GPU, the kernels give NaN instead."""
    if inputs.page_table is not None:
        _check_pages(inputs, problem, window)
    elif inputs.q_offsets is not None:
        _check_offsets(inputs, problem)


def _check_pages(inputs: Inputs, problem: Problem, window: int | None) -> None:
    table, lengths = memory_of(inputs.page_table).array, memory_of(inputs.lengths).array
    pages, size = inputs.k.shape[0], problem.page_size
    capacity = table.shape[1] * size
    if len(wrong := np.flatnonzero((lengths < 0) | (lengths > capacity))):
        raise ContractError(
            f"lengths[{wrong[0]}] is {lengths[wrong[0]]}, but a row of page_table holds"
            f" 0 to {capacity} keys",
            fix="count each sequence's keys, and give the table a column for each page",
        )
    stops, corners = lengths.astype(np.int64)[:, None], np.arange(table.shape[1]) * size
    in_use = corners < stops
    if window is not None:
        in_use &= corners + size > stops - (problem.queries - 1) - window
    if len(outside := np.argwhere(in_use & ((table < 0) | (table >= pages)))):
        item, column = outside[0]
        raise ContractError(
            f"page_table[{item}, {column}] is {table[item, column]}, and in use,"
            f" but the cache has {pages} pages",
            fix="list only pages of the cache, as far as the sequence's length reaches",
        )


def _check_offsets(inputs: Inputs, problem: Problem) -> None:
    for name, array, given in (
        ("q", inputs.q, inputs.q_offsets),
        ("k", inputs.k, inputs.k_offsets),
    ):
        offsets, tokens = memory_of(given).array, memory_of(array).shape[0]
        if offsets[0] != 0 or offsets[-1] != tokens or (offsets[1:] < offsets[:-1]).any():
            raise ContractError(
                f"{name}_offsets must rise from 0 to {name}'s {tokens} tokens, and are {offsets}",
                fix="pass 0, followed by the running sums of the sequences' lengths",
            )
    counts = np.diff(memory_of(inputs.q_offsets).array)
    if counts.max(initial=0) > problem.queries:
        raise ContractError(
            f"sequence {counts.argmax()} has {counts.max()} queries,"
            f" but max_queries is {problem.queries}",
            fix="give at least the number of the longest sequence",
        )
