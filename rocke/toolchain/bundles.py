"""Clang offload bundles: one file that holds a code object for each of several targets."""

import struct

from rocke.errors import InputError
from rocke.toolchain.elf import bytes_at, damaged

_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_MAGIC = b"CCOB"
_COUNT = struct.Struct("<Q")
_ENTRY = struct.Struct("<QQQ")
MAX_ENTRIES = 256


def target_id_of(full_name: str) -> str:
    """What follows the triple, whose environment is "" or "unknown" or (in old bundles) absent."""
    return full_name.partition("-amdhsa-")[2].removeprefix("unknown").removeprefix("-")


def is_bundle(data: bytes) -> bool:
    return data.startswith((_MAGIC, _COMPRESSED_MAGIC))


def unpack_bundle(data: bytes, name: str) -> dict[str, bytes]:
    """The AMD GPU entries, by target id."""
    if data.startswith(_COMPRESSED_MAGIC):
        raise InputError(
            f"{name} is a compressed offload bundle, which rocke does not read",
            fix="build it without --offload-compress, or use clang-offload-bundler --unbundle",
        )
    position = len(_MAGIC)

    def take(size: int) -> bytes:
        nonlocal position
        position += size
        return bytes_at(data, position - size, size, name, "the bundle's table")

    (count,) = _COUNT.unpack(take(_COUNT.size))
    if count > MAX_ENTRIES:
        raise damaged(name, f"corrupt: it claims {count} entries, and the limit is {MAX_ENTRIES}")
    entries = {}
    total_bytes = 0
    for _ in range(count):
        offset, size, label_bytes = _ENTRY.unpack(take(_ENTRY.size))
        if target_id := target_id_of(take(label_bytes).decode(errors="replace")):
            entries[target_id] = bytes_at(data, offset, size, name, f"the entry {target_id!r}")
            total_bytes += size
            if total_bytes > len(data):
                raise damaged(name, "corrupt: its entries overlap")
    if not entries:
        raise InputError(
            f"{name} is an offload bundle with no code for an AMD GPU",
            fix="build it with --offload-arch=<target>",
        )
    return entries


def single_code_object(data: bytes, name: str) -> bytes:
    """`data` itself, or the only entry if it is a bundle."""
    if not is_bundle(data):
        return data
    entries = unpack_bundle(data, name)
    if len(entries) > 1:
        raise InputError(
            f"{name} bundles code for several targets: {', '.join(entries)}",
            fix="build it for one target; `rocke inspect` shows all of them",
        )
    return next(iter(entries.values()))
