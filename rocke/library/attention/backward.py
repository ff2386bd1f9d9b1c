"""The gradients of attention, for autograd."""

from __future__ import annotations

import math
from typing import Any

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.jit.target import default_target_name
from rocke.library.attention.backward_plan import Arrays, Gradients, Plan
from rocke.library.attention.calls import MAX_SCALE, least_scale
from rocke.library.attention.options import Options, checked_options
from rocke.library.attention.problem import Inputs, problem_of
from rocke.runtime.arrays import Memory, memory_of
from rocke.runtime.launch_cache import LaunchCache
from rocke.runtime.signatures import signatures
from rocke.toolchain.selection import chosen_in_environment
from rocke.validation import MAX_INTEGER

_VECTOR_BYTES = 16
_MAX_SOFTCAP = 2.0**60  # As good as any larger one, and within fp32.

_calls = LaunchCache[Plan]()


def attention_backward(
    q: Any, k: Any, v: Any, out: Any, lse: Any, d_out: Any, d_lse: Any = None, *,
    causal: bool = False, scale: float | None = None, window: int | None = None,
    sinks: Any = None, softcap: float | None = None,
    target: str | ArchTarget | None = None, device: str | None = None,
) -> Gradients:  # fmt: skip
    """Dense gradients, from `rk.attention`'s arguments, its results and their gradients."""
    arrays = Arrays(q, k, v, out, lse, d_out, d_lse, sinks)
    options = checked_options(causal, scale, window, softcap)
    return _backward(arrays, options, MAX_INTEGER, target, device)


def varlen_attention_backward(
    q: Any, k: Any, v: Any, out: Any, lse: Any, d_out: Any, d_lse: Any = None, *,
    q_offsets: Any, k_offsets: Any, max_queries: int,
    causal: bool = False, scale: float | None = None, window: int | None = None,
    sinks: Any = None, softcap: float | None = None,
    target: str | ArchTarget | None = None, device: str | None = None,
) -> Gradients:  # fmt: skip
    """The same for `rk.varlen_attention`. Tokens that are in no sequence get zeros."""
    arrays = Arrays(q, k, v, out, lse, d_out, d_lse, sinks, q_offsets, k_offsets)
    options = checked_options(causal, scale, window, softcap)
    return _backward(arrays, options, max_queries, target, device)


def _backward(
    arrays: Arrays, options: Options, max_queries: int,
    target: str | ArchTarget | None, device: str | None,
) -> Gradients:  # fmt: skip
    causal, scale, window, softcap, _ = options
    named = default_target_name() if target is None else target
    settings = max_queries, causal, window is None, softcap is None, named, device
    entry = _calls.entry(settings, chosen_in_environment(), *signatures(arrays))
    plan = entry.value = entry.value or _new_plan(arrays, options, max_queries, target, device)
    softcap, window = softcap and min(softcap, _MAX_SOFTCAP), window and min(window, plan.keys)
    least = least_scale(softcap) if plan.problem.dtype is DType.BF16 else 0
    if scale is None:
        scale = 1 / math.sqrt(plan.problem.key_size or 1)
    elif scale and not least <= abs(scale) <= MAX_SCALE:
        scale = math.nan  # The forward pass redoes such rows in fp64, and this one cannot.
    return plan.run(arrays, scale, softcap, window, device)


def _new_plan(
    arrays: Arrays, options: Options, max_queries: int,
    target: str | ArchTarget | None, device: str | None,
) -> Plan:  # fmt: skip
    inputs = Inputs(
        *arrays[:3], arrays.sinks, q_offsets=arrays.q_offsets, k_offsets=arrays.k_offsets
    )
    problem, keys = problem_of(inputs, options.causal, target, device, max_queries)
    shape = (*problem.rows, problem.value_size)
    _checked("out", arrays.out, shape, problem.dtype)
    _checked("lse", arrays.lse, problem.rows, DType.FP32)
    d_out = _checked("d_out", arrays.d_out, shape, problem.dtype)
    if arrays.d_lse is not None:
        _checked("d_lse", arrays.d_lse, problem.rows, DType.FP32)
    sinks_dtype = None if arrays.sinks is None else memory_of(arrays.sinks).dtype
    return Plan(problem, keys, sinks_dtype, not _has_whole_rows(d_out), bool(options.softcap))


def _checked(name: str, array: Any, shape: tuple[int, ...], dtype: DType) -> Memory:
    memory = memory_of(array)
    if memory.shape != shape or memory.dtype is not dtype:
        raise ContractError(
            f"{name} is {memory.dtype} of {list(memory.shape)}",
            fix=f"pass {dtype} of {list(shape)}, as the forward pass gives",
        )
    return memory


def _has_whole_rows(memory: Memory) -> bool:
    """Whether the fast copies take it. Autograd often hands over expanded or transposed views."""
    *outer, last = memory.strides_bytes
    steps = (step for step, size in zip(outer, memory.shape, strict=False) if size != 1)
    are_aligned = all(step and step > 0 and step % _VECTOR_BYTES == 0 for step in steps)
    return are_aligned and last == memory.item_bytes and memory.address % _VECTOR_BYTES == 0
