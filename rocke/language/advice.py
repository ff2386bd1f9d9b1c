"""What to write instead of a name that other tile languages and numpy have."""

from types import ModuleType

from rocke.errors import CompileError, did_you_mean
from rocke.language.values import TracedValue

_ABSENT = {
    *("sin", "cos", "cumsum", "cumprod", "sort", "argmin", "concatenate", "cat", "join"),
    *("atomic_max", "atomic_min", "atomic_cas", "device_print"),
}
_WRITTEN_AS = {
    **dict.fromkeys(("dot", "dot_scaled"), "rk.mma(a, b, acc)"),
    **dict.fromkeys(("to", "cast", "float", "half"), "tile.astype(dtype)"),
    **dict.fromkeys(("trans", "permute"), "tile.T or tile.transpose(axes)"),
    **dict.fromkeys(("stride", "strides"), "coordinates: strides come with the tensor"),
    **{name: f"rk.{name}(tile)" for name in ("sum", "max", "min", "exp", "sqrt")},
    **{f"float{bits}": f'the name "fp{bits}"' for bits in (16, 32, 64)},
    "bfloat16": 'the name "bf16"',
    "num_programs": "an argument that holds the grid's size",
    "sigmoid": "1 / (1 + rk.exp(-x))",
    **dict.fromkeys(("clamp", "clip"), "rk.minimum(rk.maximum(x, low), high)"),
    "broadcast_to": "rk.full(shape, tile)",
    "zeros_like": "rk.zeros(tile.shape, tile.dtype)",
    "argmax": "rk.min of rk.where(x == rk.max(x, axis, keepdims=True), index, size)",
}


def no_attribute(owner: object, name: str) -> CompileError:
    label = owner.__name__ if isinstance(owner, ModuleType) else repr(owner)
    fix = did_you_mean(name, [each for each in dir(owner) if not each.startswith("_")])
    if name in _WRITTEN_AS and (isinstance(owner, TracedValue) or label == "rocke"):
        fix = f"use {_WRITTEN_AS[name]}"
    elif name in _ABSENT and label == "rocke":
        fix = "the language has nothing like it; docs/language.md lists what there is"
    return CompileError(f"{label} has no {name}", fix=fix)
