"""Quantised operands, made on the GPU from random codes and scales, and their exact values."""

from typing import NamedTuple

import torch

import rocke as rk
from rocke.formats import block_format

FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
FP8 = torch.float8_e4m3fn
TENSOR_SCALE = 0.375


class Operand(NamedTuple):
    tensor: rk.ScaledTensor | torch.Tensor
    values: torch.Tensor
    """In float64, decoded without rocke."""


def random_operand(format: str, shape: tuple[int, ...]) -> Operand:
    """An operand of [..., rows, K], whose scales differ from block to block."""
    if format == "bf16":
        tensor = torch.randn(shape, dtype=torch.bfloat16)
        return Operand(tensor, tensor.double())
    rows, k = shape
    if format.startswith(("i4", "u4")):
        return _integers(block_format(format), rows, k)
    data, values = _fp4_codes(rows, k) if format.endswith("fp4") else _fp8_codes(rows, k)
    if format == "fp8":
        tensor = rk.ScaledTensor(data, None, format, tensor_scale=TENSOR_SCALE)
        return Operand(tensor, values.mul_(TENSOR_SCALE))
    block_rows = 128 if format.endswith("128x128") else 1
    block_k = {"mxfp4": 32, "mxfp8": 32, "nvfp4": 16}.get(format, 128)
    scales, factors = _scales(format, (rows // block_rows, k // block_k))
    values.view(-1, block_rows, k // block_k, block_k).mul_(factors[:, None, :, None])
    if format == "nvfp4":
        tensor = rk.ScaledTensor(data, scales, format, tensor_scale=TENSOR_SCALE)
        return Operand(tensor, values.mul_(TENSOR_SCALE))
    return Operand(rk.ScaledTensor(data, scales, format), values)


def _integers(format: rk.BlockFormat, rows: int, k: int) -> Operand:
    lowest, stored = (-8, torch.int8) if format.element == "i4" else (0, torch.uint8)
    elements = torch.randint(lowest, lowest + 16, (rows, k), dtype=stored)
    data = (elements[:, ::2] & 15 | elements[:, 1::2] << 4).view(torch.uint8)
    blocks = rows, rk.cdiv(k, format.block_k)
    scales = torch.exp2(torch.rand(blocks) * 4 - 8).to(getattr(torch, format.scale.numpy_name))
    values, zero_points = elements.double(), None
    if format.zero_point:
        zero_points = torch.randint(lowest, lowest + 16, blocks, dtype=stored)
        values -= zero_points.repeat_interleave(format.block_k, 1)[:, :k]
    values *= scales.repeat_interleave(format.block_k, 1)[:, :k]
    return Operand(rk.ScaledTensor(data, scales, format, zero_points=zero_points), values)


def _fp4_codes(rows: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    data = torch.randint(256, (rows, k // 2), dtype=torch.uint8)
    pairs = [(low, high) for high in FP4_VALUES for low in FP4_VALUES]
    return data, torch.tensor(pairs, dtype=torch.float64)[data.int()].view(rows, k)


def _fp8_codes(rows: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    elements = torch.randn(rows, k).mul_(64).clamp_(-448, 448).to(FP8)
    return elements.view(torch.uint8), elements.double()


def _scales(format: str, shape: tuple[int, int]) -> tuple[torch.Tensor, torch.Tensor]:
    if format.startswith("mx"):
        codes = torch.randint(118, 124, shape, dtype=torch.uint8)
        return codes, torch.exp2(codes.double() - 127)
    scales = torch.exp2(torch.rand(shape) * 4 - 6)
    if format == "nvfp4":
        return scales.to(FP8).view(torch.uint8), scales.to(FP8).double()
    return scales, scales.double()
