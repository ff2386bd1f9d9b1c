"""How other tools store a scaled weight in safetensors.

Names and types decide, with the model's config. Where they leave two readings, the user is asked.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rocke.checkpoints import quark
from rocke.checkpoints.safetensors_file import DTYPE_OF, read_array
from rocke.checkpoints.stored import StoredTensor
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.block import BlockFormat
from rocke.formats.codec import Array
from rocke.formats.tensor import ScaledTensor
from rocke.integers import ceil_div

CONVENTIONS = ("quark-mx", "quark-mx-high-first", "raw")

_FP8_TYPES = ("F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ")
_E8M0_TYPES = ("U8", "F8_E8M0")
_REAL_TYPES = ("F32", "BF16", "F16")
CODE_TYPES = (*_FP8_TYPES, "U8", "I8", "F4", "F6_E2M3", "F6_E3M2")
_DATA_SUFFIXES = ("_blocks", ".blocks", "_packed")
# Every known suffix that changes a weight's values, whether or not we can apply it.
_PART_SUFFIXES = (
    "_scale",
    "_scales",
    ".scales",
    "_scale_inv",
    "_scale_2",
    "_scale_scale",
    "_global_scale",
    "_zero_point",
    "_g_idx",
)
_RAW = 'convention="raw" gives the stored tensors as they are'


@dataclass(frozen=True)
class Hints:
    """What is known besides the tensors: the model's quantization_config, and the arguments."""

    config: dict[str, Any]
    convention: str | None
    format: BlockFormat | None


@dataclass(frozen=True)
class Weight:
    """A logical tensor: its data, and the tensors that go with it, by suffix."""

    name: str
    data: StoredTensor
    parts: dict[str, StoredTensor]

    @property
    def data_suffix(self) -> str:
        return self.data.name.removeprefix(self.name)

    def __str__(self) -> str:
        return " with ".join(map(str, [self.data, *self.parts.values()]))


def group_weights(stored: dict[str, StoredTensor]) -> dict[str, Weight]:
    """Gather each tensor of codes with its scales. Any other tensor stands alone."""
    weights: dict[str, Weight] = {}
    for data in stored.values():
        suffix = next(filter(data.name.endswith, _DATA_SUFFIXES), "")
        if data.type != "U8" and not data.name.endswith("weight_packed"):
            suffix = ""
        name = data.name.removesuffix(suffix)
        parts = {}
        if suffix or data.type in CODE_TYPES:
            parts = {end: stored[name + end] for end in _PART_SUFFIXES if name + end in stored}
            # DeepSeek's own inference code keeps `x.scale` beside `x.weight`.
            beside = name.removesuffix("weight") + "scale"
            if name.endswith(".weight") and beside in stored:
                parts[".scale"] = stored[beside]
        if suffix and (name in stored or name in weights):
            name = data.name
            parts = {}
        weights[name] = Weight(name, data, parts)
    taken = {part.name for weight in weights.values() for part in weight.parts.values()}
    return {name: weight for name, weight in weights.items() if weight.data.name not in taken}


def read_weight(weight: Weight, hints: Hints) -> ScaledTensor | Array:
    """Read a weight by the convention that its names and types match."""
    data, parts = weight.data, weight.parts
    if not parts:
        return _without_parts(weight, hints)
    suffixes = sorted(parts)
    scale = parts.get("_scale") or parts[suffixes[0]]
    if data.shape:
        match weight.data_suffix, data.type, suffixes, scale.type:
            case "_blocks" | ".blocks", "U8", ["_scales" | ".scales"], "U8" | "F8_E8M0":
                return _gpt_oss(data, scale)
            case "_packed", "U8", ["_scale"], "U8" | "F8_E8M0":
                return ScaledTensor(read_array(data), read_array(scale), "mxfp4")
            case "_packed", "U8", ["_global_scale", "_scale"], "F8_E4M3":
                return _nvfp4(data, scale, parts["_global_scale"], divide=True)
            case "", "U8" | "F4", ["_scale", "_scale_2"], "F8_E4M3":
                return _nvfp4(data, scale, parts["_scale_2"], divide=False)
            case "", _, ["_scale" | "_scales" | ".scale" | "_scale_inv"], _:
                format = _block_format_of(weight, scale, hints)
                if format is not None:
                    return ScaledTensor(read_array(data), _read_scales(scale, format), format)
                if _is_tensor_scaled(data, scale):
                    factor = _one_number(scale)
                    element = DTYPE_OF[data.type]
                    return ScaledTensor(read_array(data), None, element, tensor_scale=factor)
                raise InputError(
                    f"{weight} can be read in more than one way",
                    fix='say which, with format="mxfp4", "mxfp6", "mxbf6" or a BlockFormat, '
                    f"or put the model's config.json beside the file; {_RAW}",
                )
    raise InputError(f"{weight} follows no convention that rocke knows", fix=_RAW)


