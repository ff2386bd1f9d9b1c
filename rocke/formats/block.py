"""What describes a scaled operand: block format, scale layout and scale mode. No numpy here."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral
from typing import NoReturn

from rocke.dtypes import DType, dtype_spelling, normalize_dtype
from rocke.errors import InputError, did_you_mean

ELEMENT_DTYPES = (
    DType.FP8,
    DType.BF8,
    DType.FP8_FNUZ,
    DType.BF8_FNUZ,
    DType.FP6,
    DType.BF6,
    DType.FP4,
    DType.I8,
    DType.I4,
    DType.FP16,
    DType.BF16,
)
SCALE_DTYPES = (DType.E8M0, DType.FP8, DType.E5M3, DType.FP32, DType.BF16)
_UNBLOCKED_DTYPES = (*ELEMENT_DTYPES, DType.FP32, DType.U8, DType.U4)


class ScaleLayout(StrEnum):
    """The order of block scales in memory."""

    COMPACT = "compact"
    GFX1250_K_TILED = "gfx1250_k_tiled"
    GFX950_SHUFFLED = "gfx950_shuffled"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InputError(
            f"unknown scale layout {value!r}", fix=did_you_mean(str(value), map(str, cls))
        )

    def __repr__(self) -> str:
        return repr(self.value)


class ScaleMode(StrEnum):
    """How an operand is scaled. A BLOCK operand may have a tensor scale as well."""

    NONE = "none"
    TENSOR = "tensor"
    BLOCK = "block"

    @classmethod
    def of(cls, operand: object) -> ScaleMode:
        """The mode of a scaled tensor, or NONE for a plain array."""
        return cls(getattr(operand, "scale_mode", cls.NONE))


@dataclass(frozen=True, init=False)
class BlockFormat:
    """Elements that share one scale in each block of `block_rows` by `block_k`."""

    element: DType
    scale: DType
    block_k: int
    block_rows: int

    def __init__(self, element: object, scale: object, block_k: int, block_rows: int = 1) -> None:
        object.__setattr__(self, "element", _one_of(element, ELEMENT_DTYPES, "a block's element"))
        object.__setattr__(self, "scale", _one_of(scale, SCALE_DTYPES, "a block's scale"))
        object.__setattr__(self, "block_k", positive_integer(block_k, "block_k"))
        object.__setattr__(self, "block_rows", positive_integer(block_rows, "block_rows"))

    @property
    def name(self) -> str:
        """Such as "mxfp8"; or else "fp8e4m3_fp32_128x128", which is accepted as a name too."""
        rows = f"{self.block_rows}x" if self.block_rows > 1 else ""
        return _NAME_OF.get(self) or f"{self.element}_{self.scale}_{rows}{self.block_k}"

    def __str__(self) -> str:
        return self.name


def positive_integer(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{what} is {value!r}", fix="give an integer of 1 or more")
    return int(value)


def _one_of(dtype: object, allowed: tuple[DType, ...], role: str) -> DType:
    found = normalize_dtype(dtype)
    if found not in allowed:
        raise InputError(f"{found} cannot be {role}", fix=f"choose from {', '.join(allowed)}")
    return found


_NAMED = {
    "mxfp8": BlockFormat(DType.FP8, DType.E8M0, 32),
    "mxbf8": BlockFormat(DType.BF8, DType.E8M0, 32),
    "mxfp6": BlockFormat(DType.FP6, DType.E8M0, 32),
    "mxbf6": BlockFormat(DType.BF6, DType.E8M0, 32),
    "mxfp4": BlockFormat(DType.FP4, DType.E8M0, 32),
    "nvfp4": BlockFormat(DType.FP4, DType.FP8, 16),
}
_NAME_OF = {format: name for name, format in _NAMED.items()}
FORMAT_NAMES = tuple(_NAMED)


def _find_block_format(name: object) -> BlockFormat | None:
    if isinstance(name, BlockFormat):
        return name
    if not isinstance(name, str):
        return None
    parts = name.strip().lower().split("_")
    sizes = parts[-1].split("x")
    if len(parts) == 3 and len(sizes) <= 2 and all(s.isdecimal() and len(s) < 12 for s in sizes):
        return BlockFormat(parts[0], parts[1], *map(int, reversed(sizes)))
    return _NAMED.get(dtype_spelling(name))


def block_format(name_or_format: object) -> BlockFormat:
    """The block format of this name."""
    found = _find_block_format(name_or_format)
    if found is None:
        raise InputError(
            f"unknown block format {name_or_format!r}",
            fix=did_you_mean(str(name_or_format).lower(), FORMAT_NAMES),
        )
    return found


def tensor_format(name: object) -> BlockFormat | DType:
    """A block format, or the element type of a tensor that has no blocks."""
    if found := _find_block_format(name):
        return found
    try:
        dtype = normalize_dtype(name)
    except InputError:
        advice = did_you_mean(str(name).lower(), [*FORMAT_NAMES, *map(str, _UNBLOCKED_DTYPES)])
        raise InputError(f"unknown format {name!r}", fix=advice) from None
    return _one_of(dtype, _UNBLOCKED_DTYPES, "a scaled tensor's element")


def element_of(format: BlockFormat | DType) -> DType:
    return format.element if isinstance(format, BlockFormat) else format


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def stored_count(count: int, element: DType) -> int:
    """The length of an axis of `count` elements once packed: bytes, or elements if wider."""
    return ceil_div(count * min(element.bits, 8), 8)


def data_shape(shape: tuple[int, ...], element: DType, axis: int) -> tuple[int, ...]:
    return (*shape[:axis], stored_count(shape[axis], element), *shape[axis + 1 :])


def block_extents(format: BlockFormat, ndim: int, axis: int) -> tuple[int, ...]:
    """How many elements one scale covers along each axis."""
    extents = [1] * ndim
    if format.block_rows > 1:
        extents[-2:] = format.block_rows, format.block_rows
    extents[axis] = format.block_k
    return tuple(extents)


def compact_scale_shape(shape: tuple[int, ...], format: BlockFormat, axis: int) -> tuple[int, ...]:
    return tuple(map(ceil_div, shape, block_extents(format, len(shape), axis)))


def swizzle_tile(layout: ScaleLayout, block_k: int) -> tuple[int, int]:
    """The multiples to which a swizzled buffer's rows and block columns are padded."""
    return (32, 8) if layout is ScaleLayout.GFX950_SHUFFLED else (1, 128 // block_k)
