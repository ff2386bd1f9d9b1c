"""Philox 4x32-10. A block has four words, which a lane's consecutive offsets share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from rocke.codegen.state import State
from rocke.codegen.tiles import Element, LaneTile, node_of
from rocke.integers import ceil_div
from rocke.ir.lane import I32, I64, Node, signed
from rocke.ir.lane_builder import LaneBuilder

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_WORDS = 4
_MAX_RUN = 16  # A longer run would save little, and keep more registers live across its branch.
_MAX_SUMS = 6  # How deep in an offset a widening is looked for.
_ADVICE = (
    "write the offsets as a start plus rk.arange along the axis that is contiguous in memory, with"
    " aligned rows and a tile that gives each lane at least 4 neighbours"
)


def philox(b: LaneBuilder, counter: Sequence[Node], key: Sequence[Node]) -> list[Node]:
    """The block for a counter of four words and a key of two, lowest first."""
    words = list(counter)
    for _ in range(_ROUNDS):
        (low0, high0), (low1, high1) = (
            _halves(b, b.mul(b.convert("zext", word, I64), multiplier))
            for word, multiplier in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        mixed0 = b.integer("xor", high1, b.integer("xor", words[1], key[0]))
        mixed1 = b.integer("xor", high0, b.integer("xor", words[3], key[1]))
        words = [mixed0, low1, mixed1, low0]
        key = [b.add(word, step) for word, step in zip(key, _KEY_STEPS, strict=True)]
    return words


def _halves(b: LaneBuilder, wide: Node) -> tuple[Node, Node]:
    return b.convert("trunc", wide, I32), b.convert("trunc", b.integer("lshr", wide, 32), I32)


class _Draw(NamedTuple):
    """What decides one random number."""

    seed: Node
    offset: Node


def random_bits(state: State, seeds: LaneTile, offsets: LaneTile) -> list[Element]:
    b = state.b
    draws = [
        _Draw(
            node_of(b, seed, seeds.type.dtype),
            _constant_outside(b, node_of(b, offset, offsets.type.dtype)),
        )
        for seed, offset in zip(seeds.elements, offsets.elements, strict=True)
    ]
    generator = _Generator(state, is_signed=offsets.type.dtype.kind == "int")
    runs = list(_runs(b, draws))
    words: dict[_Draw, Node] = {}
    count, longest = sum(map(len, runs)), max(map(len, runs))
    are_related = len({(draw.seed, b.split(draw.offset)[0]) for draw in draws}) < count
    if count >= _WORDS and are_related and longest < _WORDS:
        state.remark(f"a lane uses only {longest} of the 4 random numbers in a block", _ADVICE)
    elif count >= _WORDS and not are_related:
        state.remark(
            "these offsets are not known to be consecutive in a lane, and each one that is not"
            " takes a whole block of 4 random numbers",
            _ADVICE,
        )
        for neighbours in _neighbours(offsets, draws):
            words.update(zip(neighbours, generator.checked_run(neighbours), strict=True))
    for run in runs:
        if run[0] not in words:
            words.update(zip(run, generator.run(run[0], len(run)), strict=True))
    return [words[draw] for draw in draws]


def _constant_outside(b: LaneBuilder, offset: Node, depth: int = _MAX_SUMS) -> Node:
    """The same offset with a constant added after any widening, as far as that cannot carry."""
    if offset.op == "add" and depth:
        return b.add(*(_constant_outside(b, term, depth - 1) for term in offset.args))
    if offset.op not in ("sext", "zext"):
        return offset
    (narrow,) = offset.args
    base, constant = b.split(narrow)
    zeros = min(base.zeros, narrow.type.bits - 1)
    low = constant % (1 << zeros)
    wide = b.convert(offset.op, b.add(base, constant - low), offset.type)
    return b.add(wide, low)


def _low_zeros(node: Node, depth: int = _MAX_SUMS) -> int:
    """As `Node.zeros`, but it also looks through widenings."""
    if node.op in ("add", "sext", "zext") and depth:
        return max(node.zeros, min(_low_zeros(arg, depth - 1) for arg in node.args))
    return node.zeros


def _runs(b: LaneBuilder, draws: Sequence[_Draw]) -> Iterator[list[_Draw]]:
    """The distinct draws, in runs that are sure to have one seed and consecutive offsets."""
    families: dict[tuple[Node, Node], dict[int, _Draw]] = {}
    for draw in draws:
        base, constant = b.split(draw.offset)
        families.setdefault((draw.seed, base), {})[signed(constant, base.type)] = draw
    for family in families.values():
        run: list[_Draw] = []
        for constant in sorted(family):
            if run and (constant - 1 not in family or len(run) == _MAX_RUN):
                yield run
                run = []
            run.append(family[constant])
        yield run


def _neighbours(offsets: LaneTile, draws: Sequence[_Draw]) -> Iterator[list[_Draw]]:
    """Draws with one seed that lie side by side in the tile, and so may prove consecutive."""
    layout, shape = offsets.layout, offsets.type.shape
    vectors = (layout.vector_bits(shape, axis, _MAX_RUN) for axis in reversed(range(len(shape))))
    for group in layout.groups(shape, max(vectors, key=len)):
        members = [draws[at] for at in group.registers]
        if len(members) > 1 and all(draw.seed is members[0].seed for draw in members):
            yield members


class _Generator:
    def __init__(self, state: State, is_signed: bool) -> None:
        self.b = state.b
        self.backend = state.backend
        self.is_signed = is_signed

    def _block(self, first: _Draw, distance: int) -> list[Node]:
        """The block that holds the offset `distance` after the first."""
        b = self.b
        # The sum is taken in the offsets' own type, so that it wraps where theirs did.
        offset = b.convert("sext" if self.is_signed else "zext", b.add(first.offset, distance), I64)
        counter = (*_halves(b, b.integer("lshr", offset, 2)), b.bits(0), b.bits(0))
        return philox(b, counter, _halves(b, first.seed))

    def _phase(self, offset: Node) -> Node:
        """Which word of its block an offset has."""
        b = self.b
        base, constant = b.split(offset)
        if _low_zeros(base) >= 2:
            return b.bits(constant % _WORDS)
        return b.integer("and", b.convert("trunc", offset, I32), _WORDS - 1)

    def _shifted(self, words: Sequence[Node], phase: Node, length: int) -> list[Node]:
        b = self.b
        for step in (2, 1):
            skips = b.compare("ne", b.integer("and", phase, step), 0)
            words = [b.select(skips, *pair) for pair in zip(words[step:], words, strict=False)]
        return list(words[:length])

    def run(self, first: _Draw, length: int) -> list[Node]:
        """The words for consecutive offsets. Those that start inside a block may need one more."""
        b, phase = self.b, self._phase(first.offset)
        reach = _WORDS * ceil_div(length, _WORDS)
        words = [word for start in range(0, reach, _WORDS) for word in self._block(first, start)]

        def with_next_block() -> list[Node]:
            return self._shifted([*words, *self._block(first, reach)], phase, length)

        def without() -> list[Node]:
            if length == reach:
                return words
            return self._shifted([*words, *words[-_WORDS:]], phase, length)

        if length == 1:
            return without()
        overhangs = b.compare("ugt", phase, reach - length)
        return b.branch(self._for_wave(overhangs), with_next_block, without)

    def checked_run(self, draws: Sequence[_Draw]) -> list[Node]:
        """The words for any offsets of one seed. They share blocks if they are consecutive."""
        b, first = self.b, draws[0]
        gaps = (b.compare("ne", d.offset, b.add(first.offset, at)) for at, d in enumerate(draws))
        return b.branch(
            self._for_wave(reduce(partial(b.integer, "or"), gaps)),
            lambda: [word for draw in draws for word in self.run(draw, 1)],
            lambda: self.run(first, len(draws)),
        )

    def _for_wave(self, condition: Node) -> Node:
        return condition if condition.op == "const" else self.backend.for_wave(condition)
