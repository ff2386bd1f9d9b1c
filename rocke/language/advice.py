"""What to write instead of a name that other tile languages and numpy have."""

from types import ModuleType

from rocke.errors import CompileError, did_you_mean
from rocke.language.values import TracedValue

_WRITTEN_AS = {
    **dict.fromkeys(("dot", "dot_scaled"), "rk.mma(a, b, acc)"),
    **dict.fromkeys(("to", "cast", "float", "half"), "tile.astype(dtype)"),
    **dict.fromkeys(("trans", "permute"), "tile.T or tile.transpose(axes)"),
    **dict.fromkeys(("stride", "strides"), "coordinates: strides come with the tensor"),
    **{name: f"rk.{name}(tile)" for name in ("sum", "max", "min", "exp", "sqrt", "clip")},
    **{name: f"rk.{name}(tile, axis)" for name in ("argmax", "argmin", "cumsum", "sort")},
    **{f"float{bits}": f'the name "fp{bits}"' for bits in (16, 32, 64)},
    "bfloat16": 'the name "bf16"',
    "clamp": "rk.clip(x, low, high)",
    "cat": "rk.concatenate(tiles, axis)",
    "join": "rk.stack(tiles, -1)",
    "flip": "tile[::-1]",
    "associative_scan": "rk.scan(fn, tiles, axis)",
    "cumprod": "rk.scan(lambda a, b: a * b, tile, axis)",
    "argsort": "rk.topk(tile, size, axis)",
    "atomic_cas": "rk.atomic_compare_exchange",
    "atomic_xchg": "rk.atomic_exchange",
    "rand": "rk.random_uniform(seed, offsets)",
    "randint": "rk.random_bits(seed, offsets)",
    "device_print": "print",
    "device_assert": "assert",
    "broadcast_to": "rk.full(shape, tile)",
    "zeros_like": "rk.zeros(tile.shape, tile.dtype)",
}


def no_attribute(owner: object, name: str) -> CompileError:
    label = owner.__name__ if isinstance(owner, ModuleType) else repr(owner)
    fix = did_you_mean(name, [each for each in dir(owner) if not each.startswith("_")])
    if name in _WRITTEN_AS and (isinstance(owner, TracedValue) or label == "rocke"):
        fix = f"use {_WRITTEN_AS[name]}"
    return CompileError(f"{label} has no {name}", fix=fix)
