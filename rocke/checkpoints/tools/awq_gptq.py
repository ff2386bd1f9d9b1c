"""AWQ's and GPTQ's packings, as AutoAWQ, AutoGPTQ, GPTQModel, AutoRound and Quark write them.

Layers that were left out have a plain `weight`, so their list is not needed.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rocke.checkpoints import terms
from rocke.checkpoints.description import Description, group_block, starts_like, table
from rocke.checkpoints.packing import (
    check_groups_in_order,
    fields,
    packed,
    read_typed,
    sign_extended,
)
from rocke.checkpoints.scheme import Arrays, Scheme, integer_scheme, unsupported
from rocke.checkpoints.stored import StoredTensor
from rocke.checkpoints.tools.quark import field_order
from rocke.checkpoints.weights import REAL_TYPES, Role, Weight, layers_with
from rocke.errors import InputError
from rocke.formats.codec import Array
from rocke.integers import ceil_div
from rocke.validation import Table

_GPTQ_V1, _GPTQ_V2, _GEMM, _GEMV = "gptq", "gptq_v2", "gemm", "gemv"
_ROTATIONS = ("rotation", "rotation_config", "spinquant_config")


class _Packed(Description):
    """A layer has `qweight`, `qzeros`, `scales` and perhaps `g_idx`."""

    def named_weights(self, stored: Mapping[str, StoredTensor]) -> list[Weight]:
        weights = layers_with("qweight", ["scales", "qzeros", "g_idx"], stored)
        return [weight for weight in weights if weight.data.type not in REAL_TYPES]

    def packing(self, settings: Table) -> str:
        raise NotImplementedError

    def overrides(self, layer: str) -> list[Table]:
        """GPTQModel takes the first pattern that matches, but config.json has them sorted."""
        dynamic = table(self.config, "dynamic")
        return [
            table(dynamic, pattern)
            for pattern in dynamic.table
            if not pattern.startswith("-:") and starts_like(pattern.removeprefix("+:"), layer)
        ]

    def _layer_settings(self, layer: str) -> list[Table]:
        changed = [Table(self.config.table | changes.table) for changes in self.overrides(layer)]
        return changed or [self.config]

    def check_layer(self, weight: Weight) -> None:
        for settings in self._layer_settings(weight.layer) if weight.is_coded else ():
            if any(map(settings.table.get, _ROTATIONS)):
                raise terms.incomplete("the model was rotated, perhaps in part while it runs")
            if settings.table.get("adapter"):
                raise terms.incomplete("an adapter adds a low-rank product to it")

    def schemes(self, weight: Weight) -> list[Scheme]:
        if weight.data.name != weight.in_layer("qweight") or weight.data.type in REAL_TYPES:
            return []
        return [self._scheme(settings) for settings in self._layer_settings(weight.layer)]

    def _scheme(self, settings: Table) -> Scheme:
        packing = self.packing(settings)
        bits = settings.positive("w_bit" if "w_bit" in settings else "bits")
        allowed = {_GEMM: (4,), _GEMV: (4,), _GPTQ_V1: (2, 3, 4, 8), _GPTQ_V2: (2, 3, 4, 8)}
        if bits not in allowed.get(packing, ()):
            raise unsupported(f"{self.tool}'s packing {packing!r} with {bits} bits")
        key = "q_group_size" if "q_group_size" in settings else "group_size"
        # Only Quark states a pack_method, and its symmetric weights are in two's complement.
        signed = "pack_method" in settings and settings.optional("zero_point", bool) is False
        scheme = integer_scheme(bits, group_block(settings, key=key), signed=signed)
        return replace(scheme, has_zero_points=True, packing=packing)

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        parts = weight.by_role(Role.SCALES, Role.ZERO_POINTS, optional=[Role.GROUPS])
        is_gptq = scheme.packing in (_GPTQ_V1, _GPTQ_V2)
        words = read_typed(weight.data, "I32", rank=2)
        zero_words = read_typed(parts[Role.ZERO_POINTS], "I32", rank=2)
        scales = read_typed(parts[Role.SCALES], *REAL_TYPES, rank=2)
        if scheme.packing == _GEMV:
            values, scales, zero_points = _gemv(words, zero_words, scales, scheme)
        elif is_gptq:
            values = fields(words.T, scheme.bits)
            zero_points = self._gptq_zero_points(zero_words, scheme, scales.shape[1]).T
            scales = scales.T
            self._check_symmetry(weight.layer, zero_points, scheme)
        else:
            order = field_order(self.config)
            values = fields(words, 4, scales.shape[1], order).T
            zero_points = fields(zero_words, 4, scales.shape[1], order).T
            scales = scales.T
        if Role.GROUPS in parts:
            check_groups_in_order(parts[Role.GROUPS], values.shape[1], scheme.block[1])
        elif is_gptq and self._may_be_reordered(weight.layer) and scales.shape[1] > 1:
            raise InputError("it has desc_act, and its g_idx is not in this checkpoint")
        if scheme.element.kind == "int":
            values, zero_points = sign_extended(values, 4), sign_extended(zero_points, 4)
        elif self.config.table.get("zero_point") is False and (zero_points != 8).any():
            raise InputError("it has no zero_point, and its qzeros are not all 8")
        return Arrays(packed(values, scheme.element), scales, zero_points, None, values.shape[1])

    def _may_be_reordered(self, layer: str) -> bool:
        return any(
            settings.table.get("desc_act") and not settings.table.get("static_groups")
            for settings in self._layer_settings(layer)
        )

    def _check_symmetry(self, layer: str, zero_points: Array, scheme: Scheme) -> None:
        """The format's two versions differ by one, which shows where the zero point is known."""
        shift = -1 if scheme.packing == _GPTQ_V2 else 1
        middle = 1 << (scheme.bits - 1)
        is_symmetric = all(settings.table.get("sym") for settings in self._layer_settings(layer))
        if is_symmetric and (zero_points == middle + shift).all():
            other = _GPTQ_V1 if scheme.packing == _GPTQ_V2 else _GPTQ_V2
            raise InputError(
                f"it is symmetric, and its zero points are {middle + shift}, not {middle}",
                fix=f'they are stored as in the format "{other}", so state that one',
            )

    def _gptq_zero_points(self, words: Array, scheme: Scheme, rows: int) -> Array:
        """The first version of the format stores each zero point less one."""
        bits = scheme.bits
        if scheme.packing == _GPTQ_V2:
            return fields(words, bits, rows)
        writer = str(table(self.config, "meta").table.get("quantizer")).lower()
        if "gptqmodel" in writer and 32 % bits == 0:
            # It subtracts from whole words, so a zero point of 0 borrows from the next one.
            ones = sum(1 << shift for shift in range(0, 32, bits))
            return fields(words.view(np.uint32) + np.uint32(ones), bits, rows)
        stored = fields(words, bits, rows)
        if (stored == 2**bits - 1).any():
            raise InputError(
                f"a zero point is stored as {2**bits - 1}, which GPTQ's kernels read as"
                f" {2**bits} or as 0, and which some of its packers spread over their neighbours",
                fix="quantise symmetrically, or in the format gptq_v2",
            )
        return stored + 1


