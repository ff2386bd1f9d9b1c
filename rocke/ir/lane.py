"""The lane IR: what one lane does, in machine types, with structured control flow.

Everything is decided by now. An emitter only spells each node.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rocke.errors import Location

if TYPE_CHECKING:
    from rocke.catalog import ArchTarget, MmaOp

ELEMENT_BITS = {
    "i1": 1,
    "i8": 8,
    "i16": 16,
    "i32": 32,
    "i64": 64,
    "f16": 16,
    "bf16": 16,
    "f32": 32,
    "f64": 64,
    "void": 0,
    "global": 64,
    "lds": 32,
    "buffer": 128,
    "tensor_map": 1024,
}


class LaneType(NamedTuple):
    element: str
    length: int = 1

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.element] * self.length

    @property
    def is_float(self) -> bool:
        return self.element in ("f16", "bf16", "f32", "f64")


VOID, I1, I16, I32, I64 = map(LaneType, ("void", "i1", "i16", "i32", "i64"))
F32, F64, GLOBAL, LDS, BUFFER = map(LaneType, ("f32", "f64", "global", "lds", "buffer"))

# As the `attr` of a bitcast to the same type: a hint, which an emitter may ignore.
IN_AGPRS = "agprs"


class Intrinsic(NamedTuple):
    """The `attr` of a "call" node: one function under its LLVM and its HIP name."""

    llvm: str
    hip: str
    hip_arguments: int | None = None  # How many of the arguments HIP takes, if not all.
    is_declared: bool = False  # HIP has no builtin, and declares the intrinsic of one argument.


class Assembly(NamedTuple):
    """The `attr` of an "assembly" node, as LLVM's inline assembly takes it."""

    text: str
    constraints: str


class MmaUse(NamedTuple):
    """The `attr` of an "mma" node, whose arguments are A, B, C and any two scales."""

    atom: MmaOp
    a_select: int = 0
    b_select: int = 0
    in_lds: tuple[bool, bool, bool] | None = None
    """Where B is in LDS: whether A is too, and whether each is transposed. The arguments are
    then C's registers one by one, A's or its descriptor, and B's descriptor."""


class Node:
    """One instruction and its result.

    `effect` says what may be done with it:
      pure     depends on its arguments alone
      wave     as pure, but involves other lanes
      read     reads LDS;  load: reads global memory;  copy: fills LDS that nothing reads yet
      ordered  must run, and keep its place
    """

    __slots__ = ("args", "at", "attr", "effect", "op", "region", "staged", "type", "zeros")

    def __init__(
        self,
        op: str,
        type: LaneType,
        args: Sequence[Node] = (),
        attr: Any = None,
        effect: str = "pure",
        at: Location | None = None,
    ) -> None:
        self.op, self.type, self.args, self.attr = op, type, tuple(args), attr
        self.effect, self.at = effect, at
        self.region: Region | None = None
        self.zeros = 0  # Low bits known to be zero.
        # Set on a pipelined trip's reads and copies, which never touch the same buffer.
        self.staged = False

    @property
    def constant(self) -> int | None:
        """The bits of a constant, or of each element of a constant vector."""
        return self.attr if self.op == "const" else None


class Region:
    """Straight-line nodes. A loop's region yields whether to go on, then its next parameters."""

    __slots__ = ("hoists", "nodes", "open", "parameters", "parent", "yields")

    def __init__(self, parent: Region | None = None, hoists: bool = False) -> None:
        self.parent, self.hoists, self.open = parent, hoists, True
        self.nodes: list[Node] = []
        self.parameters: list[Node] = []
        self.yields: list[Node] = []

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            if node.op in ("loop", "if"):
                for region in node.attr.regions:
                    yield from region.walk()


class Control(NamedTuple):
    """The `attr` of a "loop" (which runs at least once) or an "if" node."""

    regions: list[Region]
    results: list[Node]


class TensorMap(NamedTuple):
    """A description of a memref for the copy engine, which the host encodes and passes by value.

    `axes` and `box` run from the innermost axis outwards. With `packed_bits`, that axis counts the
    whole bytes of its elements.
    """

    tensor: str
    part: str
    element_bytes: int
    axes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    packed_bits: int


class CopyBounds(NamedTuple):
    """How many of a wave's copies to LDS its kernel's buffers have room for.

    A copy is unpublished from its start until the first barrier after its wait.
    """

    at_reads: int = 0
    """The most that may be unpublished while LDS is read: those for later iterations."""
    at_peak: int = 0
    """The most that may be unpublished at any time."""
    pipelines: int = 0
    """How many loops prefetch with copies."""


class LaneKernel(NamedTuple):
    """Each parameter's `attr` is its name."""

    name: str
    target: ArchTarget
    body: Region
    threads: int
    lds_bytes: int
    waves_per_eu: int | None
    accumulators_in_agprs: bool
    at: Location | None
    tensor_maps: tuple[TensorMap, ...]
    copy_bounds: CopyBounds


def signed(bits: int, type: LaneType) -> int:
    width = ELEMENT_BITS[type.element]
    return bits - (bits >> width - 1 << width)


def remove_dead_nodes(body: Region) -> None:
    live: set[Node] = set()

    def sweep(region: Region) -> None:
        live.update(region.yields)
        kept = []
        for node in reversed(region.nodes):
            if node in live or node.effect in ("ordered", "copy"):
                kept.append(node)
                live.update(node.args)
                for inner in node.attr.regions if node.op in ("loop", "if") else ():
                    sweep(inner)
        region.nodes = kept[::-1]

    sweep(body)
