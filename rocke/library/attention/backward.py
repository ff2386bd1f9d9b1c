"""The gradients of attention, for autograd. The forward pass has checked its own arguments."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.jit.target import default_target_name, resolve_target
from rocke.library.attention.backward_plan import Arrays, Gradients, Plan, Problem, Shape
from rocke.library.attention.backward_tiling import backward_tilings
from rocke.runtime.arguments import Argument, describe
from rocke.runtime.gpu.devices import compute_units
from rocke.runtime.launch import check_contents
from rocke.runtime.launch_cache import LaunchCache
from rocke.runtime.placement import gpu_for
from rocke.runtime.signatures import signatures
from rocke.toolchain.selection import chosen_in_environment

_VECTOR_BYTES = 16


class _KnownCall(NamedTuple):
    plan: Plan
    default_scale: float
    keys: int


_calls = LaunchCache[_KnownCall]()


def attention_backward(
    q: Any, k: Any, v: Any, out: Any, lse: Any, d_out: Any, d_lse: Any = None, *,
    causal: bool = False, scale: float | None = None, window: int | None = None,
    sinks: Any = None, softcap: float | None = None,
    target: str | ArchTarget | None = None, device: str | None = None,
) -> Gradients:  # fmt: skip
    """Dense gradients, from `rk.attention`'s arguments, its results and their gradients."""
    arrays = Arrays(q, k, v, out, lse, d_out, d_lse, sinks)
    return _backward(arrays, None, causal, scale, window, softcap, target, device)


def varlen_attention_backward(
    q: Any, k: Any, v: Any, out: Any, lse: Any, d_out: Any, d_lse: Any = None, *,
    q_offsets: Any, k_offsets: Any, max_queries: int,
    causal: bool = False, scale: float | None = None, window: int | None = None,
    sinks: Any = None, softcap: float | None = None,
    target: str | ArchTarget | None = None, device: str | None = None,
) -> Gradients:  # fmt: skip
    """The same for `rk.varlen_attention`. Tokens that are in no sequence get zeros."""
    arrays = Arrays(q, k, v, out, lse, d_out, d_lse, sinks, q_offsets, k_offsets)
    return _backward(arrays, max_queries, causal, scale, window, softcap, target, device)


def _backward(
    arrays: Arrays, max_queries: int | None, causal: bool, scale: float | None,
    window: int | None, softcap: float | None, target: str | ArchTarget | None, device: str | None,
) -> Gradients:  # fmt: skip
    named = default_target_name() if target is None else target
    settings = max_queries, causal, window is None, softcap is None, named, device
    entry = _calls.entry(settings, chosen_in_environment(), *signatures(arrays))
    if entry.value is None:
        problem = problem_of(arrays, max_queries, bool(causal), target, device)
        tilings = backward_tilings(problem.target, *problem.head_sizes.values())
        keys = problem.k[2 if max_queries is None else 0]
        entry.value = _KnownCall(Plan(problem, tilings), 1 / math.sqrt(problem.k[-1] or 1), keys)
    plan, default_scale, keys = entry.value
    return plan.run(
        arrays,
        default_scale if scale is None else float(scale),
        None if softcap is None else float(softcap),
        None if window is None else min(int(window), keys),
        device,
    )


def problem_of(
    arrays: Arrays, max_queries: int | None, causal: bool,
    target: str | ArchTarget | None, device: str | None,
) -> Problem:  # fmt: skip
    given = {name: describe(name, it) for name, it in arrays._asdict().items() if it is not None}
    check_contents(given)
    q, k, v = (cast(Shape, given[name].shape) for name in "qkv")
    dtype, rows = given["q"].type.dtype, q[:-1]
    for name in ("out", "d_out"):
        _check(name, given, (*rows, v[-1]), dtype)
    for name in ("lse", "d_lse"):
        _check(name, given, rows, DType.FP32)
    chosen, gpu = resolve_target(target, given, device), gpu_for(given, device)
    return Problem(
        chosen,
        gpu.compute_units if gpu else compute_units(chosen),
        dtype, q, k, v,
        sequences=None if max_queries is None else len(arrays.q_offsets) - 1,
        max_queries=q[2] if max_queries is None else min(max_queries, q[0]),
        causal=causal,
        sinks_dtype=given["sinks"].type.dtype if "sinks" in given else None,
        copies_d_out=not _has_whole_rows(given["d_out"]),
    )  # fmt: skip


def _check(name: str, given: dict[str, Argument], shape: Shape, dtype: DType) -> None:
    found = given.get(name)
    if found and (tuple(found.shape) != shape or found.type.dtype is not dtype):
        raise ContractError(
            f"{name} is {found.type.dtype} of {list(found.shape)}",
            fix=f"pass {dtype} of {list(shape)}, as the forward pass gives",
        )


def _has_whole_rows(argument: Argument) -> bool:
    """Whether the fast copies take it. Autograd often hands over expanded or transposed views."""
    memory = argument.memrefs["data"]
    *outer, last = memory.strides_bytes
    steps = (step for step, size in zip(outer, memory.shape, strict=False) if size != 1)
    are_aligned = all(step and step > 0 and step % _VECTOR_BYTES == 0 for step in steps)
    return are_aligned and last == memory.item_bytes and memory.address % _VECTOR_BYTES == 0
