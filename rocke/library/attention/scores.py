"""Which keys a query sees, and how a score is capped. These functions run inside a kernel."""

from typing import NamedTuple

from rocke.language import functions as rk
from rocke.language.values import Scalar, Tile

LOW_CAP = 128.0
"""A tanh from a sigmoid is quicker, but errs by up to 4e-7 near zero too. This keeps that small."""


class Mask(NamedTuple):
    """Of one sequence. A causal one is aligned bottom-right: the last query sees the last key."""

    queries: int
    keys: int
    causal: bool
    window: int | None = None
    """How many of the keys before its limit a query sees, at most."""


def key_limit(query: Tile | int, mask: Mask) -> Scalar:
    """A query, or each of a tile of them, sees keys before this limit. It may be negative."""
    length = mask.keys
    return rk.minimum(query + (1 + length - mask.queries), length) if mask.causal else length


def first_key(query: Tile | int, mask: Mask) -> Scalar:
    """It sees none before this one, which is not negative."""
    if mask.window is None:
        return 0
    return rk.maximum(key_limit(query, mask), mask.window) - mask.window


def is_seen(keys: Tile, limits: Tile | int, window: int | None) -> Tile:
    """For the positions of keys, and the limits of queries. They broadcast."""
    if window is None:
        return keys < limits
    return (keys < limits) & (keys >= rk.maximum(limits, window) - window)


def capped(products: Tile, scale: float, softcap: float, is_low: bool = False) -> Tile:
    """The capped scores of q @ k.T, in units of `softcap`. `is_low` says it is at most LOW_CAP."""
    if is_low:
        return rk.sigmoid(products * (2 * scale / softcap)) * 2 - 1
    return rk.tanh(products * (scale / softcap))
