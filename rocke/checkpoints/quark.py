"""AMD Quark: what its config says of a weight, and its `mx` blocks with the scale inside."""

from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.block import BlockFormat
from rocke.formats.codec import Array, pack, unpack
from rocke.formats.tensor import ScaledTensor

_ELEMENTS = {"fp4": DType.FP4, "fp6_e2m3": DType.FP6, "fp6_e3m2": DType.BF6}


def _table(parent: object, key: str) -> dict[str, Any]:
    child = parent.get(key) if isinstance(parent, dict) else None
    return child if isinstance(child, dict) else {}


def weight_spec(config: dict[str, Any], name: str) -> dict[str, Any]:
    """The config's settings for one weight; empty unless they are certain."""
    if config.get("quant_method") != "quark":
        return {}
    module = name.rpartition(".")[0]
    by_name = _table(config, "layer_quant_config")
    layers = [layer for pattern, layer in by_name.items() if fnmatchcase(module, pattern)]
    # A checkpoint does not record a module's class, so any of those entries might apply.
    by_class = _table(config, "layer_type_quant_config").values()
    layers = layers or [config.get("global_quant_config"), *by_class]
    specs = [_table(layer, "weight") for layer in layers]
    return specs[0] if all(spec == specs[0] for spec in specs) else {}


def has_inline_scales(spec: dict[str, Any]) -> bool:
    return spec.get("dtype") == "mx"


def format_of(spec: dict[str, Any]) -> BlockFormat | None:
    inline = has_inline_scales(spec)
    element = _ELEMENTS.get(str(spec.get("mx_element_dtype" if inline else "dtype")))
    if element is None or not (inline or spec.get("scale_format") == "e8m0"):
        return None
    return BlockFormat(element, DType.E8M0, 32 if inline else spec.get("group_size", 32))


def from_inline_blocks(stored: Array, format: BlockFormat, high_first: bool) -> ScaledTensor:
    """Repack `mx` blocks, each of which is a signed exponent and 16 bytes of FP4 or 24 of FP6."""
    bits = format.element.bits
    block_bytes = 1 + 4 * bits
    if format.element not in _ELEMENTS.values() or (format.scale, format.block_k) != ("e8m0", 32):
        raise InputError(f"Quark's mx blocks never hold {format}", fix="use mxfp4, mxfp6 or mxbf6")
    *outer, row_bytes = stored.shape
    if row_bytes % block_bytes:
        raise InputError(
            f"a row of {row_bytes} bytes is not made of {format} blocks of {block_bytes} bytes",
            fix="check format= and convention=",
        )
    blocks = stored.reshape(*outer, row_bytes // block_bytes, block_bytes)
    exponents = blocks[..., 0].view(np.int8).astype(np.int16)
    body = blocks[..., 1:]
    if bits == 4:
        if high_first:
            body = (body << 4) | (body >> 4)
        codes = unpack(body, 4, 32)
    else:
        # Four codes to three bytes: all their top two bits, then their low four, first one high.
        tops, first, second = body[..., 0::3], body[..., 1::3], body[..., 2::3]
        lows = first >> 4, first & 15, second >> 4, second & 15
        highs = [(tops >> shift) & 3 for shift in (6, 4, 2, 0)]
        quads = [(high << 4) | low for high, low in zip(highs, lows, strict=True)]
        codes = np.stack(quads, axis=-1).reshape(*exponents.shape, 32)
    if (codes[exponents == -128] & (2 ** (bits - 1) - 1)).any():
        raise InputError(
            "a block has the scale 2**-128, which is below E8M0's range",
            fix="check that the file holds Quark's mx blocks",
        )
    data = pack(codes.reshape(*outer, 32 * exponents.shape[-1]), bits)
    return ScaledTensor(data, np.maximum(exponents + 127, 0).astype(np.uint8), format)
