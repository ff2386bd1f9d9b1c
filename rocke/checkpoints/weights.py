"""Gathers the stored tensors of each weight. Names alone decide, so this never fails."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from rocke.checkpoints.stored import StoredTensor
from rocke.errors import InputError

RAW = 'convention="raw" gives the stored tensors as they are'

FP8_TYPES = ("F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ")
REAL_TYPES = ("F32", "BF16", "F16")
CODE_TYPES = (*FP8_TYPES, "U8", "I8", "F4", "F6_E2M3", "F6_E3M2")
_WORD_TYPES = ("I16", "U16", "I32", "U32")
_DATA_SUFFIXES = ("_blocks", ".blocks", "_packed")
_DATA_NAMES = ("weight", "weight_packed", "qweight", "_weight_qdata")
# How the names of codes end, in the tools that rocke reads and in those that it only refuses.
_CODE_NAMES = ("weight", "_proj", "weight_packed", "qdata", ".W_q", ".codes", "weight._data")


class Role(StrEnum):
    """What a tensor does for its weight."""

    SCALES = "scales"
    SCALES_2 = "second-level scales"
    GLOBAL_SCALE = "global scales"
    ZERO_POINTS = "zero points"
    ZERO_POINTS_2 = "second-level zero points"
    GROUPS = "group indices"


# Every known suffix of a weight's name that changes its values.
_ROLE_OF_SUFFIX = {
    "_scale": Role.SCALES,
    "_scales": Role.SCALES,
    ".scales": Role.SCALES,
    "_scale_inv": Role.SCALES,
    "_weight_scale": Role.SCALES,
    "_scale_2": Role.SCALES_2,
    "_scale_scale": Role.SCALES_2,
    "_weight_scale_2": Role.SCALES_2,
    "_global_scale": Role.GLOBAL_SCALE,
    "_zero_point": Role.ZERO_POINTS,
    "_zero_point_2": Role.ZERO_POINTS_2,
    "_g_idx": Role.GROUPS,
}
# The same for tensors that are named after the weight's layer, or by torchao's metadata.
_ROLE_OF_NAME = {
    "scale": Role.SCALES,
    "scales": Role.SCALES,
    "qzeros": Role.ZERO_POINTS,
    "g_idx": Role.GROUPS,
    "zero_point": Role.ZERO_POINTS,
    "per_tensor_scale": Role.SCALES_2,
}


@dataclass(frozen=True)
class Weight:
    """A logical tensor: its data, and the tensors that go with it, by suffix or name."""

    name: str
    data: StoredTensor
    parts: dict[str, StoredTensor]
    stored: Mapping[str, StoredTensor]
    """All the tensors of its checkpoint."""

    @property
    def layer(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def data_suffix(self) -> str:
        return self.data.name.removeprefix(self.name)

    @property
    def is_coded(self) -> bool:
        """Whether the data holds codes, and not the values themselves."""
        if self.parts or self.data_suffix:
            return True
        is_narrow = self.data.type in (*CODE_TYPES, *_WORD_TYPES) and bool(self.data.shape)
        if self.name.endswith(_CODE_NAMES) and is_narrow:
            return True
        # bitsandbytes can keep its bytes in a tensor of floats.
        return f"{self.name}.absmax" in self.stored

    def in_layer(self, name: str) -> str:
        """The full name of another tensor of the same layer."""
        return f"{self.layer}.{name}" if self.layer else name

    def possible_parts(self) -> list[str]:
        """The full names that its parts might have."""
        names = [self.name + suffix for suffix in (*_ROLE_OF_SUFFIX, "_shape")]
        return names + [self.in_layer(name) for name in _ROLE_OF_NAME]

    def by_role(self, *needed: Role, optional: Collection[Role] = ()) -> dict[Role, StoredTensor]:
        """The parts, if all that are needed are there and none would be left out."""
        found: dict[Role, StoredTensor] = {}
        for key, part in self.parts.items():
            role = _ROLE_OF_SUFFIX.get(key) or _ROLE_OF_NAME.get(key)
            if role is None or role in found or role not in (*needed, *optional):
                raise InputError(f"that has no place for {part}")
            found[role] = part
        if absent := [role for role in needed if role not in found]:
            raise self.lacks(absent[0])
        return found

    def check_stored_once(self) -> None:
        """A stale copy, in floats or in another packing, might not be the same weight."""
        names = [name for name in map(self.in_layer, _DATA_NAMES) if name in self.stored]
        if len(names) > 1 and self.data.name in names:
            raise InputError(
                f"the layer's weight is stored twice, as {names[0]} and as {names[1]}",
                fix=f"remove the one that is left from another save; {RAW}",
            )

    def lacks(self, role: Role) -> InputError:
        return InputError(
            f"{self.data} is quantised, and its {role} are not in this checkpoint",
            fix=f"check that no shard is left out; {RAW}",
        )

    def __str__(self) -> str:
        return " with ".join(map(str, [self.data, *self.parts.values()]))


def group_weights(
    stored: Mapping[str, StoredTensor], named: Collection[Weight] = ()
) -> list[Weight]:
    """Gather each tensor of codes with its scales. Any other tensor stands alone.

    `named` are the weights that a tool's own naming has gathered already.
    """
    claimed = {part.name for weight in named for part in (weight.data, *weight.parts.values())}
    weights: dict[str, Weight] = {}
    for data in (tensor for name, tensor in stored.items() if name not in claimed):
        suffix = next(filter(data.name.endswith, _DATA_SUFFIXES), "")
        if data.type != "U8" and not data.name.endswith("weight_packed"):
            suffix = ""
        name = data.name.removesuffix(suffix)
        if suffix and (name in stored or name in weights):
            weights[data.name] = Weight(data.name, data, {}, stored)
            continue
        is_words = data.type in _WORD_TYPES and name.endswith("weight")
        has_parts = suffix or is_words or data.type in CODE_TYPES
        weights[name] = Weight(name, data, parts_of(name, stored) if has_parts else {}, stored)
    taken = {part.name for weight in weights.values() for part in weight.parts.values()}
    return [*named, *(weight for weight in weights.values() if weight.data.name not in taken)]


def parts_of(name: str, stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    parts = {end: stored[name + end] for end in _ROLE_OF_SUFFIX if name + end in stored}
    # DeepSeek's own inference code keeps `x.scale` beside `x.weight`.
    beside = name.removesuffix("weight") + "scale"
    if name.endswith(".weight") and beside in stored:
        parts["scale"] = stored[beside]
    return parts


def layers_with(
    data_name: str, part_names: Collection[str], stored: Mapping[str, StoredTensor]
) -> list[Weight]:
    """The weight of each layer that keeps its data under `data_name`, such as "qweight"."""
    weights = []
    for name, data in stored.items():
        prefix = name.removesuffix(data_name)
        if name.rpartition(".")[2] == data_name and f"{prefix}weight" not in stored:
            parts = {key: stored[prefix + key] for key in part_names if prefix + key in stored}
            weights.append(Weight(f"{prefix}weight", data, parts, stored))
    return weights
