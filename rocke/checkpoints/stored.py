"""A tensor's place in a file, and reading it from there. Shared by the file formats."""

import json
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rocke.errors import InputError
from rocke.files import read_text
from rocke.formats.codec import Array

MAX_HEADER_BYTES = 100_000_000
MAX_RANK = 16
_MAX_ELEMS = 2**48
FETCH_AGAIN = "download or write the file again"


def corrupt(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is corrupt: {cause}", fix=FETCH_AGAIN)


def truncated(path: Path, what: str, end: int, size: int) -> InputError:
    return InputError(
        f"{path} is truncated: {what} ends at byte {end}, and the file has {size} bytes",
        fix=FETCH_AGAIN,
    )


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"cannot read {path}: it is not a plain file", fix="check the path")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", fix="check the path") from None


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when its header was read."""

    path: Path
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path, file: BinaryIO) -> "SourceFile":
        status = os.fstat(file.fileno())
        return cls(path, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a file. `type` is the file's name for its dtype; `shape` counts elements."""

    file: SourceFile
    name: str
    type: str
    shape: tuple[int, ...]
    offset: int
    size_bytes: int

    def __str__(self) -> str:
        return f"{self.name} ({self.type} {list(self.shape)})"

    def check_inside_file(self) -> None:
        if (end := self.offset + self.size_bytes) > self.file.size:
            raise truncated(self.file.path, f"tensor {self.name!r}", end, self.file.size)

    def read_bytes(self, start: int = 0, count: int | None = None) -> Array:
        """Read part of the tensor into memory. A mapped file that shrank would kill the process."""
        content = np.empty(self.size_bytes - start if count is None else count, np.uint8)
        path = self.file.path
        with opened(path) as file:
            file.seek(self.offset + start)
            received = file.readinto(content)  # type: ignore[attr-defined]
            if received != content.size or SourceFile.of(path, file) != self.file:
                raise InputError(f"{path} has changed since it was opened", fix="load it again")
        return content


def is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def checked_shape(sizes: object, path: Path, name: str) -> tuple[int, ...]:
    if (
        not isinstance(sizes, list)
        or len(sizes) > MAX_RANK
        or not all(map(is_count, sizes))
        or math.prod(filter(None, sizes)) > _MAX_ELEMS
    ):
        raise corrupt(path, f"tensor {name!r} has the impossible shape {str(sizes)[:80]}")
    return tuple(sizes)


def json_object(text: bytes | str, path: Path, what: str) -> dict[str, Any]:
    """Parse a JSON object, and refuse repeated keys. `what` names the text in errors."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise corrupt(path, f"{what} has {key!r} twice")
            key.encode()  # An unpaired surrogate could not even be printed.
            found[key] = value
        return found

    try:
        parsed = json.loads(text, object_pairs_hook=without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise corrupt(path, f"{what} is not valid JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise corrupt(path, f"{what} is not a JSON object")
    return parsed


def read_json(path: Path) -> dict[str, Any]:
    return json_object(read_text(path, MAX_HEADER_BYTES), path, "it")


def is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:
        return False  # Opening it will say why.
