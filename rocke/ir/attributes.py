"""The values of attributes, by their annotations: checks them, and reads and writes them as text.

A named tuple is written as a record, `{shape=[16, 16], bits=16}`, and a mapping as a list of pairs.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from rocke.catalog import ArchTarget, MmaOp
from rocke.catalog.memory import MemoryOp, memory_op
from rocke.dtypes import DType, normalize_dtype
from rocke.errors import CompileError, did_you_mean
from rocke.formats.block import BlockFormat, block_format

_WORDS = {"true": True, "false": False, "none": None}


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (UnionType, Union)
    return get_args(annotation) if is_union else (annotation,)


@cache
def _classes(annotation: Any) -> tuple[type, ...]:
    return tuple(get_origin(each) or each for each in _alternatives(annotation))


def type_names(annotation: Any) -> str:
    return " or ".join(each.__name__ for each in _classes(annotation))


def conforms(value: object, annotation: Any) -> bool:
    """Whether a value is of the annotated class. What it holds is for its operation to check."""
    classes = _classes(annotation)
    return bool in classes if isinstance(value, bool) else isinstance(value, classes)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, MmaOp):
        return json.dumps(value.op_id)
    if isinstance(value, MemoryOp):
        return json.dumps(value.mnemonic)
    if isinstance(value, BlockFormat | Enum):
        return str(value)
    if isinstance(value, Mapping):
        return as_text(tuple(value.items()))
    if hasattr(value, "_asdict"):
        defaults = value._field_defaults
        given = {
            key: item for key, item in value._asdict().items() if item != defaults.get(key, ...)
        }
        return f"{{{', '.join(f'{key}={as_text(item)}' for key, item in given.items())}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(as_text, value))}]"
    return json.dumps(value) if isinstance(value, str) else str(value)


def from_text(raw: Any, annotation: Any, target: Callable[[], ArchTarget]) -> Any:
    """An attribute from what the parser read: a number, a string, a tuple or a dict of these.

    What does not suit the annotation comes back as it is, for the verifier to refuse.
    """
    choices = _alternatives(annotation)
    if isinstance(raw, str) and raw in _WORDS and type(_WORDS[raw]) in choices:
        return _WORDS[raw]
    for choice in choices:
        if choice is DType:
            return normalize_dtype(raw)
        if choice is BlockFormat:
            return block_format(raw)
        if choice is MmaOp and isinstance(raw, str):
            return target().mma.require(raw)
        if choice is MemoryOp and isinstance(raw, str):
            return memory_op(raw)
        if isinstance(raw, dict) and hasattr(choice, "_fields"):
            return _record(raw, choice, target)
        if isinstance(raw, tuple) and choice is not NoneType and get_origin(choice):
            return _collection(raw, choice, target)
    return raw


def _part(raw: Any, annotation: Any, target: Callable[[], ArchTarget]) -> Any:
    value = from_text(raw, annotation, target)
    if not conforms(value, annotation):
        wanted = type_names(annotation)
        raise CompileError(f"{value!r} does not belong here", fix=f"give a value of type {wanted}")
    return value


def _record(raw: dict[str, Any], record: Any, target: Callable[[], ArchTarget]) -> Any:
    fields = get_type_hints(record)
    for key in raw:
        if key not in fields:
            raise CompileError(
                f"{record.__name__} has no field {key}", fix=did_you_mean(key, fields)
            )
    for key in fields:
        if key not in raw and key not in record._field_defaults:
            raise CompileError(f"{record.__name__} needs the field {key}", fix=f"add {key}=...")
    return record(**{key: _part(item, fields[key], target) for key, item in raw.items()})


def _collection(raw: tuple[Any, ...], annotation: Any, target: Callable[[], ArchTarget]) -> Any:
    kinds = get_args(annotation)
    if get_origin(annotation) is not tuple:
        return dict(_part(pair, tuple[kinds], target) for pair in raw)  # type: ignore[valid-type]
    if kinds[-1] is ...:
        kinds = (kinds[0],) * len(raw)
    if len(kinds) != len(raw):
        raise CompileError(f"this list has {len(raw)} items", fix=f"give {len(kinds)}")
    return tuple(_part(item, kind, target) for item, kind in zip(raw, kinds, strict=True))
