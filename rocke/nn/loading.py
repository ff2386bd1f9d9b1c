"""`rk.nn.load_quantized`. It reads and checks everything first, and then changes the model."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import torch

from rocke.checkpoints.checkpoint import (
    Checkpoint,
    is_auxiliary,
    load_checkpoint,
    stored_activations,
)
from rocke.errors import InputError, PerformanceWarning
from rocke.files import StrPath
from rocke.formats import ScaledTensor, ScaleLayout
from rocke.formats.arrays import to_torch
from rocke.nn.conversion import check_model, convert, is_convertible, listed
from rocke.nn.linear import Linear
from rocke.nn.state import QuantizedState, checked_target

Model = TypeVar("Model")
_REBUILD = "build the model from the configuration that the checkpoint was made with"
_TURN = (
    "if the model holds its experts transposed, as Transformers does gpt-oss's,"
    " take them from rk.load_checkpoint and transpose them"
)


class _Slot(NamedTuple):
    """Where a model holds a tensor."""

    module: Any
    attribute: str

    @property
    def content(self) -> Any:
        """The parameter, the buffer, or a quantised layer's state. Tied slots have one content."""
        if self.attribute == "weight" and isinstance(self.module, Linear):
            return self.module.quantized
        return getattr(self.module, self.attribute)

    @property
    def takes_codes(self) -> bool:
        is_layer = isinstance(self.module, Linear) or is_convertible(self.module)
        return is_layer and self.attribute == "weight"


class _Changes(NamedTuple):
    states: dict[Any, QuantizedState]
    """By layer."""
    values: list[tuple[list[_Slot], Any]]
    """Tied slots, and their new tensor."""
    dequantized: list[str]
    """The names of tensors that lose their codes, apart from embeddings."""


def load_quantized(model: Model, path: StrPath | Checkpoint, *, target: object = None) -> Model:
    """Load a checkpoint into `model`, in place. Layers stored quantised become `rk.nn.Linear`.

    `path` is what `rk.load_checkpoint` takes or gives. Tensors on the meta device land on the CPU.
    If this fails, the model is as it was.
    """
    check_model(model)
    target = checked_target(target)
    checkpoint = path if isinstance(path, Checkpoint) else load_checkpoint(path)
    slots = _slots(model)
    tied: dict[Any, dict[str, _Slot]] = defaultdict(dict)
    for name, slot in slots.items():
        tied[slot.content][name] = slot
    _check_keys(checkpoint, slots, list(tied.values()))
    changes = _Changes({}, [], [])
    for group in tied.values():
        _read_tied(checkpoint, group, target, changes)
    _warn_of_meta_buffers(model, tied)
    if changes.dequantized:
        message = (
            "these tensors are dequantised, since they are not the weights of plain"
            f" torch.nn.Linear layers with blocks along their rows: {listed(changes.dequantized)}"
        )
        warnings.warn(message, PerformanceWarning, stacklevel=2)

    for group_slots, value in changes.values:
        _assign(group_slots, value)
    convert(model, changes.states)
    return model


def _slots(model: Any) -> dict[str, _Slot]:
    """By the keys that the model's state has when nothing is quantised."""
    slots = {}
    for prefix, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, QuantizedState):
            continue
        held = ["weight"] if isinstance(module, Linear) else []
        held += [
            name
            for name, tensor in (module._parameters | module._buffers).items()
            if tensor is not None and name not in module._non_persistent_buffers_set
        ]
        for name in held:
            slots[f"{prefix}.{name}" if prefix else name] = _Slot(module, name)
    return slots


def _check_keys(
    checkpoint: Checkpoint, slots: dict[str, _Slot], groups: list[dict[str, _Slot]]
) -> None:
    """Of tied tensors, a checkpoint needs only one."""
    missing = [name for group in groups if not group.keys() & checkpoint.keys() for name in group]
    modules = {name.rpartition(".")[0] for name in slots}
    modules |= {module.rpartition(".")[0] for module in modules}
    unexpected = [
        name
        for name in checkpoint
        if name not in slots
        and not (name.rpartition(".")[0] in modules and is_auxiliary(checkpoint, name))
    ]
    # A weight's own refusal is the truer reason for a key that does not fit.
    if unexpected:
        _read_layers_around(checkpoint, unexpected[0])
    found = {"missing": missing, "unexpected": unexpected}
    if faults := [f"{kind} keys: {listed(names)}" for kind, names in found.items() if names]:
        raise InputError(
            f"the checkpoint does not fit the model; {'; '.join(faults)}",
            fix=_REBUILD,
        )


def _read_layers_around(checkpoint: Checkpoint, name: str) -> None:
    """Look up the tensors of the layer that `name` is in, and of the layer above it."""
    layer = name.rpartition(".")[0]
    layers = layer, layer.rpartition(".")[0]
    for other in checkpoint:
        if other.rpartition(".")[0] in layers:
            checkpoint.get(other)


