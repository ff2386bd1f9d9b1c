"""Reads one weight: by its checkpoint's description if that covers it, or else by convention."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rocke.checkpoints import conventions, terms
from rocke.checkpoints.description import Description
from rocke.checkpoints.scheme import Scheme, assemble
from rocke.checkpoints.weights import RAW, Role, Weight, parts_of
from rocke.errors import InputError, RockeError
from rocke.formats.block import BlockFormat
from rocke.formats.codec import Array
from rocke.formats.tensor import ScaledTensor


@dataclass(frozen=True)
class WeightReader:
    """What is known besides a weight's own tensors."""

    description: Description | None
    format: BlockFormat | None
    convention: str | None
    elsewhere: Mapping[str, str]

    def read(self, weight: Weight) -> ScaledTensor | Array:
        description = self.description
        is_layer_weight = weight.name.rpartition(".")[2] == "weight"
        if weight.is_coded or (is_layer_weight and description):
            terms.check_in_one_shard(weight, self.elsewhere)
            terms.check_no_terms(weight)
        if description is None:
            return self._by_convention(weight)
        if description.tool:
            weight.check_stored_once()
        # Floats with scales beside them are codes only if the description says so.
        parts = weight.parts or parts_of(weight.name, weight.stored)
        is_doubtful = is_layer_weight and any(key.startswith("_") for key in parts)
        try:
            description.check_layer(weight)
            schemes = description.schemes(weight) if weight.is_coded or is_doubtful else []
        except InputError as error:
            fix = error.fix or "correct it there"
            raise InputError(f"by {description.source}, {error.fact}", fix=fix) from None
        if schemes and not (self.convention and self.format and not parts):
            weight = replace(weight, parts=weight.parts or parts)
            return self._as_given(description, weight, schemes[0]) or _confirmed(
                description, weight, schemes
            )
        return self._by_convention(weight)

    def _by_convention(self, weight: Weight) -> ScaledTensor | Array:
        found = conventions.read_weight(weight, self.format, self.convention)
        if found is not None:
            return found
        if weight.parts or weight.data_suffix or (weight.is_coded and self.description):
            raise self._unreadable(weight)
        return conventions.read_unpaired(weight.data)

    def _as_given(
        self, description: Description, weight: Weight, scheme: Scheme
    ) -> ScaledTensor | None:
        """`format=` outranks the description on elements and blocks, for the weights it fits."""
        format = self.format
        if format is None or weight.data_suffix or scheme.has_tensor_scale:
            return None
        if weight.data.type != "U8" and format.element.bits < 8:
            return None
        if scheme.element.is_integer and (scheme.packing or scheme.has_zero_points):
            return None
        given = replace(scheme, element=format.element, block=(format.block_rows, format.block_k))
        with suppress(RockeError):
            if (found := assemble(given, description.unpack(weight, given))).format == format:
                return found
        return None

    def _unreadable(self, weight: Weight) -> InputError:
        description = self.description
        if description is None:
            return conventions.unreadable(weight)
        if description.tool is None:
            method = description.config.table.get("quant_method")
            writer = f"the method {method!r}, which rocke does not read" if method else "no method"
            if method == "torchao":
                writer = "torchao, whose description is not in this file's metadata"
            return InputError(
                f"{weight} holds codes, and {description.source} names {writer}",
                fix=f"dequantise the model in the tool that wrote it; {RAW}",
            )
        beside = (weight.in_layer(name) for name in ("scales", "_weight_scale"))
        if not weight.parts and not any(name in weight.stored for name in beside):
            return weight.lacks(Role.SCALES)
        return InputError(
            f"{weight} holds codes, and {description.source} gives it no scheme that fits them",
            fix=f"check the layer's name against its targets and ignored layers; {RAW}",
        )


def _confirmed(description: Description, weight: Weight, schemes: list[Scheme]) -> ScaledTensor:
    """The weight by the one scheme that its tensors confirm."""
    readings: dict[Scheme, ScaledTensor] = {}
    faults: dict[Scheme, RockeError] = {}
    for scheme in dict.fromkeys(schemes):
        try:
            readings[scheme] = assemble(scheme, description.unpack(weight, scheme))
        except RockeError as error:
            faults[scheme] = error
    if not readings:
        stated = "; or ".join(f"{scheme}, but {fault.fact}" for scheme, fault in faults.items())
        advice = faults[schemes[0]].fix
        if not advice or not isinstance(faults[schemes[0]], InputError):
            advice = f"check that it belongs to these weights; {RAW}"
        raise InputError(f"{description.source} says {stated}", fix=advice)
    first, *others = readings.values()
    for other in others:
        if not np.array_equal(first.dequantize("fp64"), other.dequantize("fp64"), equal_nan=True):
            raise InputError(
                f"by {description.source}, {weight} can be {' or '.join(map(str, readings))}",
                fix=f"leave only the entry that it was quantised by; {RAW}",
            )
    return first
