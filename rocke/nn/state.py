"""The module that holds a layer's codes and scales. Tied layers share one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch

from rocke.catalog import ArchTarget
from rocke.checkpoints.layer_state import ARRAYS, HEADER, Header
from rocke.errors import ContractError, InputError, RockeError
from rocke.formats import ScaledTensor
from rocke.formats.arrays import is_torch
from rocke.formats.block import checked_format, element_of
from rocke.formats.tensor import assembled
from rocke.formats.torch_state import is_under_dynamo
from rocke.nn.layouts import activations_layout, laid_out
from rocke.torch_ops.operands import checked, map_arrays
from rocke.torch_ops.tracing import is_traced

_HEADER_BYTES = 320
"""Spaces pad a header to this length, so that one with another tensor scale can replace it."""


class StateError(InputError, RuntimeError):
    """A state that a layer cannot load. It is a RuntimeError too, as `load_state_dict`'s are."""


def checked_activations(format: object) -> str | None:
    """A format's name, since operators take no objects."""
    return None if format is None else str(checked_format(format, "floor"))


def checked_target(target: object) -> str | None:
    """A target's name."""
    if isinstance(target, ArchTarget):
        if target.extra_catalogs:
            raise InputError(
                "a layer knows its target by name, which leaves out extra catalogs",
                fix=f'pass "{target.target_id}", or call rk.matmul yourself',
            )
        return target.target_id
    return None if target is None else ArchTarget.from_gfx(target).target_id  # type: ignore[arg-type]


