"""ELF string, symbol and hash tables, sized as lld sizes them."""

import struct
from collections.abc import Iterable, Sequence

from rocke.toolchain.elf import SYMBOL, SymbolEntry

_BLOOM_SHIFT = 26
_BLOOM_BITS_PER_SYMBOL = 12


class StringTable:
    def __init__(self, strings: Iterable[bytes]) -> None:
        self.content = bytearray(b"\0")
        self.offsets = {b"": 0}
        for string in strings:
            if string not in self.offsets:
                self.offsets[string] = len(self.content)
                self.content += string + b"\0"


def symbol_table(symbols: Iterable[SymbolEntry], names: StringTable) -> bytes:
    entries = (
        SYMBOL.pack(
            names.offsets[symbol.name],
            symbol.info,
            symbol.other,
            symbol.section,
            symbol.value,
            symbol.size,
        )
        for symbol in symbols
    )
    return bytes(SYMBOL.size) + b"".join(entries)


def in_gnu_hash_order(symbols: Sequence[SymbolEntry]) -> list[SymbolEntry]:
    """The symbols sorted by bucket, as the GNU hash table needs them."""
    return sorted(symbols, key=lambda symbol: _gnu_hash(symbol.name) % _gnu_buckets(symbols))


def gnu_hash_table(symbols: Sequence[SymbolEntry]) -> bytes:
    hashes = [_gnu_hash(symbol.name) for symbol in symbols]
    bloom = [0] * (1 << (len(hashes) * _BLOOM_BITS_PER_SYMBOL // 64).bit_length())
    buckets = [0] * _gnu_buckets(symbols)
    chain = []
    for index, code in enumerate(hashes, start=1):
        bloom[code // 64 % len(bloom)] |= (1 << (code % 64)) | (1 << ((code >> _BLOOM_SHIFT) % 64))
        bucket = code % len(buckets)
        buckets[bucket] = buckets[bucket] or index
        ends_bucket = index == len(hashes) or hashes[index] % len(buckets) != bucket
        chain.append(code | 1 if ends_bucket else code & ~1)
    header = (len(buckets), 1, len(bloom), _BLOOM_SHIFT)
    layout = f"<4I{len(bloom)}Q{len(buckets) + len(chain)}I"
    return struct.pack(layout, *header, *bloom, *buckets, *chain)


def sysv_hash_table(symbols: Sequence[SymbolEntry]) -> bytes:
    count = len(symbols) + 1
    buckets = [0] * count
    chain = [0] * count
    for index, symbol in enumerate(symbols, start=1):
        bucket = _sysv_hash(symbol.name) % count
        chain[index] = buckets[bucket]
        buckets[bucket] = index
    return struct.pack(f"<{2 + 2 * count}I", count, count, *buckets, *chain)


def _gnu_buckets(symbols: Sequence[SymbolEntry]) -> int:
    return max(len(symbols) // 4, 1)


def _gnu_hash(name: bytes) -> int:
    code = 5381
    for byte in name:
        code = (code * 33 + byte) & 0xFFFFFFFF
    return code


def _sysv_hash(name: bytes) -> int:
    code = 0
    for byte in name:
        code = (code << 4) + byte
        code = (code ^ ((code >> 24) & 0xF0)) & 0x0FFFFFFF
    return code
