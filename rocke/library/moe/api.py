"""`rk.moe`, and the cache of its calls."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.errors import ContractError, InputError
from rocke.formats import BlockFormat
from rocke.formats.block import needs_tensor_scale, tensor_format
from rocke.jit.target import default_target_name, resolve_target
from rocke.library.matmul.size_classes import planned_rows
from rocke.library.matmul.sizes import TargetDevice
from rocke.library.moe.activations import ACTIVATIONS, CLAMPED_SWIGLU, Gating
from rocke.library.moe.calls import Call, Plan, plan_of
from rocke.library.moe.problem import Arrays, layer_of
from rocke.runtime.arguments import describe
from rocke.runtime.arrays import device_of, memory_of
from rocke.runtime.gpu.devices import compute_units
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.placement import gpu_for
from rocke.runtime.signatures import layout_signature, signatures
from rocke.toolchain.selection import chosen_in_environment
from rocke.validation import brief, one_of, real_number, truth

_SWIGLU_ALPHA = 1.702
_SWIGLU_LIMIT = 7.0


class _Options(NamedTuple):
    activation: Any
    quantize: Any
    interleaved: Any
    swiglu_alpha: Any
    swiglu_limit: Any
    target: Any
    device: Any


_calls = LaunchCache[Call]()
_plans = LaunchCache[Plan]()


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
    swiglu_alpha: float = _SWIGLU_ALPHA,
    swiglu_limit: float = _SWIGLU_LIMIT,
    target: str | ArchTarget | None = None,
    device: str | None = None,
) -> Any:
    """For each token, the weighted sum of its chosen experts' gated MLPs, in x's dtype.

    x is [tokens, H], `gate_up` [E, 2I, H], `down` [E, H, I], and `experts` and `weights` are
    [tokens, k]. The gate's rows come first, or are the even ones if `interleaved`. `activation` is
    "silu", "gelu", "gelu_tanh" or gpt-oss's "clamped_swiglu". `quantize` names a block format for
    the inputs of both products. The biases are [E, 2I] and [E, H].
    """
    arrays = x, gate_up, down, experts, weights, gate_up_bias, down_bias
    options = activation, quantize, interleaved, swiglu_alpha, swiglu_limit, target, device
    exact = signatures(arrays)
    try:
        entry = _calls.entry(options, default_target_name(), chosen_in_environment(), *exact)
    except TypeError:  # an option without a hash, which is refused below
        entry = CacheEntry()
    call = entry.value
    if call is None:
        call = entry.value = _new_call(Arrays(*arrays), _Options(*options), exact)
    if device_of(experts) is None:
        _check_experts(memory_of(experts).array, call.layer.experts)
    return call.run(arrays, device)


def _new_call(given: Arrays, options: _Options, exact: list[Any]) -> Call:
    gating = _gating(options)
    layer = layer_of(given, _activation_format(options.quantize))
    arguments = {name: describe(name, it) for name, it in given._asdict().items() if it is not None}
    gpu = gpu_for(arguments, options.device)
    target = resolve_target(options.target, arguments, options.device)
    if not (layer.rows and layer.experts and layer.hidden):
        return Call(layer, None, target)
    machine = TargetDevice(target, gpu.compute_units if gpu else compute_units(target))
    of_class = layer._replace(tokens=planned_rows(layer.rows, is_grouped=True), choices=1)
    layouts = map(layout_signature, exact)
    entry = _plans.entry(of_class, gating, machine, chosen_in_environment(), *layouts)
    entry.value = entry.value or plan_of(layer, given, gating, machine)
    return Call(layer, entry.value, target)


def _gating(options: _Options) -> Gating:
    name = options.activation
    if not isinstance(name, str):
        raise InputError(
            f"activation is {brief(name)}", fix=f"name one of {', '.join(ACTIVATIONS)}"
        )
    one_of(name, ACTIVATIONS, "activation")
    alpha, limit = real_number(options.swiglu_alpha), real_number(options.swiglu_limit)
    if alpha is None or not math.isfinite(alpha):
        raise InputError(
            f"swiglu_alpha is {brief(options.swiglu_alpha)}", fix="give a finite number"
        )
    if limit is None or not limit > 0:
        raise InputError(
            f"swiglu_limit is {brief(options.swiglu_limit)}",
            fix="give a positive number, or math.inf for no limit",
        )
    if name != CLAMPED_SWIGLU and (alpha, limit) != (_SWIGLU_ALPHA, _SWIGLU_LIMIT):
        raise InputError(
            f"the activation {name} has no swiglu_alpha or swiglu_limit",
            fix=f'leave them out, or pass activation="{CLAMPED_SWIGLU}"',
        )
    return Gating(name, truth(options.interleaved, "interleaved"), alpha, limit)


def _activation_format(name: object) -> BlockFormat | None:
    if name is None:
        return None
    format = tensor_format(name)
    if not isinstance(format, BlockFormat) or needs_tensor_scale(format):
        fact = "needs one scale for all tokens, for which the host would have to wait"
    elif format.block_rows > 1:
        fact = "has blocks that span several tokens"
    else:
        return format
    raise InputError(
        f"quantize is {format}, which {fact}",
        fix='name a format with blocks within a row, such as "mxfp8", "mxfp4" or "fp8_fp32_128"',
    )


def _check_experts(experts: Any, count: int) -> None:
    is_outside = (experts < 0) | (experts >= count)
    if is_outside.any():
        token, choice = (int(indices[0]) for indices in is_outside.nonzero())
        raise ContractError(
            f"experts[{token}, {choice}] is {experts[token, choice]}, and there are only {count}",
            fix="count experts from 0; to drop a choice, give it any expert and a weight of 0",
        )
