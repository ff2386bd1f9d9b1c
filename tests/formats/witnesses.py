"""Slow, plain references and file writers that share no code with rocke."""

import json
import math
from pathlib import Path

import gfloat
import ml_dtypes
import numpy as np
from gfloat import formats

EXPORTED = Path(__file__).with_name("exported")


def _fnuz(name, precision, bias):
    return gfloat.FormatInfo(
        name, 8, precision, bias=bias, is_signed=True, domain=gfloat.Domain.Finite,
        has_nz=False, num_high_nans=0, has_subnormals=True, is_twos_complement=False,
    )  # fmt: skip


FLOATS = {
    "fp8e4m3": formats.format_info_ocp_e4m3,
    "bf8e5m2": formats.format_info_ocp_e5m2,
    "fp6e2m3": formats.format_info_ocp_e2m3,
    "fp6e3m2": formats.format_info_ocp_e3m2,
    "fp4e2m1": formats.format_info_ocp_e2m1,
    "fp8e4m3fnuz": _fnuz("e4m3fnuz", 4, 8),
    "bf8e5m2fnuz": _fnuz("e5m2fnuz", 3, 16),
    "fp16": formats.format_info_binary16,
    "bf16": formats.format_info_bfloat16,
    "e5m3": gfloat.FormatInfo(
        "e5m3", 8, 4, bias=15, is_signed=False, domain=gfloat.Domain.Finite,
        has_nz=False, num_high_nans=1, has_subnormals=True, is_twos_complement=False,
    ),
}  # fmt: skip
FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def nearest(values, dtype):
    """Ties to even, saturating."""
    values = np.asarray(values, np.float64)
    if dtype in ("i8", "i4"):
        top = 2 ** (int(dtype[1]) - 1)
        return np.clip(np.rint(values), -top, top - 1)
    if dtype == "fp32":
        return values.astype(np.float32).astype(np.float64)
    return gfloat.round_ndarray(FLOATS[dtype], values, gfloat.RoundMode.TiesToEven, sat=True)


def bit_stream(codes, bits):
    number = sum(int(code) << (bits * place) for place, code in enumerate(codes))
    return number.to_bytes(math.ceil(len(codes) * bits / 8), "little")


def spread(shape, seed=0, binades=6):
    """Signed fp32 values whose size changes from run to run of 8, so that scales differ."""
    rng = np.random.default_rng(seed)
    sizes = np.repeat(rng.uniform(-binades, binades, math.prod(shape) // 8 + 1), 8)
    values = rng.standard_normal(math.prod(shape)) * 2 ** sizes[: math.prod(shape)]
    return values.astype(np.float32).reshape(shape)


def from_hex(text):
    return np.frombuffer(bytes.fromhex(text), np.uint8)


_TYPE_NAMES = {
    np.uint8: "U8",
    np.int32: "I32",
    np.int64: "I64",
    np.float16: "F16",
    np.float32: "F32",
    ml_dtypes.bfloat16: "BF16",
    ml_dtypes.float8_e4m3fn: "F8_E4M3",
    ml_dtypes.float8_e8m0fnu: "F8_E8M0",
}


def write_raw_safetensors(path, header, body=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + body)
    return path


def write_safetensors(path, tensors, metadata=None):
    """Each tensor is an array, or (type name, shape, array of its bytes)."""
    header, body = {"__metadata__": metadata} if metadata else {}, b""
    for name, tensor in tensors.items():
        if not isinstance(tensor, tuple):
            tensor = _TYPE_NAMES[tensor.dtype.type], tensor.shape, tensor
        type, shape, array = tensor
        span = [len(body), len(body) + array.nbytes]
        header[name] = {"dtype": type, "shape": shape, "data_offsets": span}
        body += array.tobytes()
    return write_raw_safetensors(path, header, body)


def read_safetensors(path):
    """The tensors as `write_safetensors` takes them, and the metadata."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header, body = json.loads(content[8:start]), np.frombuffer(content[start:], np.uint8)
    metadata = header.pop("__metadata__", None)
    tensors = {
        name: (entry["dtype"], entry["shape"], body[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }
    return tensors, metadata
