"""A disk store of named byte strings, shared between processes with no locks.

An entry is one file, which appears whole or not at all: a magic number with the format's version,
a SHA-256 of the key and the body, then the body, which is a MessagePack map of the parts.
Anything that does not check out is a miss. A file's modification time is its last use.
"""

import os
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgpack

from rocke.errors import InputError

DEFAULT_LIMIT_BYTES = 1 << 30

_MAGIC = b"rocke cache 2\n"
_DIGEST_BYTES = 32
_ENTRY = ".rocke-entry"
_PARTIAL = ".rocke-partial"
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
    """Entries in a folder. With no folder it stores nothing, and every `get` is a miss."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, limit_bytes: int = DEFAULT_LIMIT_BYTES
    ) -> None:
        self.folder = None if folder is None else os.path.abspath(folder)
        self.limit_bytes = limit_bytes

    @classmethod
    def default(cls) -> "DiskCache":
        """Open the cache of $ROCKE_CACHE_DIR and $ROCKE_CACHE_BYTES. "" or 0 turns it off."""
        folder = os.environ.get("ROCKE_CACHE_DIR")
        limit_bytes = _limit_from_environment()
        if folder == "" or not limit_bytes:
            return cls(None, limit_bytes)
        if folder is None:
            from platformdirs import user_cache_dir

            return cls(user_cache_dir("rocke"), limit_bytes)
        return cls(os.path.expanduser(folder), limit_bytes)

    def get(self, key: str) -> dict[str, bytes] | None:
        if self.folder is None:
            return None
        path = _path(self.folder, key)
        try:
            with open(path, "rb") as file:
                # read() allocates all that it is asked for.
                size = min(os.fstat(file.fileno()).st_size, self.limit_bytes)
                parts = _decode(key, file.read(size))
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
        evicted = [file for file in self._files(_PARTIAL) if file.last_use < long_ago]
        total_bytes = 0
        for file in sorted(self._files(_ENTRY), reverse=True):
            total_bytes += file.size
            if total_bytes > self.limit_bytes:
                evicted.append(file)
        for file in evicted:
            with suppress(OSError):  # another process may be evicting too
                os.unlink(file.path)

    def _files(self, suffix: str) -> list[_File]:
        files: list[_File] = []
        if self.folder is not None:
            with suppress(OSError), os.scandir(self.folder) as listing:
                for item in listing:
                    with suppress(OSError):
                        is_own = item.name.endswith(suffix) and not item.name.startswith(".")
                        if is_own and item.is_file(follow_symlinks=False):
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


def _digest(key: str, body: bytes = b"") -> bytes:
    from hashlib import sha256

    return sha256(sha256(key.encode(errors="surrogatepass")).digest() + body).digest()


def _path(folder: str, key: str) -> str:
    return os.path.join(folder, _digest(key).hex() + _ENTRY)


def _encode(key: str, parts: Mapping[str, bytes]) -> bytes:
    body: bytes = msgpack.packb(dict(parts))
    return _MAGIC + _digest(key, body) + body


def _decode(key: str, entry: bytes) -> dict[str, bytes] | None:
    body = entry[len(_MAGIC) + _DIGEST_BYTES :]
    if not entry.startswith(_MAGIC + _digest(key, body)):
        return None
    try:
        parts = msgpack.unpackb(body)
    except ValueError:
        return None
    return parts if isinstance(parts, dict) else None


def _replace(path: str, content: bytes) -> None:
    """Write a file atomically. If the process is killed, eviction recognises what it leaves."""
    partial = f"{path}.{os.urandom(8).hex()}{_PARTIAL}"
    try:
        with open(partial, "xb") as file:
            file.write(content)
        with suppress(FileNotFoundError):  # the cache was cleared meanwhile
            os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)
