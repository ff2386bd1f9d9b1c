"""Kernels that mypy must accept as they are, and that must run."""

import numpy as np

import rocke as rk


def first_row(block: int, size: rk.Const) -> int:
    return block * int(size)


def activation(x: rk.Tile, slope: float) -> rk.Tile:
    return rk.where(x > 0, x, slope * x) + 0 * (1 / (1 + x**2)).astype(x.dtype)


@rk.kernel
def scaled_gemm(
    a: rk.Tensor, b: rk.Tensor, bias: rk.Tensor | None, out: rk.Tensor, slope: float, depth: int,
    BM: rk.Const = 32, BK: rk.Const = 128,
) -> None:  # fmt: skip
    def operand(tensor: rk.Tensor, row: int, k: rk.Tile | int) -> rk.Tile:
        tile: rk.Tile = rk.load(tensor, (row, k), (BM, BK))
        assert tile.scales.shape[1] * tile.format.block_k == tile.data.shape[1]
        return tile.without_tensor_scale().dequantize("bf16")

    row = first_row(rk.program_id(0), BM)
    end = a.shape[1]
    end = min(end, depth, 4096)
    acc = rk.zeros((BM, BM))
    for k in range(0, end, BK):
        acc = rk.mma(operand(a, row, k), operand(b, 0, k).T, acc)
    if bias is not None:
        acc += rk.load(bias, 0, BM)[None, :]
    if a.tensor_scale is not None:
        acc *= a.tensor_scale
    rk.store(out, (row, 0), activation(acc, slope).astype(out.dtype))


@rk.kernel
def row_sums(x: rk.Tensor, lengths: rk.Tensor, out: rk.Tensor) -> None:
    total, count = 0.0, 0
    for row in range(rk.program_id(0), x.shape[0], rk.num_programs(0)):
        length = lengths[row].astype("i32")
        length = max(length, 1)
        for step in range(rk.cdiv(length, 8)):
            total += rk.sum(rk.load(x[row][:length], step * 8, 8) * np.float32(2))
        count += (x[row, 0] > 0).astype("i32") + round(x[row, 1] * 0)
    rk.store(out, rk.program_id(0).astype("i64"), total + count)
