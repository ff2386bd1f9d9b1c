"""AMD Quark."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from rocke.checkpoints import quark_blocks, terms
from rocke.checkpoints.description import (
    Description,
    block_of,
    group_block,
    read_codes,
    read_factors,
    strings,
    table,
)
from rocke.checkpoints.packing import AWQ_ORDER, fields, packed, read_typed, sign_extended
from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import (
    PER_COLUMN,
    PER_ROW,
    PER_TENSOR,
    Arrays,
    Scheme,
    integer_scheme,
    unsupported,
)
from rocke.checkpoints.stored import StoredTensor
from rocke.checkpoints.weights import Role, Weight
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.codec import Array
from rocke.integers import ceil_div
from rocke.validation import Table, brief, one_of

_FLOATS = {
    "fp4": DType.FP4,
    "fp6_e2m3": DType.FP6,
    "fp6_e3m2": DType.BF6,
    "fp8_e4m3": DType.FP8,
    "fp8_e5m2": DType.BF8,
}
_INTEGERS = {f"{sign}int{bits}": (bits, not sign) for sign in ("", "u") for bits in (2, 4, 8)}
_BYTE_SCALES = {
    "e8m0": DType.E8M0,
    "float8_e8m0fnu": DType.E8M0,
    "e5m3": DType.E5M3,
    "float8_e5m3": DType.E5M3,
}
# The packings: blocks of the `mx` dtype; integers in groups, which are stored transposed; and
# elements that were quantised twice, whose first scale is the tensor's.
_MX, _GROUPS, _TWICE = "mx", "per_group", "progressive"


class Quark(Description):
    tool = "Quark"

    def __init__(self, source: str, config: dict[str, Any], convention: str | None) -> None:
        super().__init__(source, config)
        self._convention = convention

    def check_layer(self, weight: Weight) -> None:
        algorithms = self.config.table.get("algo_config")
        for algorithm in algorithms if isinstance(algorithms, list) else [algorithms]:
            match algorithm:
                case {"online_config": {"online_rotation_layers": list(rotated)}}:
                    if weight.layer in rotated and weight.name.endswith(".weight"):
                        raise terms.incomplete("the layer's input is rotated while the model runs")

    def schemes(self, weight: Weight) -> list[Scheme]:
        if table(self.config, "export").optional("weight_format", str) == "fake_quantized":
            return []
        key = "bias" if weight.name.endswith(".bias") else "weight"
        found = (
            _stages(layer.table.get(key) or []) for layer in self._layer_settings(weight.layer)
        )
        schemes = [scheme for scheme in found if scheme]
        # ch_axis is meant for one matrix, so it does not say which way a stack of experts lies.
        if len(weight.data.shape) > 2:
            channels = [scheme for scheme in schemes if scheme.block in (PER_ROW, PER_COLUMN)]
            schemes += [replace(s, block=(s.block[1], s.block[0])) for s in channels]
        return schemes

    def _layer_settings(self, layer: str) -> list[Table]:
        if any(fnmatchcase(layer, pattern) for pattern in strings(self.config, "exclude")):
            return []
        # Quark takes the first pattern that matches, but config.json has them sorted.
        by_name = table(self.config, "layer_quant_config")
        if patterns := [pattern for pattern in by_name.table if fnmatchcase(layer, pattern)]:
            return [table(by_name, pattern) for pattern in patterns]
        # Quark stores codes for linear layers only.
        by_class = table(self.config, "layer_type_quant_config")
        if "Linear" in by_class:
            return [table(by_class, "Linear")]
        return [table(self.config, "global_quant_config")]

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        if scheme.packing == _MX:
            return self._mx_blocks(weight, scheme.element)
        if scheme.element.is_float:
            return super().unpack(weight, scheme)
        if scheme.packing == _TWICE:
            needed = [Role.ZERO_POINTS_2] if scheme.has_zero_points else []
            parts = weight.by_role(
                Role.SCALES, Role.SCALES_2, *needed, optional=[Role.ZERO_POINTS_2]
            )
            arrays = self._integers(
                weight.data, parts[Role.SCALES_2], parts.get(Role.ZERO_POINTS_2), scheme
            )
            return arrays._replace(tensor_scale=read_factors(parts[Role.SCALES]))
        needed = [Role.ZERO_POINTS] if scheme.has_zero_points else []
        needed += [Role.SCALES_2] if scheme.has_tensor_scale else []
        parts = weight.by_role(Role.SCALES, *needed, optional=[Role.ZERO_POINTS])
        arrays = self._integers(
            weight.data, parts[Role.SCALES], parts.get(Role.ZERO_POINTS), scheme
        )
        if scheme.has_tensor_scale:
            return arrays._replace(tensor_scale=read_factors(parts[Role.SCALES_2]))
        return arrays

    def _mx_blocks(self, weight: Weight, element: DType) -> Arrays:
        if element not in quark_blocks.ELEMENTS:
            raise unsupported(f"Quark's mx blocks of {element}")
        scales = weight.by_role(optional=[Role.SCALES]).get(Role.SCALES)
        # Every Quark that states its version puts the first of two elements low.
        if element is DType.FP4 and not (self._convention or self.config.table.get("version")):
            raise InputError(
                "Quark has written the FP4 pairs of its mx blocks in both orders, "
                "and this checkpoint does not state its version",
                fix='pass convention="quark-mx", or "quark-mx-high-first" for an older Quark',
            )
        is_old = self._convention == "quark-mx-high-first" and not self.config.table.get("version")
        stored = read_typed(weight.data, "U8", rank=max(len(weight.data.shape), 1))
        exponents = None if scales is None else read_typed(scales, "U8")
        return quark_blocks.repack(stored, exponents, element, is_old)

    def _integers(
        self,
        data: StoredTensor,
        scale: StoredTensor,
        zero_point: StoredTensor | None,
        scheme: Scheme,
    ) -> Arrays:
        scales = read_array(scale)
        is_grouped = _is_grouped(scheme)
        if not data.shape or (is_grouped and (len(data.shape), scales.ndim) != (2, 2)):
            raise InputError(f"{data} and {scale} would then be matrices")
        if zero_point is None:
            self._check_file_to_file_order(scheme)
            scales = _groups_first(scales, data, scheme) if is_grouped else scales
        values = self._values(data, scheme, scales.shape[-1] if is_grouped else None)
        zero_points = None
        if zero_point is not None and scheme.block == PER_TENSOR:
            zero_points = read_array(zero_point)
        elif zero_point is not None:
            zero_points = self._values(zero_point, scheme, scales.shape[-1] if scales.ndim else 1)
        if is_grouped:
            values, scales = values.T, scales.T
            zero_points = None if zero_points is None else zero_points.T
        return Arrays(packed(values, scheme.element), scales, zero_points, None, values.shape[-1])

    def _check_file_to_file_order(self, scheme: Scheme) -> None:
        """Only the file-to-file flow omits zero points, and it packs as it likes."""
        method = "reorder" if scheme.packing == _TWICE else "order"
        is_reordered = field_order(table(self.config, "export")) is not None
        if scheme.bits == 4 and is_reordered != (method == "reorder"):
            raise InputError(
                "it has no zero points, as from Quark's direct_quantize_checkpoint, which does"
                " not pack by the pack_method that is stated",
                fix=f'if Quark 0.13 wrote it that way, set the pack_method to "{method}";'
                " otherwise check that no shard is left out",
            )

    def _values(self, tensor: StoredTensor, scheme: Scheme, count: int | None) -> Array:
        """Integers that are packed along their last axis, if their type is packed at all."""
        is_signed = scheme.element.kind == "int"
        if scheme.bits == 8:
            return read_codes(tensor, scheme.element)
        if scheme.bits == 2 and is_signed:
            return read_typed(tensor, "I32", "I8")
        if scheme.bits == 2:
            return fields(read_typed(tensor, "U8"), 2, count, order=(3, 2, 1, 0))
        order = field_order(table(self.config, "export"))
        values = fields(read_typed(tensor, "I32"), 4, count, order)
        return sign_extended(values, 4) if is_signed else values


def field_order(export: Table) -> tuple[int, ...] | None:
    method = one_of(
        export.optional("pack_method", str) or "reorder", ("order", "reorder"), "packing"
    )
    return AWQ_ORDER if method == "reorder" else None


def _groups_first(scales: Array, data: StoredTensor, scheme: Scheme) -> Array:
    """The file-to-file flow transposes the integers, but not their scales."""
    if scales.shape[0] == scales.shape[1] > 1:
        raise InputError("it has no zero points, and its square scales may lie either way")
    groups = ceil_div(data.shape[0], scheme.block[1]) if scheme.block[1] else 1
    return scales if scales.shape[0] == groups else scales.T


def _is_grouped(scheme: Scheme) -> bool:
    if scheme.packing == _TWICE:
        return scheme.block not in (PER_TENSOR, PER_ROW, PER_COLUMN)
    return scheme.packing == _GROUPS


def _stages(settings: object) -> Scheme | None:
    match [Table(stage) for stage in (settings if isinstance(settings, list) else [settings])]:
        case []:
            return None
        case [only]:
            return None if only.get("dtype", str) in ("float16", "bfloat16") else _scheme(only)
        case [first, second]:
            return _two_stages(first, second)
    raise unsupported("more than two stages of quantisation")


def _scheme(settings: Table) -> Scheme:
    dtype = settings.get("dtype", str)
    if dtype == "mx":
        element = settings.optional("mx_element_dtype", str)
        if element not in _FLOATS:
            raise unsupported(f"Quark's mx blocks of {element}")
        _check_last_axis(settings)
        return Scheme(_FLOATS[element], group_block(settings, 32), DType.E8M0, packing=_MX)
    block = _block(settings)
    named = (settings.optional(key, str) for key in ("scale_format", "scale_type"))
    scale = next((_BYTE_SCALES[name] for name in named if name in _BYTE_SCALES), None)
    if dtype in _FLOATS:
        return Scheme(_FLOATS[dtype], block, scale)
    if dtype not in _INTEGERS:
        raise unsupported(f"Quark's elements of type {dtype!r}")
    if settings.optional("zero_point_type", str) not in (None, "int32"):
        raise unsupported("zero points that are floats")
    bits, signed = _INTEGERS[dtype]
    return replace(
        integer_scheme(bits, block, signed=signed),
        scale=scale,
        has_zero_points=not signed or settings.optional("symmetric", bool) is False,
        packing=_GROUPS if _qscheme(settings) == "per_group" else "",
    )


def _two_stages(first: Table, second: Table) -> Scheme:
    if second.optional("is_scale_quant", bool):
        scale = second.get("dtype", str)
        if scale == "fp8_e5m3":
            raise InputError(
                "its E5M3 scales have a global scale, and Quark 0.13 saves those as wrapped"
                " integers, which loses them",
                fix="export it as amdfp4 or nvfp4",
            )
        if _block(second) != PER_TENSOR or scale != "fp8_e4m3":
            raise unsupported(f"scales that are quantised to {scale} {_qscheme(second)}")
        return replace(_scheme(first), scale=DType.FP8, has_tensor_scale=True)
    outer, inner = _scheme(first), _scheme(second)
    if outer.block != PER_TENSOR or outer.element.is_integer or inner.element.is_float:
        raise unsupported(f"{outer}, quantised again to {inner}")
    return replace(inner, has_tensor_scale=True, packing=_TWICE)


def _qscheme(settings: Table) -> str:
    return settings.optional("qscheme", str) or "per_group"


def _check_last_axis(settings: Table) -> None:
    if (axis := settings.table.get("ch_axis")) not in (None, 1, -1):
        raise unsupported(f"Quark's groups along axis {brief(axis)}")


def _block(settings: Table) -> tuple[int, int]:
    match qscheme := _qscheme(settings):
        case "per_tensor":
            return PER_TENSOR
        case "per_channel":
            return PER_COLUMN if settings.table.get("ch_axis") in (1, -1) else PER_ROW
        case "per_group":
            _check_last_axis(settings)
            return group_block(settings, 32)
        case "per_block":
            return block_of(settings.table.get("block_size"), "block_size")
    raise unsupported(f"Quark's qscheme {qscheme!r}")
