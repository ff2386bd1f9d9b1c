"""Reads what a code object says about its kernels, from its AMDGPU metadata note."""

import struct
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from rocke.errors import InputError
from rocke.toolchain import bundles
from rocke.toolchain.elf import ElfFile, damaged

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget

_METADATA_NOTE = (b"AMDGPU", 32)
_METADATA_MAJOR = 1
_FLAGS = struct.Struct("<I")  # e_flags, in the ELF header
_FLAGS_OFFSET = 48
_XNACK_FIELD, _XNACK_ANY, _XNACK_ON = 0x300, 0x100, 0x300
_Field = TypeVar("_Field")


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


class CodeObject(NamedTuple):
    target_id: str
    kernels: tuple[KernelInfo, ...]


class _Record:
    """One map of the metadata, whose fields are checked as they are read."""

    def __init__(self, fields: object, file: str) -> None:
        if not isinstance(fields, dict):
            raise damaged(file, "corrupt: a record of its metadata is not a map")
        self._fields = fields
        self._file = file

    def get(self, key: str, kind: type[_Field], default: _Field | None = None) -> _Field:
        value = self._fields.get(key, default)
        if not isinstance(value, kind):
            raise damaged(self._file, f"corrupt: its metadata has no {kind.__name__} for {key}")
        return value

    def count(self, key: str, default: int | None = None, minimum: int = 0) -> int:
        value = self.get(key, int, default)
        if value < minimum:
            raise damaged(self._file, f"corrupt: its metadata gives {value} for {key}")
        return value

    def records(self, key: str) -> list["_Record"]:
        return [_Record(fields, self._file) for fields in self.get(key, list, [])]


def read_code_object(data: bytes, name: str = "the code object") -> CodeObject:
    """Read a code object of version 4 or later, or a bundle of one. `name` is for errors."""
    if b".target sm_" in data[:512]:
        raise InputError(f"{name} is PTX, not an AMD code object", fix="read it as text")
    metadata = _metadata(ElfFile(bundles.single_code_object(data, name), name))
    version = metadata.get("amdhsa.version", list)
    if version[:1] != [_METADATA_MAJOR] or version == [_METADATA_MAJOR, 0]:
        raise InputError(
            f"{name} has metadata of version {version[:2]}; rocke reads 1.1 and later 1.x",
            fix="build it with -mcode-object-version=4, 5 or 6",
        )
    target_id = bundles.target_id_of(metadata.get("amdhsa.target", str))
    if not target_id:
        raise damaged(name, "corrupt: its metadata names no target")
    return CodeObject(target_id, tuple(map(_kernel, metadata.records("amdhsa.kernels"))))


def read_code_objects(data: bytes, name: str) -> list[CodeObject]:
    """As `read_code_object`, for a bundle of any number of targets too."""
    entries = bundles.unpack_bundle(data, name).values() if bundles.is_bundle(data) else [data]
    return [read_code_object(entry, name) for entry in entries]


def without_fixed_xnack(binary: bytes, target: "ArchTarget") -> bytes:
    """Marks code "XNACK any", as LLVM 23 does, where it says "on" and the target has no switch.

    LLVM's main branch says "on" for gfx1250, and ROCr then finds no such processor.
    """
    (flags,) = _FLAGS.unpack_from(binary, _FLAGS_OFFSET)
    if "xnack" in target.id_features or (flags & _XNACK_FIELD) != _XNACK_ON:
        return binary
    marked = bytearray(binary)
    _FLAGS.pack_into(marked, _FLAGS_OFFSET, (flags & ~_XNACK_FIELD) | _XNACK_ANY)
    return bytes(marked)


def _metadata(file: ElfFile) -> _Record:
    import msgpack

    for owner, kind, content in file.notes():
        if (owner, kind) == _METADATA_NOTE:
            try:
                fields = msgpack.unpackb(content, unicode_errors="replace")
            except (ValueError, msgpack.UnpackException):
                raise damaged(file.name, "corrupt: its metadata is not MessagePack") from None
            return _Record(fields, file.name)
    raise InputError(
        f"{file.name} has no AMDGPU metadata note",
        fix="give a code object of version 4 or later, built for amdgcn-amd-amdhsa",
    )


def _kernel(record: _Record) -> KernelInfo:
    return KernelInfo(
        name=record.get(".name", str),
        symbol=record.get(".symbol", str),
        arguments=tuple(map(_argument, record.records(".args"))),
        kernarg_bytes=record.count(".kernarg_segment_size"),
        vgprs=record.count(".vgpr_count"),
        agprs=record.count(".agpr_count", 0),
        sgprs=record.count(".sgpr_count"),
        lds_bytes=record.count(".group_segment_fixed_size"),
        scratch_bytes=record.count(".private_segment_fixed_size"),
        vgpr_spills=record.count(".vgpr_spill_count", 0),
        sgpr_spills=record.count(".sgpr_spill_count", 0),
        wave_size=record.count(".wavefront_size", minimum=1),
        max_threads=record.count(".max_flat_workgroup_size", minimum=1),
    )


def _argument(record: _Record) -> ArgumentInfo:
    return ArgumentInfo(
        name=record.get(".name", str, ""),
        offset=record.count(".offset"),
        size=record.count(".size"),
        kind=record.get(".value_kind", str),
    )
