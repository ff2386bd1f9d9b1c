"""The module that holds a layer's codes and scales. Tied layers share one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch

from rocke.catalog import ArchTarget
from rocke.checkpoints.layer_state import CODES, HEADER, SCALES, Header
from rocke.errors import ContractError, InputError, RockeError
from rocke.formats import ScaledTensor
from rocke.formats.arrays import is_torch
from rocke.formats.block import checked_format, element_of
from rocke.formats.tensor import assembled
from rocke.nn.layouts import activations_layout, laid_out

_PARTS = HEADER, CODES, SCALES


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
        self.register_buffer(CODES, None)
        self.register_buffer(SCALES, None)
        self._adopt(weight if is_torch(weight.data) else weight.to("cpu"))

    def _adopt(self, weight: ScaledTensor) -> None:
        weight = laid_out(weight, self.target, self.activations is not None)
        # safetensors saves only contiguous tensors.
        self.codes = weight.data.detach().contiguous()
        self.scales = None if weight.scales is None else weight.scales.detach().contiguous()
        self._describe(weight)

    def _describe(self, weight: ScaledTensor) -> None:
        self.header = Header(
            weight.format, weight.shape, weight.scale_layout, weight.tensor_scale, self.activations
        )
        self.activations_layout = activations_layout(self.activations, weight.scale_layout).value
        # Tied layers give the same tensor, so that tools which drop repeats drop all their keys.
        self._encoded = torch.frombuffer(bytearray(self.header.encode()), dtype=torch.uint8)
        self._transposed: tuple[object, ScaledTensor] | None = None

    def weight(self) -> ScaledTensor:
        return self.header.weight(self.codes, self.scales)

    def transposed(self) -> ScaledTensor:
        """`weight().T`. It is kept while the buffers stay, since making it takes microseconds."""
        codes, scales = self._buffers[CODES], self._buffers[SCALES]
        if torch.compiler.is_compiling() or type(codes) is not torch.Tensor:
            format, shape, layout, tensor_scale, _activations = self.header
            return assembled(codes, scales, format, shape, tensor_scale, layout).T
        addresses = codes.data_ptr(), scales is None or scales.data_ptr()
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
        parts = (HEADER, CODES) if self.scales is None else _PARTS
        keys = [prefix + part for part in parts]
        unexpected_keys += [key for key in state_dict if key.startswith(prefix) and key not in keys]
        absent = [key for key in keys if key not in state_dict]
        if absent == keys:
            missing_keys += absent
            return
        try:
            weight = self._stored_weight(*(state_dict.get(prefix + p) for p in _PARTS))
        except RockeError as error:
            raise StateError(f"cannot load {prefix}*: {error.fact}", fix=error.fix) from None
        if local_metadata.get("assign_to_params_buffers") or self.codes.is_meta:
            self._adopt(weight)
            return
        # In place, so that captured graphs see the new weights.
        weight = weight.with_scale_layout(self.header.scale_layout)
        self.codes.copy_(weight.data)
        if self.scales is not None and self.scales.shape == weight.scales.shape:
            self.scales.copy_(weight.scales)
        elif self.scales is not None:  # One of the two has more padding.
            self.scales = weight.scales.to(self.scales.device, copy=True)
        self._describe(weight)

    def _stored_weight(self, encoded: Any, codes: Any, scales: Any) -> ScaledTensor:
        together = f"load the {HEADER}, {CODES} and {SCALES} together, as state_dict gave them"
        if not is_torch(encoded) or encoded.dtype != torch.uint8 or encoded.is_meta:
            raise InputError(f"the {HEADER} is missing, or does not hold bytes", fix=together)
        stored, own = Header.decode(bytes(encoded.flatten().tolist())), self.header
        if (stored.format, stored.shape) != (own.format, own.shape):
            raise InputError(
                f"the state holds {stored.format} of shape {list(stored.shape)},"
                f" and the layer {own.format} of shape {list(own.shape)}",
                fix="quantise the model as it was when saved, or use rk.nn.load_quantized",
            )
        if not is_torch(codes) or (self.scales is not None and not is_torch(scales)):
            raise InputError(f"the {CODES} or the {SCALES} are missing", fix=together)
        return stored.weight(codes, scales)
