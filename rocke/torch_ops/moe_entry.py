"""The public `moe`, which reaches the library as `matmul_entry`'s functions do."""

from __future__ import annotations

from typing import Any

from rocke.catalog import ArchTarget
from rocke.formats import BlockFormat
from rocke.formats.torch_state import is_watched
from rocke.library.moe import api


def moe(
    x: Any,
    gate_up: Any,
    down: Any,
    experts: Any,
    weights: Any,
    *,
    activation: str = "silu",
    quantize: str | BlockFormat | None = None,
    interleaved: bool = False,
    gate_up_bias: Any = None,
    down_bias: Any = None,
    swiglu_alpha: float = 1.702,
    swiglu_limit: float = 7.0,
    target: str | ArchTarget | None = None,
    device: str | None = None,
) -> Any:
    function: Any = api.moe
    if is_watched(x, gate_up, down, weights, gate_up_bias, down_bias):
        from rocke.torch_ops.moe import MOE as function
    return function(
        x=x, gate_up=gate_up, down=down, experts=experts, weights=weights, activation=activation,
        quantize=quantize, interleaved=interleaved, gate_up_bias=gate_up_bias, down_bias=down_bias,
        swiglu_alpha=swiglu_alpha, swiglu_limit=swiglu_limit, target=target, device=device,
    )  # fmt: skip


moe.__doc__ = api.moe.__doc__
