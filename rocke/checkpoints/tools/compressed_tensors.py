"""compressed-tensors, in which llmcompressor saves its models."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rocke.checkpoints import terms
from rocke.checkpoints.description import (
    Description,
    block_of,
    group_block,
    read_codes,
    read_factors,
    starts_like,
    strings,
    table,
)
from rocke.checkpoints.layer_kinds import is_embedding
from rocke.checkpoints.packing import check_groups_in_order, fields, packed, read_typed
from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import (
    PER_ROW,
    PER_TENSOR,
    Arrays,
    Scheme,
    integer_scheme,
    unsupported,
)
from rocke.checkpoints.stored import StoredTensor
from rocke.checkpoints.weights import Role, Weight, layers_with
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.codec import Array
from rocke.integers import ceil_div
from rocke.validation import Table

_FLOATS = {4: DType.FP4, 6: DType.FP6, 8: DType.FP8}
_UNCOMPRESSED = ("dense", "fakequant")
_FORMATS = (
    "float-quantized",
    "int-quantized",
    "mixed-precision",
    "mxfp4-pack-quantized",
    "mxfp6-pack-quantized",
    "mxfp8-quantized",
    "naive-quantized",
    "nvfp4-pack-quantized",
    "pack-quantized",
)
_ONLINE = ("input", "output", "q_attn", "k_cache")
_WORDS = "pack-quantized"


class CompressedTensors(Description):
    tool = "compressed-tensors"

    def named_weights(self, stored: Mapping[str, StoredTensor]) -> list[Weight]:
        sparse = layers_with("compressed", ["bitmask"], stored)
        return [weight for weight in sparse if weight.parts]

    def check_layer(self, weight: Weight) -> None:
        if "bitmask" in weight.parts:
            raise unsupported(f"sparse weights that {weight.parts['bitmask']} expands")
        if not weight.name.endswith(".weight") or len(weight.data.shape) != 2:
            return
        transforms = table(table(self.config, "transform_config"), "config_groups")
        # A transform's own matrix is saved as a layer inside its target.
        if weight.layer.endswith(tuple(f".{n}_{at}" for n in transforms.table for at in _ONLINE)):
            return
        for name in transforms.table:
            for step in table(transforms, name).tables("apply"):
                place = step.get("location", str)
                # Rotations of queries and keys cancel each other.
                if place in ("input", "output") and _is_transformed(weight, step):
                    raise terms.incomplete(f"the transform {name!r} rotates the layer's {place}")

    def schemes(self, weight: Weight) -> list[Scheme]:
        ignored = strings(self.config, "ignore")
        if any(_names(target, weight.layer) for target in ignored):
            return []
        groups = table(self.config, "config_groups")
        group_of = {
            target: group
            for group in (table(groups, name) for name in groups.table)
            for target in strings(group, "targets")
        }
        # A layer's name outranks a pattern, and patterns count in alphabetical order.
        named = sorted(
            (target for target in group_of if _names(target, weight.layer)),
            key=lambda target: (target.startswith("re:"), target),
        )
        classes = [target for target in group_of if _is_class(target) and target not in ignored]
        found = (self._scheme(group_of[target], weight) for target in named[:1] or classes)
        return [scheme for scheme in found if scheme]

    def _scheme(self, group: Table, weight: Weight) -> Scheme | None:
        settings = table(group, "weights")
        format = group.optional("format", str) or self.config.optional("format", str)
        if not settings.table or format in _UNCOMPRESSED:
            return None
        if format is not None and format not in _FORMATS:
            raise unsupported(f"compressed-tensors' {format!r}")
        if settings.table.get("actorder") in ("group", "dynamic", True):
            _require_indices(weight)
        bits, kind = settings.get("num_bits", int, 8), settings.get("type", str, "int").lower()
        has_tensor_scale = settings.optional("strategy", str) == "tensor_group"
        if kind == "int" and has_tensor_scale:
            raise unsupported("integers with a global scale, which their compressors leave out")
        if kind == "int":
            packing = _WORDS if weight.data_suffix else ""
            scheme = replace(integer_scheme(bits, _block(settings), signed=True), packing=packing)
        elif kind == "float" and bits in _FLOATS:
            scheme = Scheme(_FLOATS[bits], _block(settings), DType.E8M0)
        else:
            raise unsupported(f"elements of type {kind!r} and {bits} bits")
        has_zero_points = not settings.get("symmetric", bool, True)
        return replace(scheme, has_zero_points=has_zero_points, has_tensor_scale=has_tensor_scale)

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        needed = [Role.SCALES]
        needed += [Role.ZERO_POINTS] if scheme.has_zero_points else []
        needed += [Role.GLOBAL_SCALE] if scheme.has_tensor_scale else []
        parts = weight.by_role(*needed, optional=[Role.ZERO_POINTS, Role.GLOBAL_SCALE, Role.GROUPS])
        columns = None
        if scheme.element.is_float:
            data = read_codes(weight.data, scheme.element)
        else:
            values = _integers(weight, scheme)
            data, columns = packed(values, scheme.element), values.shape[-1]
        scales = read_array(parts[Role.SCALES])
        zero_points = tensor_scale = None
        if Role.ZERO_POINTS in parts:
            zero_points = _zero_points(parts[Role.ZERO_POINTS], scales, scheme)
            if not scheme.has_zero_points and zero_points.astype(float).any():
                raise InputError(f"it is symmetric, and {parts[Role.ZERO_POINTS]} is not all 0")
        if Role.GLOBAL_SCALE in parts:
            if not scheme.has_tensor_scale and parts[Role.SCALES].type != "F8_E4M3":
                raise InputError(f"that has no place for {parts[Role.GLOBAL_SCALE]}")
            divisors = read_factors(parts[Role.GLOBAL_SCALE])
            if not (np.isfinite(divisors) & (divisors != 0)).all():
                raise InputError(f"{parts[Role.GLOBAL_SCALE]} is a divisor, and 0 or not finite")
            tensor_scale = 1 / divisors
        # Indices that were never set are all -1.
        if Role.GROUPS in parts and (read_array(parts[Role.GROUPS]) != -1).any():
            count = columns or data.shape[-1] * 8 // scheme.element.bits
            check_groups_in_order(parts[Role.GROUPS], count, scheme.block[1])
        return Arrays(data, scales, zero_points, tensor_scale, columns)


def _require_indices(weight: Weight) -> None:
    if "_g_idx" not in weight.parts:
        raise InputError(
            f"its actorder regroups columns, and {weight.name}_g_idx is not in this checkpoint",
            fix="check that no shard is left out",
        )


def _names(target: str, layer: str) -> bool:
    is_pattern = target.startswith("re:")
    return starts_like(target.removeprefix("re:"), layer) if is_pattern else target == layer


def _is_class(target: str) -> bool:
    return target.isidentifier() and target[0].isupper()


def _is_transformed(weight: Weight, step: Table) -> bool:
    own_class = "Embedding" if is_embedding(weight.layer) else "Linear"

    def is_among(key: str) -> bool:
        return any(name == own_class or _names(name, weight.layer) for name in strings(step, key))

    return is_among("targets") and not is_among("ignore")


def _block(settings: Table) -> tuple[int, int]:
    implied = "tensor" if settings.table.get("group_size") is None else "group"
    match strategy := (settings.optional("strategy", str) or implied).lower():
        case "tensor":
            return PER_TENSOR
        case "channel":
            return PER_ROW
        case "group" | "tensor_group":
            return group_block(settings)
        case "block":
            sizes = settings.table.get("block_structure")
            if isinstance(sizes, str):  # Early versions wrote "128x128".
                sizes = [int(size) if size.isdecimal() else size for size in sizes[:32].split("x")]
            return block_of(sizes, "block_structure")
    raise unsupported(f"the strategy {strategy!r}")


def _integers(weight: Weight, scheme: Scheme) -> Array:
    if not weight.data.shape:
        raise InputError("its data has no axes")
    if scheme.packing != _WORDS:
        return read_typed(weight.data, "I8")
    words = read_typed(weight.data, "I32")
    stated = weight.stored.get(f"{weight.name}_shape")
    if stated is None:
        raise InputError(f"{weight.name}_shape is not in this checkpoint")
    shape = read_typed(stated, "I64", "I32", rank=1).tolist()
    if len(shape) != words.ndim or tuple(shape[:-1]) != words.shape[:-1] or shape[-1] < 0:
        raise InputError(f"{stated.name} is {shape[:16]}, which does not suit {weight.data}")
    return _signed_fields(words, scheme.bits, shape[-1])


def _zero_points(tensor: StoredTensor, scales: Array, scheme: Scheme) -> Array:
    stored = read_array(tensor)
    if tensor.type != "I32" or scheme.packing != _WORDS or min(stored.ndim, scales.ndim) < 2:
        return stored
    # These are packed down the rows.
    return _signed_fields(stored.mT, scheme.bits, scales.shape[-2]).mT


def _signed_fields(words: Array, bits: int, count: int) -> Array:
    """A field holds its value plus half of its range."""
    # Earlier versions let no field span two words, and left the spare bits of each word empty.
    per_word = 32 // bits
    if 32 % bits and count > per_word and words.shape[-1] == ceil_div(count, per_word):
        raise unsupported(f"{bits}-bit fields that may be packed {per_word} to a word")
    return (fields(words, bits, count) - (1 << (bits - 1))).view(np.int8)
