"""A disk store of named byte strings, shared between processes with no locks.

An entry is one file, which appears whole or not at all: a magic number with the format's version,
a SHA-256 of the key and the body, then each part's name and content behind their lengths.
Anything that does not check out is a miss. A file's modification time is its last use.
"""

import os
import struct
import sys
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from rocke.errors import InputError

DEFAULT_LIMIT_BYTES = 1 << 30

_MAGIC = b"rocke cache 1\n"
_DIGEST_BYTES = 32
_LENGTHS = struct.Struct("<IQ")
_ENTRY, _PARTIAL = ".rocke-entry", ".rocke-partial"
_ABANDONED_SECONDS = 3600
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
# Counting the files at every write would slow a compile down as the cache fills. A write counts
# them with a chance of its size over this share of the limit, which they may exceed in between.
_SLACK_SHARE = 1 / 256

_folders_warned_of: set[str] = set()


class Usage(NamedTuple):
    entries: int
    total_bytes: int


class _File(NamedTuple):
    last_use: float
    size: int
    path: str


class DiskCache:
    """With no folder the cache is off: it stores nothing, and every `get` is a miss."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, limit_bytes: int = DEFAULT_LIMIT_BYTES
    ) -> None:
        self.folder = None if folder is None else os.path.abspath(folder)
        self.limit_bytes = limit_bytes

    @classmethod
    def default(cls) -> "DiskCache":
        """As $ROCKE_CACHE_DIR and $ROCKE_CACHE_BYTES say; "" or a limit of 0 turns it off."""
        folder, limit_bytes = os.environ.get("ROCKE_CACHE_DIR"), _limit_from_environment()
        if folder == "" or not limit_bytes:
            return cls(None, limit_bytes)
        return cls(_user_folder() if folder is None else os.path.expanduser(folder), limit_bytes)

    def get(self, key: str) -> dict[str, bytes] | None:
        if self.folder is None:
            return None
        path = _path(self.folder, key)
        try:
            with open(path, "rb") as file:
                parts = _decode(key, file.read(self.limit_bytes))
        except OSError:
            return None
        if parts is not None:
            with suppress(OSError):  # a read-only cache still serves
                os.utime(path)
        return parts

    def put(self, key: str, parts: Mapping[str, bytes]) -> None:
        """Store an entry. A failure is a warning, once for each folder, and never an error."""
        if self.folder is None:
            return
        entry = _encode(key, parts)
        if len(entry) > self.limit_bytes:
            self._warn(f"an entry of {len(entry)} bytes is over its limit of {self.limit_bytes}")
            return
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            _replace(_path(self.folder, key), entry)
        except OSError as error:
            self._warn(error.strerror or str(error))
            return
        chance = int.from_bytes(os.urandom(4)) / (1 << 32)
        if chance * _SLACK_SHARE * self.limit_bytes < len(entry):
            self._evict()

    def usage(self) -> Usage:
        entries = self._files(_ENTRY)
        return Usage(len(entries), sum(file.size for file in entries))

    def clear(self) -> Usage:
        """Remove the cache's own files, and nothing else in its folder. Returns what it held."""
        held = self.usage()
        for file in self._files(_ENTRY) + self._files(_PARTIAL):
            try:
                with suppress(FileNotFoundError):
                    os.unlink(file.path)
            except OSError as error:
                raise InputError(
                    f"cannot remove {file.path}: {error.strerror}",
                    fix="clear the cache as its owner, or set ROCKE_CACHE_DIR to another folder",
                ) from None
        return held

    def _evict(self) -> None:
        long_ago = time.time() - _ABANDONED_SECONDS
        doomed = [file for file in self._files(_PARTIAL) if file.last_use < long_ago]
        total_bytes = 0
        for file in sorted(self._files(_ENTRY), reverse=True):
            total_bytes += file.size
            if total_bytes > self.limit_bytes:
                doomed.append(file)
        for file in doomed:
            with suppress(OSError):  # another process may be evicting too
                os.unlink(file.path)

    def _files(self, suffix: str) -> list[_File]:
        files: list[_File] = []
        if self.folder is not None:
            with suppress(OSError), os.scandir(self.folder) as listing:
                for item in listing:
                    with suppress(OSError):
                        if item.name.endswith(suffix) and item.is_file(follow_symlinks=False):
                            status = item.stat()
                            files.append(_File(status.st_mtime, status.st_size, item.path))
        return files

    def _warn(self, cause: str) -> None:
        if self.folder is not None and self.folder not in _folders_warned_of:
            _folders_warned_of.add(self.folder)
            warnings.warn(
                f"cannot write to the cache in {self.folder}: {cause}. Kernels will be compiled"
                " again in each process; set ROCKE_CACHE_DIR and ROCKE_CACHE_BYTES to give it room",
                RuntimeWarning,
                stacklevel=3,
            )


def _limit_from_environment() -> int:
    given = os.environ.get("ROCKE_CACHE_BYTES", "").strip()
    if not given:
        return DEFAULT_LIMIT_BYTES
    unit = _UNITS.get(given[-1].upper(), 1)
    digits = given if unit == 1 else given[:-1]
    if not digits.isdecimal() or len(digits) > 18:
        raise InputError(
            f"ROCKE_CACHE_BYTES={given!r} is not a size",
            fix="give a whole number of bytes, or one such as 500M or 2G",
        )
    return int(digits) * unit


def _user_folder() -> str:
    if sys.platform != "linux":
        import platformdirs

        return platformdirs.user_cache_dir("rocke")
    # What platformdirs answers here, without an import that costs ten times as much as a hit.
    base = os.environ.get("XDG_CACHE_HOME", "").strip()
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "rocke")


def _digest(key: str, body: bytes = b"") -> bytes:
    from hashlib import sha256

    return sha256(sha256(key.encode(errors="surrogatepass")).digest() + body).digest()


def _path(folder: str, key: str) -> str:
    return os.path.join(folder, _digest(key).hex() + _ENTRY)


def _encode(key: str, parts: Mapping[str, bytes]) -> bytes:
    pieces = []
    for name, content in parts.items():
        pieces += [_LENGTHS.pack(len(name.encode()), len(content)), name.encode(), content]
    body = b"".join(pieces)
    return _MAGIC + _digest(key, body) + body


def _decode(key: str, entry: bytes) -> dict[str, bytes] | None:
    body = entry[len(_MAGIC) + _DIGEST_BYTES :]
    if not entry.startswith(_MAGIC + _digest(key, body)):
        return None
    parts, position = {}, 0
    while position + _LENGTHS.size <= len(body):
        name_bytes, size = _LENGTHS.unpack_from(body, position)
        start = position + _LENGTHS.size + name_bytes
        name = body[start - name_bytes : start].decode(errors="replace")
        parts[name], position = body[start : start + size], start + size
    return parts if position == len(body) else None


def _replace(path: str, content: bytes) -> None:
    """Unlike `files.atomic_writer`, leaves a name that eviction knows if the process is killed."""
    partial = f"{path}.{os.urandom(8).hex()}{_PARTIAL}"
    try:
        with open(partial, "xb") as file:
            file.write(content)
        with suppress(FileNotFoundError):  # the cache was cleared meanwhile
            os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)
