"""Flash attention. examples/flash_attention.py shows the same loop; a test keeps them alike."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rocke.catalog import ArchTarget
from rocke.catalog.target import grid_limits
from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.integers import align_up
from rocke.ir.types import TensorType
from rocke.jit.kernel import kernel
from rocke.jit.target import default_target_name, resolve_target
from rocke.language import functions as rk, memory
from rocke.library.attention_fp64 import attend_in_fp64
from rocke.runtime.arguments import Argument, describe
from rocke.runtime.arrays import empty_like_kind
from rocke.runtime.launch import check_contents
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.signatures import signature
from rocke.validation import brief, real_number, truth

_MAX_HEAD_SIZE = 256
_HEAD_SIZE_MULTIPLE = 32
_MIN_SCALE = 1e-30  # As good as zero, but a masked score times it is still -inf.
_MAX_SCALE = 2.0**64  # A bf16 score that underflows fp32, times this, is as good as zero.
_MAX_PEAK = 2.0**15  # Beyond it, the last bit of an fp32 score shows in its weight.


class _AttentionPlan(NamedTuple):
    shape: tuple[int, ...]
    workgroups_per_item: int
    items_per_launch: int
    """The most items of the batch that one grid holds."""
    options: dict[str, Any]


_plans = LaunchCache[_AttentionPlan]()


@kernel
def flash_attention(
    q: Any, k: Any, v: Any, out: Any, scale: Any, fp64_scale: Any = None,
    CAUSAL: rk.Const = False, BM: rk.Const = 128, BN: rk.Const = 64, D: rk.Const = 128,
    NEGATED: rk.Const = False,
) -> None:  # fmt: skip
    """softmax(scale * q @ k.T) @ v, for a positive scale; with NEGATED, for minus that scale.

    Given the signed scale in fp64 too, it computes a tile again where fp32 did not suffice.
    """
    # The grid is (row tiles * heads * batch,), or within a target's limits those three as axes.
    tiles = max(rk.cdiv(q.shape[2], BM), 1)
    row, matrix = rk.program_id(0) % tiles * BM, rk.program_id(0) // tiles
    head = matrix % q.shape[1] + rk.program_id(1)
    batch = matrix // q.shape[1] + rk.program_id(2)
    kv_head, length = head // (q.shape[1] // k.shape[1]), k.shape[2]
    queries, scale = memory.load(q, (batch, head, row, 0), (BM, D)), scale * math.log2(math.e)
    queries = -queries if NEGATED else queries

    limits, first_limit, last_limit = rk.full((BM, 1), length), length, length
    if CAUSAL:
        first_limit = row + 1 + length - q.shape[2]
        limits = rk.minimum(first_limit + rk.arange(BM)[:, None], length)
        last_limit = min(first_limit + BM - 1, length)
    unmasked = max(min(first_limit, length), 0) // BN * BN

    # The largest weight is at least 2^headroom and not 1, so that small ones survive in v's dtype.
    # It may grow by 2^slack before its row's peak moves, so that acc seldom needs rescaling.
    headroom, slack = 12 if v.dtype.largest < 2**16 else 40, 3.75
    peak, total, acc = rk.full((BM, 1), -1e38), rk.zeros((BM, 1)), rk.zeros((BM, D))
    for start, stop, masked in ((0, unmasked, False), (unmasked, last_limit, True)):
        for key in range(start, stop, BN):
            scores = rk.mma(queries, memory.load(k, (batch, kv_head, key, 0), (BN, D)).T)
            if masked:
                scores = rk.where(key + rk.arange(BN) < limits, scores, -math.inf)
            highest = rk.max(scores, 1, keepdims=True) * scale - headroom
            new_peak = rk.where(highest <= peak + slack, peak, highest)
            weights, decay = rk.exp2(scores * scale - new_peak), rk.exp2(peak - new_peak)
            total, peak = total * decay + rk.sum(weights, 1, keepdims=True), new_peak
            values = memory.load(v, (batch, kv_head, key, 0), (BN, D))
            acc = rk.mma(weights.astype(v.dtype), values, acc * decay)
    result = acc * rk.where(total == 0, 0, 1 / total)
    memory.store(out, (batch, head, row, 0), result.astype(out.dtype))

    if fp64_scale is not None:
        sizes = rk.where((limits <= 0) | (rk.abs(peak) < _MAX_PEAK), rk.abs(result), math.inf)
        is_right = rk.max(sizes) <= out.dtype.largest  # False for NaN
        if q.dtype is DType.BF16:
            magnitude = rk.abs(fp64_scale)
            is_right = is_right and magnitude >= _MIN_SCALE and magnitude <= _MAX_SCALE
        if not is_right:
            attend_in_fp64(q, k, v, out, fp64_scale, (batch, head, row), kv_head, CAUSAL, (BM, D))


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    target: str | ArchTarget | None = None,
    device: str | None = None,
) -> Any:
    """softmax(scale * q @ k.T) @ v on [batch, heads, sequence, head size], in q's dtype.

    k and v may have fewer heads, which groups of q's heads share. `scale` defaults to
    1 / sqrt(head size). The causal mask is aligned bottom-right; rows that see no key are zero.
    """
    entry: CacheEntry[_AttentionPlan]
    try:
        named = default_target_name() if target is None else target
        entry = _plans.entry(signature(q), signature(k), signature(v), named, device)
    except TypeError:  # an option without a hash, which is refused below
        entry = CacheEntry()
    if entry.value is None:
        entry.value = _plan(q, k, v, target, device)
    shape, workgroups_per_item, items_per_launch, options = entry.value
    if scale is None:
        scale = 1 / math.sqrt(q.shape[3] or 1)
    number = real_number(scale)
    if number is None or not math.isfinite(number) or isinstance(scale, bool):
        raise ContractError(f"scale is {brief(scale)}", fix="give a finite number")
    scales = min(max(abs(number), _MIN_SCALE), _MAX_SCALE), np.float64(number)
    constants = {"CAUSAL": truth(causal, "causal"), "NEGATED": number < 0}
    out = empty_like_kind(q, shape, q.dtype)
    if not all(shape):
        return out
    batch = shape[0]
    for first in range(0, batch, items_per_launch):
        items = min(batch - first, items_per_launch)
        arrays = [q, k, v, out]
        if items < batch:
            arrays = [array[first : first + items] for array in arrays]
        launch = flash_attention[items * workgroups_per_item]
        launch(*arrays, *scales, **constants, **options)
    return out


def _plan(
    q: Any, k: Any, v: Any, target: str | ArchTarget | None, device: str | None
) -> _AttentionPlan:
    arguments = {name: describe(name, given) for name, given in zip("qkv", (q, k, v), strict=True)}
    _check(arguments)
    check_contents(arguments)
    chosen = resolve_target(target, arguments, device)
    batch, heads, rows, size = q.shape
    value_size = v.shape[3]
    padded = align_up(max(size, value_size, 1), _HEAD_SIZE_MULTIPLE)
    options = tiling(chosen, padded, 1 << min(max(rows - 1, 0).bit_length(), 8))
    workgroups_per_item = max(rk.cdiv(rows, options["BM"]) * heads, 1)
    max_workgroups = grid_limits(chosen, options["waves"] * chosen.wave_size)[0]
    return _AttentionPlan(
        (batch, heads, rows, value_size),
        workgroups_per_item,
        max(max_workgroups // workgroups_per_item, 1),
        {**options, "target": chosen, "device": device},
    )


def _check(arguments: dict[str, Argument]) -> None:
    usage = "pass fp16 or bf16 arrays of [batch, heads, sequence, head size]"
    for name, argument in arguments.items():
        if argument.type not in (TensorType(DType.FP16, 4), TensorType(DType.BF16, 4)):
            raise ContractError(f"{name} is a {argument.type}", fix=usage)
    q, k, v = (tuple(size or 0 for size in argument.shape) for argument in arguments.values())
    rules = {
        "q, k and v must have one dtype": len({a.type for a in arguments.values()}) == 1,
        "k and v must agree in batch, heads and sequence": k[:3] == v[:3],
        "q and k must agree in batch and head size": (q[0], q[3]) == (k[0], k[3]),
        "q's heads must be a multiple of k's": not q[1] or (k[1] > 0 and q[1] % k[1] == 0),
        f"a head size is at most {_MAX_HEAD_SIZE}": max(q[3], v[3]) <= _MAX_HEAD_SIZE,
    }
    for rule, holds in rules.items():
        if not holds:
            raise ContractError(f"{rule}, but q is {q}, k is {k} and v is {v}", fix=usage)


@cache
def tiling(target: ArchTarget, head_size: int, rows: int) -> dict[str, int]:
    """Choose the tile: as many rows a wave as its registers hold, as many keys as LDS does."""
    copies = min(atom.a_layout().copies for atom in target.mma.ops)
    has_registers = target.vgprs * target.wave_size >= 128 * head_size * copies
    reads_lds = any(atom.signature.lds_operands for atom in target.mma.ops)
    rows_per_wave = 32 if has_registers and head_size <= 128 and not reads_lds else 16
    height = max(min(rows, 128), 16)
    keys = 64 if has_registers and head_size <= 128 else 32
    if reads_lds and head_size <= 128 and height >= 64:  # Keys and values then take no registers.
        keys = height
    if target.agprs and "overlapped_loops" in target.features and head_size > 128 and height == 128:
        # One wave to a SIMD has registers for twice the rows, and hides its own latencies.
        rows_per_wave = 32
        stage_bytes = 2 * 64 * head_size * DType.FP16.bits // 8  # Of keys and of values.
        keys = 64 if 2 * stage_bytes <= target.lds_bytes else 32
    # With few rows, the waves share the keys instead.
    return {"BM": height, "BN": keys, "D": head_size, "waves": max(height // rows_per_wave, 4)}