def _gemv(
    words: Array, zero_words: Array, scales: Array, scheme: Scheme
) -> tuple[Array, Array, Array]:
    """Rows are stored as rows, and their groups are padded to whole vectors of words."""
    values, zero_points = fields(words, 4), fields(zero_words, 4)
    groups = ceil_div(values.shape[1], scheme.block[1] or max(values.shape[1], 1))
    is_used = np.count_nonzero(scales, axis=0) > 0
    if scales.shape != zero_points.shape or is_used[groups:].any() or not is_used[:groups].all():
        raise InputError(f"its scales of {list(scales.shape)} are not {groups} groups and padding")
    return values, scales[:, :groups], zero_points[:, :groups]


def _first_stated(settings: Table, *keys: str) -> str | None:
    return next((value.lower() for key in keys if (value := settings.optional(key, str))), None)


class Awq(_Packed):
    tool = "AWQ"

    def packing(self, settings: Table) -> str:
        if settings.table.get("backend") == "llm-awq":
            return "llm-awq"
        return _first_stated(settings, "version", "format", "checkpoint_format") or _GEMM


class Gptq(_Packed):
    tool = "GPTQ"

    def packing(self, settings: Table) -> str:
        if settings.table.get("is_marlin_format"):
            return "marlin"
        return _first_stated(settings, "checkpoint_format", "format") or _GPTQ_V1


class AutoRound(_Packed):
    """Its formats of floats are named as compressed-tensors' are, and load by those names."""

    tool = "AutoRound"

    def overrides(self, layer: str) -> list[Table]:
        extra = table(self.config, "extra_config")
        if layer in extra:
            return [table(extra, layer)]
        return [table(extra, key) for key in extra.table if starts_like(f".*(?:{key})", layer)]

    def packing(self, settings: Table) -> str:
        name = _first_stated(settings, "packing_format", "backend") or "none"
        known = {
            "auto_round": _GPTQ_V2,
            "auto_round:auto_gptq": _GPTQ_V1,
            "auto_round:auto_awq": _GEMM,
        }
        return known.get(name, name)
