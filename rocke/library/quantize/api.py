"""What `rk.quantize` and a ScaledTensor's methods do for arrays on a GPU.

These functions also take host arrays, with `target` and `device` as `rk.matmul` does. Their results
are arrays of the input's library and device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rocke.errors import ContractError, InputError
from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.arrays import is_array, is_on_device
from rocke.formats.quantizer import checked_request, given_tensor_scale, real_dtype
from rocke.formats.tensor import dequantized_dtype
from rocke.jit.target import default_target_name, resolve_target
from rocke.library.convert_scales import ScaleCopy
from rocke.library.quantize import dequantize as dequantizers, quantizers
from rocke.library.quantize.largest import is_capturing
from rocke.library.quantize.launches import Where
from rocke.runtime.arguments import describe
from rocke.runtime.launch_cache import CacheEntry, LaunchCache
from rocke.runtime.signatures import signatures
from rocke.toolchain.selection import chosen_in_environment

_calls = LaunchCache[Any]()


def _entry(x: Any, target: object, device: str | None, *settings: object) -> CacheEntry[Any]:
    named = default_target_name() if target is None else target
    try:
        return _calls.entry(*signatures((x,)), named, device, chosen_in_environment(), *settings)
    except TypeError:  # an option without a hash, which is then refused
        return CacheEntry()


def _where(name: str, x: Any, target: object, device: str | None) -> Where:
    return Where(resolve_target(target, {name: describe(name, x)}, device), device)


def quantize(
    x: Any,
    format: object,
    *,
    axis: int = -1,
    rule: str = "floor",
    tensor_scale: Any = None,
    scale_layout: str = "compact",
    target: object = None,
    device: str | None = None,
) -> ScaledTensor:
    """As `rk.quantize`, by kernels."""
    settings = format, axis, type(axis), rule, scale_layout, tensor_scale is None
    entry = _entry(x, target, device, "quantize", *settings)
    if entry.value is None:
        if not (is_array(x) and hasattr(x, "shape")):
            raise InputError(
                f"quantize() cannot make results like this {type(x).__name__}, which is on a GPU",
                fix="pass an array of a library such as torch or CuPy",
            )
        real_dtype(x)
        chosen, axis, layout = checked_request(format, rule, scale_layout, len(x.shape), axis)
        recipe = quantizers.Recipe(chosen, rule, layout)
        entry.value = chosen, quantizers.plan(x, axis, recipe, _where("x", x, target, device))
    chosen, run = entry.value
    if tensor_scale is not None:
        if type(tensor_scale) is not float and is_on_device(tensor_scale) and is_capturing(x):
            raise ContractError(
                "tensor_scale is on a GPU, and a graph that is being captured cannot wait for it",
                fix="pass a Python number",
            )
        tensor_scale = given_tensor_scale(tensor_scale, chosen)
    result: ScaledTensor = run(x, tensor_scale)
    return result


def dequantize(
    tensor: ScaledTensor,
    dtype: object = "fp32",
    *,
    target: object = None,
    device: str | None = None,
) -> Any:
    """As `tensor.dequantize(dtype)`, by a kernel."""
    entry = _entry(tensor, target, device, "dequantize", dtype)
    if entry.value is None:
        wanted = dequantized_dtype(dtype)
        entry.value = dequantizers.plan(tensor, wanted, _where("tensor", tensor, target, device))
    run: Callable[[ScaledTensor], Any] = entry.value
    return run(tensor)


def lay_out_scales(tensor: ScaledTensor, layout: ScaleLayout, row_multiple: int) -> ScaledTensor:
    """The work of `tensor.with_scale_layout`, which has checked its arguments."""
    entry = _entry(tensor, None, None, "lay out", layout, row_multiple)
    if entry.value is None:
        assert isinstance(tensor.format, BlockFormat)
        copy = ScaleCopy(tensor, layout, tensor.format.block_k, row_multiple)
        entry.value = copy, _where("tensor", tensor, None, None)
    copy, where = entry.value
    return copy(tensor, *where)
