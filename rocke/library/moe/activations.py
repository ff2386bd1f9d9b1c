"""The gated activations. `activate` runs inside kernels."""

import math
from typing import NamedTuple

import rocke as rk

CLAMPED_SWIGLU = "clamped_swiglu"
ACTIVATIONS = ("silu", "gelu", "gelu_tanh", CLAMPED_SWIGLU)


class Gating(NamedTuple):
    """How the first product's columns pair up, and what becomes of a pair."""

    activation: str
    is_interleaved: bool
    alpha: float
    limit: float
    """These two are those of the clamped SwiGLU."""


def activate(gate: rk.Tile, up: rk.Tile, gating: Gating) -> rk.Tile:
    if gating.activation == "silu":
        return gate * rk.sigmoid(gate) * up
    if gating.activation == "gelu":
        return gate * (0.5 + 0.5 * rk.erf(gate * math.sqrt(0.5))) * up
    if gating.activation == "gelu_tanh":
        # (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for a negative gate.
        return gate * rk.sigmoid(math.sqrt(8 / math.pi) * gate * (1 + 0.044715 * gate * gate)) * up
    gate, up = rk.minimum(gate, gating.limit), rk.clip(up, -gating.limit, gating.limit)
    return gate * rk.sigmoid(gate * gating.alpha) * (up + 1)
