"""The instructions that move tiles into and out of LDS."""

from functools import cache
from typing import NamedTuple

from rocke.catalog.entry import Entry, packaged_text, parse
from rocke.validation import located, one_of

COPY_KINDS = ("direct_copy", "tensor_copy", "mapped_copy", "lane_copy")
KINDS = (*COPY_KINDS, "transposed_read", "matrix_read", "matrix_write")
MBARRIER = "mbarrier"


class MemoryOp(NamedTuple):
    """One row of catalogs/memory.toml, which explains the fields."""

    kind: str
    mnemonic: str
    targets: tuple[str, ...]
    bytes: int
    intrinsic: str
    builtin: str
    min_llvm: int
    counter: str
    max_immediate: int
    max_pad_interval: int
    max_box_size: int
    max_indices: int
    elements: tuple[str, ...]
    lanes: tuple[str, ...]
    source: str


class StreamingPolicy(NamedTuple):
    """The cache policy bits of non-temporal accesses."""

    load: int
    store: int


@cache
def _document() -> Entry:
    return parse(packaged_text("memory"), ["instruction", "streaming"])


@cache
def streaming_policy(architecture: str) -> StreamingPolicy | None:
    with located("catalogs/memory.toml"):
        for table in _document().items("streaming", dict):
            row = Entry(table, ("architectures", *StreamingPolicy._fields, "source"))
            if architecture in row.items("architectures", str, required=True):
                return StreamingPolicy(row.get("load", int), row.get("store", int))
    return None


@cache
def _all() -> tuple[MemoryOp, ...]:
    with located("catalogs/memory.toml"):
        rows = _document().items("instruction", dict)
        return tuple(
            MemoryOp(
                one_of(row.get("kind", str), KINDS, "kind"),
                row.get("mnemonic", str),
                row.items("targets", str, required=True),
                row.get("bytes", int),
                row.get("intrinsic", str, ""),
                row.get("builtin", str, ""),
                row.get("min_llvm", int),
                row.get("counter", str, None if row.get("kind", str) in COPY_KINDS else ""),
                row.get("max_immediate", int, 0),
                row.get("max_pad_interval", int, 0),
                row.get("max_box_size", int, 0),
                row.get("max_indices", int, 0),
                row.items("elements", str),
                row.items("lanes", str),
                row.get("source", str),
            )
            for row in (Entry(table, MemoryOp._fields) for table in rows)
        )


def memory_ops(gfx: str, kind: str, llvm_version: int) -> list[MemoryOp]:
    """The target's instructions of one kind that this LLVM handles, widest first."""
    found = [
        op for op in _all() if op.kind == kind and gfx in op.targets and llvm_version >= op.min_llvm
    ]
    return sorted(found, key=lambda op: -op.bytes)


def memory_op(mnemonic: str) -> MemoryOp:
    known = {op.mnemonic: op for op in _all()}
    return known[one_of(mnemonic, known, "instruction")]
