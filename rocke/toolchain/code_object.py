"""Reads what a code object says about its kernels, from its AMDGPU metadata note."""

import struct
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from rocke.errors import InputError
from rocke.toolchain import bundles
from rocke.toolchain.elf import ElfFile, damaged
from rocke.validation import Table, located

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

_METADATA_NOTE = (b"AMDGPU", 32)
_METADATA_MAJOR = 1
_FLAGS = struct.Struct("<I")  # e_flags, in the ELF header
_FLAGS_OFFSET = 48
_XNACK_FIELD, _XNACK_ANY, _XNACK_ON = 0x300, 0x100, 0x300


class ArgumentInfo(NamedTuple):
    """One kernel argument.

    `kind` is "global_buffer", "by_value" or, for what the runtime fills in, "hidden_...".
    """

    name: str
    offset: int
    size: int
    kind: str


class KernelInfo(NamedTuple):
    """What one kernel takes and uses.

    Registers and scratch are per lane, LDS per workgroup. `vgprs` is the metadata's count: on a
    target with AGPRs it covers those too.
    """

    name: str
    symbol: str
    arguments: tuple[ArgumentInfo, ...]
    kernarg_bytes: int
    vgprs: int
    agprs: int
    sgprs: int
    lds_bytes: int
    scratch_bytes: int
    vgpr_spills: int
    sgpr_spills: int
    wave_size: int
    max_threads: int

    @property
    def spilled_bytes(self) -> int:
        """LLVM may keep a stack slot for scalar registers that went to lanes, and never use it."""
        return 0 if self.sgpr_spills and not self.vgpr_spills else self.scratch_bytes


class CodeObject(NamedTuple):
    target_id: str
    kernels: tuple[KernelInfo, ...]


def _checking_metadata(name: str) -> AbstractContextManager[None]:
    return located(f"{name} is corrupt: its metadata", fix="copy or build the file again")


def read_code_object(data: bytes, name: str = "the code object") -> CodeObject:
    """Read a code object of version 4 or later, or a bundle of one. `name` is for errors."""
    if b".target sm_" in data[:512]:
        raise InputError(f"{name} is PTX, not an AMD code object", fix="read it as text")
    metadata = _metadata(ElfFile(bundles.single_code_object(data, name), name))
    with _checking_metadata(name):
        version = metadata.get("amdhsa.version", list)
    if version[:1] != [_METADATA_MAJOR] or version == [_METADATA_MAJOR, 0]:
        raise InputError(
            f"{name} has metadata of version {version[:2]}; rocke reads 1.1 and later 1.x",
            fix="build it with -mcode-object-version=4, 5 or 6",
        )
    with _checking_metadata(name):
        target_id = bundles.target_id_of(metadata.get("amdhsa.target", str))
        kernels = tuple(map(_kernel, metadata.tables("amdhsa.kernels")))
    if not target_id:
        raise damaged(name, "corrupt: its metadata names no target")
    return CodeObject(target_id, kernels)


def read_code_objects(data: bytes, name: str) -> list[CodeObject]:
    """As `read_code_object`, for a bundle of any number of targets too."""
    entries = bundles.unpack_bundle(data, name).values() if bundles.is_bundle(data) else [data]
    return [read_code_object(entry, name) for entry in entries]


def without_fixed_xnack(binary: bytes, target: "ArchTarget") -> bytes:
    """Mark code "XNACK any", as LLVM 23 does, where it says "on" and the target has no switch.

    LLVM's main branch says "on" for gfx1250, and ROCr then finds no such processor.
    """
    (flags,) = _FLAGS.unpack_from(binary, _FLAGS_OFFSET)
    if "xnack" in target.id_features or (flags & _XNACK_FIELD) != _XNACK_ON:
        return binary
    marked = bytearray(binary)
    _FLAGS.pack_into(marked, _FLAGS_OFFSET, (flags & ~_XNACK_FIELD) | _XNACK_ANY)
    return bytes(marked)


def _metadata(file: ElfFile) -> Table:
    import msgpack

    for owner, kind, content in file.notes():
        if (owner, kind) == _METADATA_NOTE:
            try:
                fields = msgpack.unpackb(content, unicode_errors="replace")
            except (ValueError, msgpack.UnpackException):
                raise damaged(file.name, "corrupt: its metadata is not MessagePack") from None
            with _checking_metadata(file.name):
                return Table(fields)
    raise InputError(
        f"{file.name} has no AMDGPU metadata note",
        fix="give a code object of version 4 or later, built for amdgcn-amd-amdhsa",
    )


def _kernel(record: Table) -> KernelInfo:
    return KernelInfo(
        name=record.get(".name", str),
        symbol=record.get(".symbol", str),
        arguments=tuple(map(_argument, record.tables(".args"))),
        kernarg_bytes=record.get(".kernarg_segment_size", int),
        vgprs=record.get(".vgpr_count", int),
        agprs=record.get(".agpr_count", int, 0),
        sgprs=record.get(".sgpr_count", int),
        lds_bytes=record.get(".group_segment_fixed_size", int),
        scratch_bytes=record.get(".private_segment_fixed_size", int),
        vgpr_spills=record.get(".vgpr_spill_count", int, 0),
        sgpr_spills=record.get(".sgpr_spill_count", int, 0),
        wave_size=record.positive(".wavefront_size"),
        max_threads=record.positive(".max_flat_workgroup_size"),
    )


def _argument(record: Table) -> ArgumentInfo:
    return ArgumentInfo(
        name=record.get(".name", str, ""),
        offset=record.get(".offset", int),
        size=record.get(".size", int),
        kind=record.get(".value_kind", str),
    )
