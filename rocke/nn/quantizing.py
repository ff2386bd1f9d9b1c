"""`rk.nn.quantize_model`."""

import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import torch

import rocke as rk
from rocke.dtypes import DType
from rocke.errors import InputError, PerformanceWarning, RockeError
from rocke.formats import BlockFormat, ScaledTensor
from rocke.formats.block import (
    checked_format,
    compact_scale_shape,
    data_shape,
    element_of,
    needs_tensor_scale,
    zero_point_dtype,
)
from rocke.nn.conversion import check_model, convert, is_convertible, listed
from rocke.nn.state import QuantizedState, checked_activations, checked_target
from rocke.runtime.arrays import torch_dtype
from rocke.validation import brief

Model = TypeVar("Model")
_USUAL_SKIP = ("lm_head",)


def quantize_model(
    model: Model,
    weights: object,
    activations: object = None,
    *,
    skip: str | Iterable[str] = _USUAL_SKIP,
    target: object = None,
) -> Model:
    """Turn each `torch.nn.Linear` of `model` into an `rk.nn.Linear`, in place.

    `weights` and `activations` are formats. A pattern in `skip` matches whole parts of a dotted
    name, with `*` for any text. If this fails, the model is as it was.
    """
    check_model(model)
    format = checked_format(weights, "floor")
    activations, target = checked_activations(activations), checked_target(target)
    state_of_weight: dict[Any, QuantizedState] = {}
    states = {}
    for layer, name in _chosen_layers(model, _checked_patterns(skip)).items():
        if layer.weight not in state_of_weight:
            weight = _quantized(layer.weight.detach(), format, name)
            state_of_weight[layer.weight] = QuantizedState(weight, activations, target)
        states[layer] = state_of_weight[layer.weight]
    convert(model, states)
    return model


def _checked_patterns(skip: Any) -> list[str]:
    is_list = isinstance(skip, Iterable) and not isinstance(skip, str)
    patterns = list(skip) if is_list else [] if skip is None else [skip]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f"skip is {brief(skip)}", fix='list names, such as ("lm_head", "*.gate")')
    return patterns


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(f".{name}.", f"*.{pattern}.*")


def _chosen_layers(model: Any, patterns: list[str]) -> dict[Any, str]:
    """Each layer to quantise, with its name. Warns of what a user may not expect to be left."""
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped = {m for name, m in modules.items() if any(_matches(name, p) for p in patterns)}
    linears = {
        module: name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module not in skipped
    }
    chosen = {layer: name for layer, name in linears.items() if is_convertible(layer)}
    for pattern in patterns:
        if pattern not in _USUAL_SKIP and not any(_matches(name, pattern) for name in modules):
            message = f"no module's name matches {pattern!r} in skip; give whole parts, or use *"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    if left := [name for layer, name in linears.items() if layer not in chosen]:
        message = (
            "these layers stay unquantised, since they or their parents do more with the weight"
            f" than torch.nn.Linear does: {listed(left)}; name them in skip to accept that"
        )
        warnings.warn(message, PerformanceWarning, stacklevel=3)
    elif not chosen:
        message = "nothing was quantised: the model has no torch.nn.Linear outside skip"
        warnings.warn(message, PerformanceWarning, stacklevel=3)
    return chosen


def _quantized(weight: Any, format: BlockFormat | DType, name: str) -> ScaledTensor:
    if weight.is_meta:
        return _placeholder(tuple(weight.shape), format)
    try:
        quantized: Any = rk.quantize(weight, format)
    except RockeError as error:
        raise type(error)(f"{name or 'the weight'}: {error.fact}", fix=error.fix) from None
    result: ScaledTensor = quantized.to(weight.device)
    return result


def _placeholder(shape: tuple[int, ...], format: BlockFormat | DType) -> ScaledTensor:
    """A weight on the meta device, for `load_state_dict` to fill."""

    def empty(sizes: tuple[int, ...], dtype: DType) -> Any:
        stored = torch.uint8 if dtype.bits <= 8 else torch_dtype(dtype)
        return torch.empty(sizes, dtype=stored, device="meta")

    codes = empty(data_shape(shape, element_of(format), 1), element_of(format))
    scales = zero_points = None
    if isinstance(format, BlockFormat):
        scales = empty(compact_scale_shape(shape, format, 1), format.scale)
        if format.zero_point:
            zero_points = torch.empty_like(scales, dtype=torch_dtype(zero_point_dtype(format)))
    tensor_scale = 1.0 if needs_tensor_scale(format) else None
    return ScaledTensor(
        codes, scales, format, shape=shape, tensor_scale=tensor_scale, zero_points=zero_points
    )