def _without_parts(weight: Weight, hints: Hints) -> ScaledTensor | Array:
    data = weight.data
    spec = quark.weight_spec(hints.config, weight.name)
    is_weight = weight.name.endswith("weight") and data.type in CODE_TYPES and bool(data.shape)
    if is_weight and data.type == "U8" and (hints.convention or quark.has_inline_scales(spec)):
        return _quark_inline(data, hints.format or quark.format_of(spec), hints.convention)
    if weight.data_suffix or (is_weight and hints.config):
        raise InputError(
            f"{data} is quantised, and its scales are not in this checkpoint",
            fix=f"if this is one shard, load its whole folder; {_RAW}",
        )
    return read_unpaired(data)


def read_unpaired(data: StoredTensor) -> ScaledTensor | Array:
    """Read a tensor alone. FP4 comes as a ScaledTensor, since numpy has no packed FP4."""
    array = read_array(data)
    return ScaledTensor(array, None, DType.FP4) if data.type == "F4" else array


def _quark_inline(
    data: StoredTensor, format: BlockFormat | None, convention: str | None
) -> ScaledTensor:
    if format is None:
        raise InputError(
            "Quark's mx blocks do not record their element type",
            fix='give it, with format="mxfp4", "mxfp6" or "mxbf6"',
        )
    if format.element is DType.FP4 and convention is None:
        raise InputError(
            "Quark has written the FP4 pairs of its mx blocks in both orders, "
            "and a file does not say which",
            fix='pass convention="quark-mx", or "quark-mx-high-first" for an older Quark',
        )
    return quark.from_inline_blocks(read_array(data), format, convention == "quark-mx-high-first")


def _gpt_oss(blocks: StoredTensor, scales: StoredTensor) -> ScaledTensor:
    if not scales.shape or blocks.shape != (*scales.shape, 16):
        raise InputError(f"{blocks} does not have 16 bytes for each of {scales}", fix=_RAW)
    data = read_array(blocks).reshape(*scales.shape[:-1], 16 * scales.shape[-1])
    return ScaledTensor(data, read_array(scales), "mxfp4")


def _one_number(tensor: StoredTensor) -> float:
    if math.prod(tensor.shape) != 1 or tensor.type not in _REAL_TYPES:
        raise InputError(f"{tensor} is not one floating-point number", fix=_RAW)
    return float(read_array(tensor).item())


def _nvfp4(
    data: StoredTensor, scales: StoredTensor, second_level: StoredTensor, *, divide: bool
) -> ScaledTensor:
    factor = _one_number(second_level)
    if divide:
        if not 0 < abs(factor) < math.inf:
            raise InputError(f"{second_level} is {factor}, and it is a divisor", fix=_RAW)
        factor = 1 / factor
    return ScaledTensor(read_array(data), read_array(scales), "nvfp4", tensor_scale=factor)


def _is_tensor_scaled(data: StoredTensor, scale: StoredTensor) -> bool:
    typed = data.type in (*_FP8_TYPES, "I8") and scale.type in _REAL_TYPES
    return typed and math.prod(scale.shape) == 1


def _block_format_of(weight: Weight, scale: StoredTensor, hints: Hints) -> BlockFormat | None:
    """The format of a weight with one tensor of scales, where that is certain or given."""
    data = weight.data
    if data.type == "U8":
        from_config = quark.format_of(quark.weight_spec(hints.config, weight.name))
        return hints.format or from_config
    if data.type not in DTYPE_OF or scale.type not in (*_E8M0_TYPES, *_REAL_TYPES):
        return hints.format
    element = DTYPE_OF[data.type]
    is_e8m0 = scale.type in _E8M0_TYPES
    if is_e8m0:
        scale_dtype = DType.E8M0
    elif scale.type == "BF16":
        scale_dtype = DType.BF16
    else:
        scale_dtype = DType.FP32
    if hints.format and (hints.format.element, hints.format.scale) == (element, scale_dtype):
        return hints.format
    if is_e8m0 and scale.shape == (*data.shape[:-1], ceil_div(data.shape[-1], 32)):
        return BlockFormat(element, scale_dtype, 32)
    if data.type == "F4" or not scale.shape:
        return None
    match hints.config.get("weight_block_size"):
        case [block_rows, block_k]:
            return BlockFormat(element, scale_dtype, block_k, block_rows)
    if not is_e8m0 and scale.shape == (*data.shape[:-1], 1):
        return BlockFormat(element, scale_dtype, max(data.shape[-1], 1))
    if "_scale_inv" in weight.parts and len(scale.shape) > 1:
        # DeepSeek's blocks. ScaledTensor refuses the scales if their shape disagrees.
        return BlockFormat(element, scale_dtype, 128, 128)
    return None


def _read_scales(scale: StoredTensor, format: BlockFormat) -> Array:
    scales = read_array(scale)
    widen = scale.type == "F16" and format.scale is DType.FP32
    return scales.astype(np.float32) if widen else scales
