"""Deals out the words of six-bit vectors, so that each store instruction fills whole sectors.

A lane's 16 codes are three words. Stored from there, each sector would be written three times.
"""

from __future__ import annotations

from rocke.codegen.backends.nvidia import read_from_lane
from rocke.codegen.state import State
from rocke.ir.lane import Node

LANE_BITS = 3
LANES = 1 << LANE_BITS
"""So many neighbouring lanes share their words."""
WORDS = 3


def place_in_group(state: State) -> Node:
    return state.b.integer("and", state.thread, LANES - 1)


def dealt(state: State, vector: Node) -> list[Node]:
    """Of the words of its group of lanes, in order, lane n gets n, n + 8 and n + 16.

    Those three have different places in their vectors, so one exchange for each place brings them.
    """
    b, place = state.b, place_in_group(state)

    def look_up(nibbles: list[int]) -> Node:
        table = sum(nibble << (4 * at) for at, nibble in enumerate(nibbles))
        return b.integer("and", b.integer("lshr", table, b.mul(place, 4)), 15)

    first_lane = b.integer("and", state.thread, state.target.wave_size - LANES)
    received = []
    for at in range(WORDS):
        wanted = (lane + (lane - at) % WORDS * LANES for lane in range(LANES))
        source = b.integer("or", first_lane, look_up([word // WORDS for word in wanted]))
        received.append(read_from_lane(b, b.slice(vector, at), source))
    turn = look_up([lane % WORDS for lane in range(LANES)])
    words = []
    for step in range(WORDS):
        first, second, third = (received[(at - step) % WORDS] for at in range(WORDS))
        later = b.select(b.compare("eq", turn, 1), second, third)
        words.append(b.select(b.compare("eq", turn, 0), first, later))
    return words