class QuantizedState(torch.nn.Module):  # type: ignore[misc]
    """A weight of [out features, in features], and how it is multiplied."""

    def __init__(self, weight: ScaledTensor, activations: object, target: object) -> None:
        super().__init__()
        if not isinstance(weight, ScaledTensor):
            raise ContractError(
                f"the weight is a {type(weight).__name__}, not a ScaledTensor",
                fix='pass rk.quantize(weight, "mxfp4"), or convert a model with quantize_model',
            )
        if weight.scales is None and element_of(weight.format).bits >= 8:
            # Nothing runs along the axis of such a tensor, so a transposed one will do.
            weight = ScaledTensor(
                weight.data, None, weight.format, tensor_scale=weight.tensor_scale
            )
        if weight.ndim != 2 or weight.axis != 1:
            raise ContractError(
                f"the weight has shape {list(weight.shape)}, with blocks along axis {weight.axis}",
                fix="pass [out features, in features], quantised along the last axis",
            )
        self.activations = checked_activations(activations)
        self.target = checked_target(target)
        for name in ARRAYS:
            self.register_buffer(name, None)
        self._adopt(weight if is_torch(weight.data) else weight.to("cpu"))

    def _adopt(self, weight: ScaledTensor) -> None:
        weight = laid_out(weight, self.target, self.activations is not None)
        # safetensors saves only contiguous tensors.
        own = map_arrays(lambda array: array.detach().contiguous(), weight)
        self.codes, self.scales, self.zero_points = own.data, own.scales, own.zero_points
        self._describe(weight)

    def unshare(self) -> None:
        """Take copies of the arrays that were given.

        Loading a state writes in place, and would give their owner new codes with its old scales.
        """
        for name, buffer in self._buffers.items():
            self._buffers[name] = None if buffer is None else buffer.clone()

    def _describe(self, weight: ScaledTensor) -> None:
        self.header = Header(
            weight.format, weight.shape, weight.scale_layout, weight.tensor_scale, self.activations
        )
        self.activations_layout = activations_layout(self.activations, weight.scale_layout).value
        # Tied layers give the same tensor, so that tools which drop repeats drop all their keys.
        text = self.header.encode().ljust(_HEADER_BYTES)
        with torch.inference_mode(False):  # so that any later load may write it
            self._encoded = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        self._transposed: tuple[object, ScaledTensor] | None = None

    def weight(self) -> ScaledTensor:
        return self.header.weight(self.codes, self.scales, self.zero_points)

    def transposed(self) -> ScaledTensor:
        """`weight().T`, in a form that a compiler can trace. Its node makes the checks."""
        format, shape, layout, tensor_scale, _activations = self.header
        codes, scales, zero_points = [self._buffers[name] for name in ARRAYS]
        view = assembled(codes, scales, format, shape, tensor_scale, layout, None, zero_points).T
        return view if is_under_dynamo() or is_traced(codes) else checked(view)

    def kept_transposed(self) -> ScaledTensor:
        """`weight().T`, kept while the buffers stay, since making it takes microseconds.

        It is only for calls that torch does not watch: a tracer's views must not outlive it.
        """
        addresses = [array is None or array.data_ptr() for array in self._buffers.values()]
        kept = self._transposed
        if kept is None or kept[0] != addresses:
            kept = self._transposed = addresses, self.weight().T
        return kept[1]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_transposed": None}

    def extra_repr(self) -> str:
        options = {"activations": self.activations, "target": self.target}
        given = [f"{name}={value}" for name, value in options.items() if value]
        return ", ".join([f"weights={self.header.format}", *given])

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Self:
        """Serves `to`, `half` and the like. Codes and scales follow the device, never the dtype."""

        def moved(tensor: Any) -> Any:
            result = fn(tensor)
            return result if result.dtype == tensor.dtype else tensor.to(result.device)

        device = self.codes.device
        super()._apply(moved, recurse)
        self._transposed = None
        if self.codes.device != device:
            self._adopt(self.weight())
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + HEADER] = self._encoded

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        parts = [HEADER, *(name for name in ARRAYS if self._buffers[name] is not None)]
        keys = [prefix + part for part in parts]
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in keys]
        absent = [key for key in keys if key not in state_dict]
        if absent == keys:
            missing_keys += absent
            return
        try:
            weight = self._stored_weight({part: state_dict.get(prefix + part) for part in parts})
        except RockeError as error:
            raise StateError(f"cannot load {prefix}*: {error.fact}", fix=error.fix) from None
        is_assigned = local_metadata.get("assign_to_params_buffers")
        if is_assigned or self.codes.is_meta:
            self._adopt(weight)
            if not is_assigned:
                self.unshare()
            return
        # In place, so that captured graphs see the new weights.
        layout = self.header.scale_layout
        weight = weight.with_scale_layout(layout)
        if self.scales is not None:
            if self.scales.shape != weight.scales.shape:  # One of the two has more padding.
                compact = weight.with_scale_layout("compact")
                weight = compact.with_scale_layout(layout, row_multiple=self.scales.shape[-2])
            self.scales.copy_(weight.scales)
        if self.zero_points is not None:
            self.zero_points.copy_(weight.zero_points)
        self.codes.copy_(weight.data)
        # An earlier state_dict holds these codes, so its header must change with them.
        shared = self._encoded
        self._describe(weight)
        self._encoded = shared.copy_(self._encoded)

    def _stored_weight(self, parts: dict[str, Any]) -> ScaledTensor:
        together = f"load {', '.join(parts)} together, as state_dict gave them"
        encoded = parts[HEADER]
        if not is_torch(encoded) or encoded.dtype != torch.uint8 or encoded.is_meta:
            raise InputError(f"the {HEADER} is missing, or does not hold bytes", fix=together)
        stored, own = Header.decode(bytes(encoded.flatten().tolist())), self.header
        if (stored.format, stored.shape) != (own.format, own.shape):
            raise InputError(
                f"the state holds {stored.format} of shape {list(stored.shape)},"
                f" and the layer {own.format} of shape {list(own.shape)}",
                fix="quantise the model as it was when saved, or use rk.nn.load_quantized",
            )
        if absent := [name for name, part in parts.items() if not is_torch(part)]:
            raise InputError(f"the {absent[0]} are missing", fix=together)
        return stored.weight(*map(parts.get, ARRAYS))
