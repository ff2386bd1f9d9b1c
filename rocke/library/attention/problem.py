"""Checks the arguments of a call, and reduces them to what its plan depends on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.errors import ContractError
from rocke.integers import align_up
from rocke.ir.types import TensorType
from rocke.jit.target import default_target_name, resolve_target
from rocke.runtime.arguments import describe
from rocke.runtime.extents import has_quick_extents
from rocke.runtime.gpu.devices import compute_units
from rocke.runtime.launch import check_contents
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.placement import gpu_for
from rocke.runtime.signatures import layout_signature, signatures

_MAX_HEAD_SIZE = 256
_HEAD_SIZE_MULTIPLE = 32
_USAGE = "pass fp16 or bf16 arrays of [batch, heads, sequence, head size]"


class Problem(NamedTuple):
    """A call without its number of keys, which a server changes at every step."""

    target: ArchTarget
    compute_units: int
    dtype: DType
    batch: int
    heads: int
    kv_heads: int
    queries: int
    key_size: int
    value_size: int
    causal: bool

    @property
    def group(self) -> int:
        """How many heads share a kv head."""
        return self.heads // self.kv_heads

    @property
    def head_size(self) -> int:
        """That of the tiles."""
        return align_up(max(self.key_size, self.value_size, 1), _HEAD_SIZE_MULTIPLE)


class _Setting(NamedTuple):
    """What follows from the kinds of a call's arrays, whatever their shapes."""

    target: ArchTarget
    compute_units: int
    dtype: DType


_settings = LaunchCache[_Setting]()


def problem_of(
    q: Any,
    k: Any,
    v: Any,
    causal: bool,
    target: str | ArchTarget | None,
    device: str | None,
    exact: Sequence[Any] = (),
) -> tuple[Problem, int]:
    """The problem and its number of keys. Of arrays of a known kind, only shapes are checked.

    `exact` has their signatures, if the caller has made them.
    """
    entry: CacheEntry[_Setting]
    try:
        named = default_target_name() if target is None else target
        layouts = map(layout_signature, exact or signatures((q, k, v)))
        entry = _settings.entry(named, device, *layouts)
    except TypeError:  # An option without a hash, which is refused below.
        entry = CacheEntry()
    setting = entry.value
    if setting is None:
        setting, shapes = _examine(q, k, v, target, device)
        if all(map(has_quick_extents, (q, k, v))):
            entry.value = setting
    else:
        shapes = [q.shape, k.shape, v.shape]
    _check_shapes(*shapes)
    (batch, heads, queries, key_size), (_, kv_heads, keys, value_size) = shapes[0], shapes[2]
    sizes = batch, heads, kv_heads, queries, key_size, value_size
    return Problem(*setting, *sizes, causal), keys


def _examine(
    q: Any, k: Any, v: Any, target: str | ArchTarget | None, device: str | None
) -> tuple[_Setting, list[Any]]:
    arguments = {name: describe(name, given) for name, given in zip("qkv", (q, k, v), strict=True)}
    for name, argument in arguments.items():
        if argument.type not in (TensorType(DType.FP16, 4), TensorType(DType.BF16, 4)):
            raise ContractError(f"{name} is a {argument.type}", fix=_USAGE)
    dtypes = [argument.type.dtype for argument in arguments.values()]
    if len(set(dtypes)) > 1:
        raise ContractError(
            f"q, k and v must have one dtype, but they are {', '.join(dtypes)}", fix=_USAGE
        )
    check_contents(arguments)
    chosen, gpu = resolve_target(target, arguments, device), gpu_for(arguments, device)
    setting = _Setting(chosen, gpu.compute_units if gpu else compute_units(chosen), dtypes[0])
    return setting, [argument.shape for argument in arguments.values()]


def _check_shapes(q: Any, k: Any, v: Any) -> None:
    if k[0] != v[0] or k[1] != v[1] or k[2] != v[2]:
        rule = "k and v must agree in batch, heads and sequence"
    elif q[0] != k[0] or q[3] != k[3]:
        rule = "q and k must agree in batch and head size"
    elif q[1] and (not k[1] or q[1] % k[1]):
        rule = "q's heads must be a multiple of k's"
    elif q[3] > _MAX_HEAD_SIZE or v[3] > _MAX_HEAD_SIZE:
        rule = f"a head size is at most {_MAX_HEAD_SIZE}"
    else:
        return
    raise ContractError(
        f"{rule}, but q is {tuple(q)}, k is {tuple(k)} and v is {tuple(v)}", fix=_USAGE
    )
