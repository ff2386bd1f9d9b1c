"""Weights that no description covers. Names and types decide, or else the user is asked."""

import math

import numpy as np

from rocke.checkpoints import quark_blocks
from rocke.checkpoints.safetensors_file import DTYPE_OF, read_array
from rocke.checkpoints.stored import StoredTensor
from rocke.checkpoints.weights import FP8_TYPES, RAW, REAL_TYPES, Role, Weight
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.block import BlockFormat
from rocke.formats.codec import Array
from rocke.formats.tensor import ScaledTensor
from rocke.integers import ceil_div

CONVENTIONS = ("quark-mx", "quark-mx-high-first", "raw")

_E8M0_TYPES = ("U8", "F8_E8M0")
_SCALE_KEYS = ("_scale", "_scales", "scale", "_scale_inv")


def read_weight(
    weight: Weight, format: BlockFormat | None, convention: str | None
) -> ScaledTensor | None:
    """Read a weight by the convention that its names and types match, if there is one."""
    data, parts = weight.data, weight.parts
    if not data.shape:
        return None
    if not parts:
        is_inline = convention and weight.name.endswith("weight") and data.type == "U8"
        return _quark_mx(data, None, format, convention) if is_inline else None
    suffixes = sorted(parts)
    scale = parts.get("_scale") or parts[suffixes[0]]
    match weight.data_suffix, data.type, suffixes, scale.type:
        case "_blocks" | ".blocks", "U8", ["_scales" | ".scales"], "U8" | "F8_E8M0":
            return _gpt_oss(data, scale)
        case "_packed", "U8", ["_scale"], "U8" | "F8_E8M0":
            return _packed_mx(data, scale, format)
        case "_packed", "U8", ["_global_scale", "_scale"], "F8_E4M3":
            return _nvfp4(data, scale, parts["_global_scale"], divide=True)
        case "", "U8" | "F4", ["_scale", "_scale_2"], "F8_E4M3":
            return _nvfp4(data, scale, parts["_scale_2"], divide=False)
        case "", "U8", ["_scale"], "U8" if convention and _are_signed_exponents(scale):
            return _quark_mx(data, scale, format, convention)
        case "", _, [suffix], _ if suffix in _SCALE_KEYS:
            return _with_scales(weight, scale, format)
    return None


def unreadable(weight: Weight) -> InputError:
    """Why `read_weight` found no convention, in a checkpoint that has no description."""
    if not weight.parts:
        return weight.lacks(Role.SCALES)
    describe = "the quantization_config that its tool wrote would say"
    has_one_scale = len(weight.parts) == 1 and min(weight.parts) in _SCALE_KEYS
    if weight.data_suffix or not has_one_scale or weight.data.type not in ("U8", "F4", *FP8_TYPES):
        return InputError(
            f"{weight} follows no convention that rocke knows", fix=f"{describe} what it is; {RAW}"
        )
    scale = next(iter(weight.parts.values()))
    if weight.data.type == scale.type == "U8" and _are_signed_exponents(scale):
        return InputError(
            f"{weight} has scales that are far from E8M0's usual range",
            fix=f"{describe} what they are; or, if these are Quark's mx blocks, pass"
            f' convention="quark-mx" and their format; {RAW}',
        )
    return InputError(
        f"{weight} can be read in more than one way",
        fix=f"{describe} which; or, if you know its element, scale type and block, give them as"
        f" format=rk.BlockFormat(...); {RAW}",
    )


def read_unpaired(data: StoredTensor) -> ScaledTensor | Array:
    """Read a tensor alone. FP4 comes as a ScaledTensor, since numpy has no packed FP4."""
    array = read_array(data)
    return ScaledTensor(array, None, DType.FP4) if data.type == "F4" else array


def _packed_mx(
    data: StoredTensor, scales: StoredTensor, given: BlockFormat | None
) -> ScaledTensor | None:
    """More than 16 bytes to a scale are not FP4, and do not tell the two kinds of FP6 apart."""
    is_wider = math.prod(data.shape) > 16 * math.prod(scales.shape)
    format = given if is_wider else "mxfp4"
    return None if format is None else ScaledTensor(read_array(data), read_array(scales), format)


def _are_signed_exponents(scales: StoredTensor) -> bool:
    """Whether most are near 0 as signed bytes. No weight has such scales in E8M0."""
    # Either kind gives a block of zeros the least scale, 2**-127.
    stored = read_array(scales)
    stored = stored[(stored != 0) & (stored != 129)]
    return bool(2 * np.count_nonzero((stored < 16) | (stored >= 192)) > stored.size)


