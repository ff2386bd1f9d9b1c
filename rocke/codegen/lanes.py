"""Moves values between the lanes of a wave, with the catalog's instructions where there are any.

A mask names two lanes: those whose numbers differ by it. Every lane of the wave must be active.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, islice

from rocke.catalog.lanes import LaneMove, lane_moves
from rocke.codegen.state import State
from rocke.integers import ceil_div
from rocke.ir.lane import I1, I32, Intrinsic, LaneType, Node
from rocke.ir.lane_builder import LaneBuilder


def _moves(state: State, kind: str) -> Mapping[int, LaneMove]:
    return lane_moves(state.target.architecture, kind)


def _call(b: LaneBuilder, move: LaneMove, first: Node, second: Node, results: int = 1) -> Node:
    immediates = (b.bits(each, I1 if isinstance(each, bool) else I32) for each in move.immediates)
    intrinsic = Intrinsic(move.intrinsic, move.builtin, returns_struct=results > 1)
    return b.call(intrinsic, LaneType("i32", results), [first, second, *immediates], "wave")


def _moved(b: LaneBuilder, move: LaneMove, word: Node) -> Node:
    return _call(b, move, b.pure("poison", I32), word)


def _words(b: LaneBuilder, value: Node) -> list[Node]:
    words = b.convert("zext", value, I32) if value.type == I1 else b.bitcast(value, "i32")
    return [b.slice(words, at) for at in range(words.type.length)]


def _from_words(b: LaneBuilder, words: list[Node], type: LaneType) -> Node:
    if type == I1:
        return b.compare("ne", words[0], 0)
    return b.bitcast(b.concat(words), type.element)


def to_words(b: LaneBuilder, values: Sequence[Node]) -> list[Node]:
    return [word for value in values for word in _words(b, value)]


def from_words(b: LaneBuilder, words: Sequence[Node], types: Sequence[LaneType]) -> list[Node]:
    """The inverse of `to_words`."""
    rest = iter(words)
    return [_from_words(b, [*islice(rest, ceil_div(t.bits, I32.bits))], t) for t in types]


def _by_words(b: LaneBuilder, value: Node, move: Callable[[Node], Node]) -> Node:
    return _from_words(b, [move(word) for word in _words(b, value)], value.type)


def is_upper(state: State, mask: int) -> Node:
    """Whether this thread's number has the one bit of `mask`."""
    return state.b.compare("ne", state.b.integer("and", state.thread, mask), 0)


def _xor_moves(state: State, mask: int, copies: int) -> list[LaneMove]:
    """The one or two instructions that together reach the other lane or a copy of it, if any."""
    moves = _moves(state, "xor")
    for own, move in moves.items():
        if own & ~copies == mask:
            return [move]
    for first, second in combinations(moves, 2):
        if (first ^ second) & ~copies == mask:
            return [moves[first], moves[second]]
    return []


def has_only_swap(state: State, mask: int) -> bool:
    """Whether a swap is the one vector instruction that reaches the other lane."""
    return mask in _moves(state, "swap") and not _xor_moves(state, mask, 0)


def stays_in_registers(state: State, mask: int) -> bool:
    """Whether vector instructions can do an exchange, so that nothing waits for it."""
    return mask in _moves(state, "swap") or bool(_xor_moves(state, mask, 0))


def exchange(state: State, value: Node, mask: int, copies: int = 0) -> Node:
    """The other lane's value. Lanes that differ only in the bits of `copies` hold the same."""
    if has_only_swap(state, mask):
        return state.b.select(is_upper(state, mask), *swap(state, value, value, mask))
    moves = _xor_moves(state, mask, copies)

    def move(word: Node) -> Node:
        for each in moves:
            word = _moved(state.b, each, word)
        return word if moves else state.backend.exchange(word, mask)

    return _by_words(state.b, value, move)


def both(state: State, value: Node, mask: int, copies: int = 0) -> tuple[Node, Node]:
    """The values of both lanes, in either order."""
    if has_only_swap(state, mask):
        return swap(state, value, value, mask)
    return value, exchange(state, value, mask, copies)


def swap(state: State, first: Node, second: Node, mask: int) -> tuple[Node, Node]:
    """The lower lane gets `first` of both lanes, and the upper one `second`; the lower's first."""
    b, move = state.b, _moves(state, "swap").get(mask)
    if move is None:
        upper = is_upper(state, mask)
        received = exchange(state, b.select(upper, first, second), mask)
        return b.select(upper, received, first), b.select(upper, second, received)
    words = zip(_words(b, first), _words(b, second), strict=True)
    pairs = [_call(b, move, *each, results=2) for each in words]
    low, high = (_from_words(b, [b.slice(pair, at) for pair in pairs], first.type) for at in (0, 1))
    return low, high


def has_carry(state: State, mask: int) -> bool:
    return mask in _moves(state, "carry")


def carry(state: State, value: Node, mask: int) -> Node:
    """In the last of each 2 * `mask` lanes, the other lane's value. Elsewhere, anything."""
    move = _moves(state, "carry")[mask]
    return _by_words(state.b, value, lambda word: _moved(state.b, move, word))


def of_last_lane(state: State, value: Node) -> Node:
    last = state.target.wave_size - 1
    return _by_words(state.b, value, lambda word: state.backend.read_lane(word, last))
