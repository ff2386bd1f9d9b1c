"""How threads read or write a tile in LDS."""

from typing import NamedTuple

from rocke.catalog.memory import MemoryOp
from rocke.layout.thread import Bit, ThreadLayout


class Access(NamedTuple):
    addressed: ThreadLayout
    """The layout of the addresses; with a transposed read, not that of the result."""
    vector_bits: tuple[Bit, ...]
    """The bits of the elements that one thread gets from one address."""
    piece_bytes: int
    """How much of that vector one instruction moves."""
    transposed: MemoryOp | None = None
    matrices: MemoryOp | None = None
    """An instruction that moves 8x8 matrices, a word of each for a lane, a row at each address."""
