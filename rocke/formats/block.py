"""Block formats, scale modes, and the rules that they obey. It does not need numpy."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from rocke.dtypes import DType, dtype_spelling, normalize_dtype
from rocke.errors import ContractError, InputError, did_you_mean
from rocke.formats.scale_layouts import (
    ScaleLayout as ScaleLayout,
    swizzle_tile as swizzle_tile,
    tile_k_elems,
)
from rocke.integers import ceil_div
from rocke.validation import positive_integer, truth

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
    DType.U8,
    DType.U4,
)
SCALE_DTYPES = (DType.E8M0, DType.FP8, DType.E5M3, DType.FP32, DType.BF16, DType.FP16)
SCALE_RULES = ("floor", "ceil", "even", "rceil")
_UNBLOCKED_DTYPES = (*ELEMENT_DTYPES, DType.FP32)
ZERO_POINT_SUFFIX = "_zp"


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
    """Elements that share one scale in each block of `block_rows` by `block_k`.

    With `zero_point`, each block also has an integer that is taken off its elements first.
    """

    element: DType
    scale: DType
    block_k: int
    block_rows: int
    zero_point: bool = False  # Pickles of earlier releases lack it.

    def __init__(
        self,
        element: object,
        scale: object,
        block_k: int,
        block_rows: int = 1,
        zero_point: bool = False,
    ) -> None:
        object.__setattr__(self, "element", _one_of(element, ELEMENT_DTYPES, "a block's element"))
        object.__setattr__(self, "scale", _one_of(scale, SCALE_DTYPES, "a block's scale"))
        object.__setattr__(self, "block_k", positive_integer(block_k, "block_k"))
        object.__setattr__(self, "block_rows", positive_integer(block_rows, "block_rows"))
        object.__setattr__(self, "zero_point", truth(zero_point, "zero_point"))
        if self.zero_point and not (self.element.is_integer and self.scale.bits > 8):
            raise InputError(
                f"{self.element} with {self.scale} scales cannot have zero points",
                fix="use integer elements with fp16, bf16 or fp32 scales",
            )

    @property
    def name(self) -> str:
        """Such as "mxfp8"; or else "fp8e4m3_fp32_128x128" or "u4_fp16_128_zp", a name too."""
        rows = f"{self.block_rows}x" if self.block_rows > 1 else ""
        suffix = ZERO_POINT_SUFFIX if self.zero_point else ""
        return _NAME_OF.get(self) or f"{self.element}_{self.scale}_{rows}{self.block_k}{suffix}"

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """A format equals each of its names too."""
        with suppress(InputError):
            if found := _find_block_format(other):
                return _fields(self) == _fields(found)
        return False

    def __hash__(self) -> int:
        return hash(_fields(self))


def _fields(format: BlockFormat) -> tuple[object, ...]:
    return format.element, format.scale, format.block_k, format.block_rows, format.zero_point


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
    spelling = name.strip().lower()
    parts = spelling.removesuffix(ZERO_POINT_SUFFIX).split("_")
    sizes = parts[-1].split("x")
    if len(parts) == 3 and len(sizes) <= 2 and all(s.isdecimal() and len(s) < 12 for s in sizes):
        element, scale, _ = parts
        block_rows = int(sizes[0]) if len(sizes) == 2 else 1
        zero_point = spelling.endswith(ZERO_POINT_SUFFIX)
        return BlockFormat(element, scale, int(sizes[-1]), block_rows, zero_point)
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


def has_zero_points(format: BlockFormat | DType | None) -> bool:
    return isinstance(format, BlockFormat) and format.zero_point


def zero_point_dtype(format: BlockFormat) -> DType:
    """Zero points have the elements' type, and are stored one to a byte."""
    return DType.I8 if format.element.kind == "int" else DType.U8


def part_names(format: BlockFormat | DType | None) -> tuple[str, ...]:
    """The arrays of a scaled tensor, by the names of its attributes."""
    if not isinstance(format, BlockFormat):
        return ("data",)
    return ("data", "scales", "zero_points") if format.zero_point else ("data", "scales")


def part_dtype(format: BlockFormat, part: str) -> DType:
    """The type of the "scales" or the "zero_points", of which each block has one."""
    return format.scale if part == "scales" else zero_point_dtype(format)


def stored_count(count: int, element: DType) -> int:
    """The length of an axis of `count` elements once packed: bytes, or elements if wider."""
    return ceil_div(count * min(element.bits, 8), 8)


def data_shape(shape: tuple[int, ...], element: DType, axis: int) -> tuple[int, ...]:
    """The shape of the array that holds `shape` elements, packed along `axis`."""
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


def checked_format(format: object, rule: str) -> BlockFormat | DType:
    """`format`, if the quantiser can make it by `rule`."""
    target = tensor_format(format)
    element = element_of(target)
    if element not in ELEMENT_DTYPES:
        raise InputError(
            f"cannot quantize to {target}", fix=f"choose from {', '.join(ELEMENT_DTYPES)}"
        )
    if element.kind == "uint" and not has_zero_points(target):
        raise InputError(
            f"cannot quantize to {target}, which has no negative values",
            fix=f'use i{element.bits}, or zero points, as in "{element}_fp16_128_zp"',
        )
    if not isinstance(rule, str) or rule not in SCALE_RULES:
        raise InputError(f"unknown scale rule {rule!r}", fix=did_you_mean(str(rule), SCALE_RULES))
    if rule != "floor" and not (isinstance(target, BlockFormat) and target.scale is DType.E8M0):
        raise InputError(
            f"the {rule} rule chooses E8M0 scales, which {target} does not have",
            fix="leave the rule out: other scales are rounded to nearest",
        )
    return target


def needs_tensor_scale(format: BlockFormat | DType) -> bool:
    """Whether the format covers too little of fp32's range without a tensor scale."""
    return not isinstance(format, BlockFormat) or format.name == "nvfp4"


def broken_layout_rule(
    layout: ScaleLayout, format: BlockFormat | None, ndim: int, axis: int | None
) -> str | None:
    """The rule that keeps a tensor's scales from having `layout`, or None if they can have it."""
    if layout is ScaleLayout.COMPACT:
        return None
    tile_k = tile_k_elems(layout)
    if format is None or axis is None:
        need = "block scales"
    elif format.scale.bits != 8 or format.block_rows != 1:
        need = f"8-bit scales, one to a row, which {format} does not have"
    elif ndim < 2 or axis < ndim - 2:
        need = f"blocks along one of a matrix's last two axes, not axis {axis} of {ndim}"
    elif tile_k is not None and tile_k % format.block_k:
        need = f"a block size that divides {tile_k}, not {format.block_k}"
    else:
        return None
    return f"the {layout} layout needs {need}"


def check_swizzle_applies(layout: ScaleLayout, format: BlockFormat, ndim: int, axis: int) -> None:
    if rule := broken_layout_rule(layout, format, ndim, axis):
        raise ContractError(f"scales: {rule}", fix="keep them compact")