def _quark_mx(
    data: StoredTensor,
    scales: StoredTensor | None,
    format: BlockFormat | None,
    convention: str | None,
) -> ScaledTensor:
    if format is None:
        raise InputError(
            "Quark's mx blocks do not record their element type",
            fix='give it, with format="mxfp4", "mxfp6" or "mxbf6"',
        )
    if format not in ("mxfp4", "mxfp6", "mxbf6"):
        raise InputError(f"Quark's mx blocks never hold {format}", fix="use mxfp4, mxfp6 or mxbf6")
    high_first = convention == "quark-mx-high-first"
    exponents = None if scales is None else read_array(scales)
    arrays = quark_blocks.repack(read_array(data), exponents, format.element, high_first)
    return ScaledTensor(arrays.data, arrays.scales, format)


def _gpt_oss(blocks: StoredTensor, scales: StoredTensor) -> ScaledTensor:
    if not scales.shape or blocks.shape != (*scales.shape, 16):
        raise InputError(f"{blocks} does not have 16 bytes for each of {scales}", fix=RAW)
    data = read_array(blocks).reshape(*scales.shape[:-1], 16 * scales.shape[-1])
    return ScaledTensor(data, read_array(scales), "mxfp4")


def _one_number(tensor: StoredTensor) -> float:
    if math.prod(tensor.shape) != 1 or tensor.type not in REAL_TYPES:
        raise InputError(f"{tensor} is not one floating-point number", fix=RAW)
    return float(read_array(tensor).item())


def _nvfp4(
    data: StoredTensor, scales: StoredTensor, second_level: StoredTensor, *, divide: bool
) -> ScaledTensor:
    factor = _one_number(second_level)
    if divide:
        if not 0 < abs(factor) < math.inf:
            raise InputError(f"{second_level} is {factor}, and it is a divisor", fix=RAW)
        factor = 1 / factor
    return ScaledTensor(read_array(data), read_array(scales), "nvfp4", tensor_scale=factor)


def _with_scales(
    weight: Weight, scale: StoredTensor, given: BlockFormat | None
) -> ScaledTensor | None:
    """A weight with one tensor of scales, where its format is certain or given."""
    data = weight.data
    if format := _block_format_of(weight, scale, given):
        codes, scales = read_array(data), read_array(scale)
        if scale.type == "F16" and format.scale is DType.FP32:
            scales = scales.astype(np.float32)
        if format.element is DType.FP4 and data.type == "I8":
            codes = codes.view(np.uint8)
        return ScaledTensor(
            codes, scales[..., None] if _is_per_row(data, scale) else scales, format
        )
    if data.type in (*FP8_TYPES, "I8") and scale.type in REAL_TYPES and math.prod(scale.shape) == 1:
        factor = _one_number(scale)
        return ScaledTensor(read_array(data), None, DTYPE_OF[data.type], tensor_scale=factor)
    return None


def _is_per_row(data: StoredTensor, scale: StoredTensor) -> bool:
    """Whether scales with one axis fewer are the rows'. Those of a square might be the columns'."""
    is_oblong = len(data.shape) == 2 and data.shape[0] not in (1, data.shape[1])
    return is_oblong and data.type in FP8_TYPES and scale.shape == data.shape[:1]


def _block_format_of(
    weight: Weight, scale: StoredTensor, given: BlockFormat | None
) -> BlockFormat | None:
    data = weight.data
    if data.type not in ("F4", "I8", *FP8_TYPES):
        return given if data.type == "U8" else None
    if scale.type not in (*_E8M0_TYPES, *REAL_TYPES):
        return given
    element = DTYPE_OF[data.type]
    is_e8m0 = scale.type in _E8M0_TYPES
    if is_e8m0:
        scale_dtype = DType.E8M0
    elif scale.type == "BF16":
        scale_dtype = DType.BF16
    else:
        scale_dtype = DType.FP32
    if given and (given.element, given.scale) == (element, scale_dtype):
        return given
    *outer, count = data.shape
    if is_e8m0 and scale.shape == (*outer, ceil_div(count, 32)):
        return BlockFormat(element, scale_dtype, 32)
    if data.type == "I8" and is_e8m0 and "scale" in weight.parts:
        # DeepSeek-V4's experts, two to a byte.
        is_confirmed = scale.shape == (*outer, count / 16)
        return BlockFormat(DType.FP4, scale_dtype, 32) if is_confirmed else None
    if data.type == "F4" or not scale.shape:
        return None
    if not is_e8m0 and (scale.shape == (*outer, 1) or _is_per_row(data, scale)):
        return BlockFormat(element, scale_dtype, max(count, 1))
    if "_scale_inv" in weight.parts and len(scale.shape) > 1:
        # DeepSeek's blocks. ScaledTensor refuses the scales if their shape disagrees.
        return BlockFormat(element, scale_dtype, 128, 128)
    return None
