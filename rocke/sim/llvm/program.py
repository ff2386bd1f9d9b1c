"""One LLVM kernel as the parser leaves it: types, operands, instructions and blocks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from rocke.integers import align_up, ceil_div
from rocke.properties import cached_property
from rocke.sim.llvm.metadata import Metadata

FLAT, GLOBAL, LDS, CONSTANT, PRIVATE, RESOURCE = 0, 1, 3, 4, 5, 8


@dataclass(frozen=True, eq=False)
class Type:
    """An interned LLVM type. A vector has its element's `kind`, `bits` and `dtype`."""

    name: str
    kind: Literal["int", "float", "ptr", "struct", "array", "void"]
    bits: int = 0
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.uint8))
    length: int = 1
    space: int = 0
    members: tuple[Type, ...] = ()
    packed: bool = False

    def __str__(self) -> str:
        return self.name

    @cached_property
    def stored_bytes(self) -> int:
        if self.kind == "array":
            return self.length * self.members[0].pitch_bytes
        if self.kind == "struct":
            return align_up(self.member_offsets[-1], self.alignment)
        return ceil_div(self.bits * self.length, 8)

    @cached_property
    def alignment(self) -> int:
        if self.kind in ("array", "struct"):
            return 1 if self.packed else max((m.alignment for m in self.members), default=1)
        natural = 1 << max(self.stored_bytes - 1, 0).bit_length()
        return natural if self.members else min(natural, 8)

    @cached_property
    def pitch_bytes(self) -> int:
        """The distance between neighbours in an array."""
        return align_up(self.stored_bytes, self.alignment)

    @cached_property
    def member_offsets(self) -> tuple[int, ...]:
        """Where each field of a struct starts, and then where the last one ends."""
        offsets = []
        end = 0
        for member in self.members:
            offsets.append(end if self.packed else align_up(end, member.alignment))
            end = offsets[-1] + member.pitch_bytes
        return (*offsets, end)


@cache
def integer(bits: int) -> Type:
    """An integer type, held unsigned in the next container up or, past 64 bits, as Python ints."""
    containers = ((1, "?"), (8, "u1"), (16, "u2"), (32, "u4"), (64, "u8"))
    dtype = next((code for width, code in containers if bits <= width), "O")
    return Type(f"i{bits}", "int", bits, np.dtype(dtype))


@cache
def pointer(space: int) -> Type:
    held = integer(32 if space in (LDS, PRIVATE) else 64)
    name = f"ptr addrspace({space})" if space else "ptr"
    return Type(name, "ptr", held.bits, held.dtype, space=space)


@cache
def vector(length: int, of: Type) -> Type:
    return Type(
        f"<{length} x {of}>",
        kind=of.kind,
        bits=of.bits,
        dtype=of.dtype,
        length=length,
        space=of.space,
        members=(of,),
    )


@cache
def array(length: int, of: Type) -> Type:
    return Type(f"[{length} x {of}]", "array", length=length, members=(of,))


@cache
def struct(members: tuple[Type, ...], packed: bool) -> Type:
    return Type(f"{{ {', '.join(map(str, members))} }}", "struct", members=members, packed=packed)


VOID = Type("void", "void")
HALF = Type("half", "float", 16, np.dtype(np.float16))
BFLOAT = Type("bfloat", "float", 16, np.dtype(ml_dtypes.bfloat16))
FLOAT = Type("float", "float", 32, np.dtype(np.float32))
DOUBLE = Type("double", "float", 64, np.dtype(np.float64))

# A name ("%x", "@g", "!3") or keyword, a number's bits, the members of an aggregate, the bytes
# of a string, or a constant expression.
Term: TypeAlias = "str | int | tuple[Operand, ...] | bytes | Instruction"


class Operand(NamedTuple):
    type: Type
    term: Term

    @property
    def local(self) -> str | None:
        """The name of the argument or instruction result that this is, unless it is constant."""
        term = self.term
        return term if isinstance(term, str) and term[0] == "%" else None


@dataclass(slots=True, eq=False)
class Instruction:
    """One LLVM instruction. `detail` is the callee, predicate, atomic operation or fence scope."""

    opcode: str
    result: str | None = None
    type: Type = VOID
    operands: tuple[Operand, ...] = ()
    flags: tuple[str, ...] = ()
    detail: str = ""
    labels: tuple[str, ...] = ()
    indices: tuple[int, ...] = ()
    pointee: Type = VOID
    align: int = 1
    attachments: str = ""


@dataclass(frozen=True)
class Global:
    type: Type
    space: int
    align: int
    initializer: Operand | None


@dataclass(frozen=True, eq=False)
class Program:
    """A parsed kernel, ready for any number of launches."""

    name: str
    parameters: tuple[Operand, ...]
    blocks: Mapping[str, list[Instruction]] = field(repr=False)
    globals: Mapping[str, Global] = field(repr=False)
    metadata: Metadata = field(repr=False)
    max_threads: int
    convention: str = "amdgpu_kernel"
    exact_threads: bool = False
    """Whether a launch must have `max_threads`, and no fewer."""
    resident_groups: int = 1
    """How many workgroups must fit a compute unit at once, which bounds their registers."""
    tensor_map_parameters: frozenset[str] = frozenset()
    """Those that hold 128 aligned bytes by value, as constants of the grid."""
    decoded: dict[object, Any] = field(default_factory=dict, repr=False)
    """Its closures for each target that it has been launched on."""