def _read_tied(
    checkpoint: Checkpoint, group: dict[str, _Slot], target: str | None, changes: _Changes
) -> None:
    """Plan the changes to slots that share one tensor.

    A slot takes what is stored under its own name, or else under another: a plain tensor if there
    is one. So a head that is tied to an embedding shares it, unless it has codes of its own.
    """
    old = next(iter(group.values())).content
    shape = old.header.shape if isinstance(old, QuantizedState) else tuple(old.shape)
    device = (old.codes if isinstance(old, QuantizedState) else old).device
    device = torch.device("cpu") if device.type == "meta" else device
    stored = {name: _read(checkpoint, name, shape) for name in group if name in checkpoint}
    scaled = {name: x for name, x in stored.items() if isinstance(x, ScaledTensor)}
    plain = {name: x for name, x in stored.items() if name not in scaled}
    _check_equal(scaled)
    _check_equal(plain)

    coded = [name for name, x in scaled.items() if group[name].takes_codes and _runs_along_rows(x)]
    is_inherited = bool(coded) and not plain
    layers = {
        slot.module
        for name, slot in group.items()
        if name in coded or (is_inherited and slot.takes_codes)
    }
    if layers:
        if target is None and isinstance(old, QuantizedState):
            target = old.target
        activations = stored_activations(checkpoint, coded[0])
        state = QuantizedState(scaled[coded[0]].to(device), activations, target)
        changes.states.update(dict.fromkeys(layers, state))
    if others := [slot for slot in group.values() if slot.module not in layers]:
        if isinstance(old, QuantizedState):
            raise InputError(
                f"{listed(plain)} is quantised in the model, and plain in the checkpoint",
                fix="load the checkpoint into a model that is not quantised yet",
            )
        name, value = next(iter((plain or scaled).items()))
        changes.values.append((others, _as_parameter_type(name, value, old.dtype)))
        if not plain and not any(isinstance(slot.module, torch.nn.Embedding) for slot in others):
            changes.dequantized.append(name)


def _runs_along_rows(weight: ScaledTensor) -> bool:
    """A layer takes no scales that run down its weight's columns."""
    return weight.axis == weight.ndim - 1


def _read(checkpoint: Checkpoint, name: str, shape: tuple[int, ...]) -> Any:
    value = checkpoint[name]
    if tuple(value.shape) != shape:
        is_turned = len(shape) == 3 and tuple(value.shape) == (shape[0], shape[2], shape[1])
        raise InputError(
            f"{name} has shape {list(value.shape)} in the checkpoint,"
            f" and {list(shape)} in the model",
            fix=_TURN if is_turned else _REBUILD,
        )
    return value.to("cpu") if isinstance(value, ScaledTensor) else to_torch(value, "cpu")


def _check_equal(tensors: Mapping[str, Any]) -> None:
    if len(tensors) > 1 and len(set(map(_contents, tensors.values()))) > 1:
        raise InputError(
            f"{listed(tensors)} are tied in the model, and differ in the checkpoint",
            fix="build the model without tying them",
        )


def _contents(tensor: Any) -> object:
    if isinstance(tensor, ScaledTensor):
        compact = tensor.with_scale_layout(ScaleLayout.COMPACT)
        arrays = tensor.data, compact.scales, tensor.zero_points
        return tensor.format, tensor.tensor_scale, *map(_contents, arrays)
    if tensor is None:
        return None
    return tensor.dtype, tensor.flatten().view(torch.uint8).numpy().tobytes()


def _as_parameter_type(name: str, value: Any, dtype: Any) -> Any:
    """A stored tensor's values, for a slot that holds no codes, such as an embedding's."""
    if isinstance(value, ScaledTensor):
        value = torch.from_numpy(value.dequantize("fp64" if dtype == torch.float64 else "fp32"))
    if dtype.is_floating_point and value.dtype != dtype and not _is_wide_float(value.dtype):
        raise InputError(
            f"{name} is {value.dtype} without scales in the checkpoint, and {dtype} in the model",
            fix="pass rk.load_checkpoint(folder, format=...), if it holds codes",
        )
    return value.to(dtype)


def _is_wide_float(dtype: Any) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize > 1)


def _warn_of_meta_buffers(model: Any, loaded: Mapping[Any, object]) -> None:
    names = [
        f"{prefix}.{name}".lstrip(".")
        for prefix, module in model.named_modules()
        if not isinstance(module, QuantizedState)
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.is_meta and buffer not in loaded
    ]
    if names:
        message = (
            f"these buffers are in no checkpoint, so they stay on the meta device: {listed(names)};"
            " make their modules again on a real device"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _assign(slots: list[_Slot], value: Any) -> None:
    old = slots[0].content
    if not old.is_meta:
        # Inference mode may write to tensors that were made in it, and to all others.
        with torch.inference_mode(old.is_inference()), torch.no_grad():
            old.copy_(value)
        return
    if isinstance(old, torch.nn.Parameter):
        value = torch.nn.Parameter(value, old.requires_grad)
    for slot in slots:
        setattr(slot.module, slot.attribute, value)
