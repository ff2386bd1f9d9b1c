"""What a checkpoint says of its own quantisation. Each tool's reader is a subclass."""

import re
from collections.abc import Mapping
from typing import Any

from rocke.checkpoints.packing import read_typed
from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import WHOLE, Arrays, Scheme
from rocke.checkpoints.stored import StoredTensor
from rocke.checkpoints.weights import FP8_TYPES, REAL_TYPES, Role, Weight
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.codec import Array
from rocke.validation import Table, brief, checked, positive_integer


class Description:
    """By itself it describes no layer, as for a tool that rocke does not know.

    A reader parses a layer's settings when that layer is looked up, so that one which it must
    refuse does not keep the others from loading.
    """

    tool: str | None = None
    """The tool's name, if rocke knows it."""

    def __init__(self, source: str, config: dict[str, Any]) -> None:
        self.source = source
        self.config = Table(config)

    def named_weights(self, stored: Mapping[str, StoredTensor]) -> list[Weight]:
        """The weights whose tensors this tool does not name after the weight."""
        return []

    def check_layer(self, weight: Weight) -> None:
        """Refuse a weight, quantised or not, that is not all of what its layer computes."""

    def schemes(self, weight: Weight) -> list[Scheme]:
        """The weight's scheme; none if it is not quantised.

        A file does not record a layer's class, so there may be several. Its shapes then choose.
        """
        return []

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        """Read the weight's tensors. This serves those that lie as in a ScaledTensor."""
        second_level = [Role.SCALES_2] if scheme.has_tensor_scale else []
        parts = weight.by_role(Role.SCALES, *second_level)
        return Arrays(
            read_codes(weight.data, scheme.element),
            read_array(parts[Role.SCALES]),
            tensor_scale=read_factors(parts[Role.SCALES_2]) if second_level else None,
        )


def read_codes(data: StoredTensor, element: DType) -> Array:
    """Data that is packed as in a ScaledTensor. The stored type tells the kinds of FP8 apart."""
    if element.bits == 8:
        return read_typed(data, *(FP8_TYPES if element.is_float else [element.upper()]))
    return read_typed(data, "U8", *(["F4"] if element is DType.FP4 else []))


def read_factors(tensor: StoredTensor) -> Array:
    return read_typed(tensor, *REAL_TYPES).astype(float)


def table(parent: Table, key: str) -> Table:
    """The table under a key; an empty one if the key is absent or null."""
    return Table(parent.optional(key, dict) or {})


def strings(parent: Table, key: str) -> list[str]:
    return [checked(item, str, f"an item of {key}") for item in parent.optional(key, list) or []]


def group_block(
    parent: Table, default: int | None = None, key: str = "group_size"
) -> tuple[int, int]:
    """The block of a group size, where -1 stands for a whole row."""
    size = parent.table.get(key)
    size = default if size is None else size
    return 1, WHOLE if size == -1 else positive_integer(size, key)


def block_of(sizes: object, key: str) -> tuple[int, int]:
    if not isinstance(sizes, list) or len(sizes) != 2:
        raise InputError(f"{key} must be a list of rows and columns, not {brief(sizes)}")
    return positive_integer(sizes[0], key), positive_integer(sizes[1], key)


def starts_like(pattern: str, name: str) -> bool:
    try:
        return re.match(pattern, name) is not None
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"{brief(pattern)} is not a regular expression: {error}") from None
