"""Moves values between the threads of a workgroup: by lanes within a wave, and else through LDS."""

from __future__ import annotations

from collections.abc import Sequence

from rocke.codegen import lanes
from rocke.codegen.state import State
from rocke.ir.lane import Node
from rocke.layout.shared import VECTOR_BYTES

_WORD_BYTES = 4
_VECTOR_WORDS = VECTOR_BYTES // _WORD_BYTES


def exchange(state: State, values: Sequence[Node], mask: int, copies: int = 0) -> list[Node]:
    """The values of the thread whose number differs from this one's by `mask`.

    Threads that differ only in the bits of `copies` hold the same.
    """
    if not (mask and values):
        return list(values)
    if mask < state.target.wave_size:
        in_wave = copies & (state.target.wave_size - 1)
        return [lanes.exchange(state, value, mask, in_wave) for value in values]
    other = state.b.integer("xor", state.thread, mask)
    return of_threads(state, values, [other], copies)[0]


def of_threads(
    state: State, values: Sequence[Node], threads: Sequence[Node], copies: int
) -> list[list[Node]]:
    """The values of each of these threads, by way of LDS. `copies` is as for `exchange`."""
    b, context = state.b, state.context
    distinct = [at for at in range(context.lane_bits + context.wave_bits) if not (copies >> at) & 1]
    weights = {at: 1 << position for position, at in enumerate(distinct)}
    holders = 1 << len(distinct)
    is_original = b.compare("eq", b.integer("and", state.thread, copies), 0)

    def pointer(thread: Node, start: int, length: int) -> Node:
        """Each vector has an array with an entry for each thread, so banks do not conflict."""
        entry = b.mul(b.spread(thread, weights), length * _WORD_BYTES)
        return state.lds_pointer(b.add(entry, start))

    def move(part: Sequence[Node], received: list[list[Node]]) -> None:
        with state.scratch(len(part) * holders * _WORD_BYTES) as start:
            vectors = [(start + at * holders * _WORD_BYTES, at, n) for at, n in _vectors(len(part))]

            def write() -> None:
                for array, at, length in vectors:
                    vector = b.concat(part[at : at + length])
                    state.store(pointer(state.thread, array, length), vector, length * _WORD_BYTES)

            b.branch(is_original, write)
            state.backend.barrier("lds")
            for thread, own in zip(threads, received, strict=True):
                for array, _, length in vectors:
                    vector = state.load(pointer(thread, array, length), length * _WORD_BYTES)
                    own += [b.slice(vector, at) for at in range(length)]

    words = lanes.to_words(b, values)
    received: list[list[Node]] = [[] for _ in threads]
    at_once = max(state.scratch_budget() // (holders * _WORD_BYTES), 1)
    for first in range(0, len(words), at_once):
        move(words[first : first + at_once], received)
    return [lanes.from_words(b, own, [value.type for value in values]) for own in received]


def _vectors(count: int) -> list[tuple[int, int]]:
    """The start and length of each access to `count` words, the longest first."""
    vectors, start, length = [], 0, _VECTOR_WORDS
    while start < count:
        while start + length > count:
            length //= 2
        vectors.append((start, length))
        start += length
    return vectors
