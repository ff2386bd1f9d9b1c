"""What lowering needs of a vendor. Whatever only some targets have is chosen by the catalog."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Literal, Protocol

from rocke.ir.lane import Node
from rocke.ir.lane_builder import Term

Space = Literal["lds", "all"]


class Backend(Protocol):
    thread: Node
    """This thread's number in its workgroup."""
    has_register_tuples: bool
    """Whether instructions need their operands in neighbouring registers."""

    def workgroup(self, axis: int) -> Node: ...

    def workgroups(self, axis: int) -> Node:
        """Their number along an axis of the grid."""

    def uniform(self, word: Node) -> Node:
        """A word that every lane agrees on, so that the compiler knows it too."""

    def exchange(self, word: Node, mask: int) -> Node:
        """The word of the lane whose number differs from this one's by `mask`, for any mask."""

    def read_lane(self, word: Node, lane: int) -> Node:
        """The word of one lane."""

    def for_wave(self, condition: Node) -> Node:
        """The condition that is cheapest to branch on, of those that hold wherever this does."""

    def approximate(self, name: str, x: Node) -> Node:
        """The hardware's "exp2", "log2" or "rcp": good to an ulp, and blind to subnormals."""

    def permute_bytes(self, high: Term, low: Term, selectors: Term) -> Node:
        """Each byte of `selectors`, 0 to 7, picks a byte of `high`:`low`."""

    def lookup_nibbles(self, table_high: Term, table_low: Term, word: Node) -> tuple[Node, Node]:
        """The table's bytes for the eight codes, 0 to 7, in the nibbles of `word`."""

    def exact_fp16_pair(self, low: Node, high: Node) -> Node:
        """Two f32 that fp16 holds exactly, as a pair of fp16."""

    def barrier(self, space: Space, keeps_copies: bool = False) -> None:
        """Order the workgroup's accesses. With `keeps_copies`, copies in flight stay so."""

    def finish_global_accesses(self) -> None:
        """Before a barrier beside which one thread orders all the others' accesses for the GPU."""

    def publish_stores(self, global_too: bool = False) -> None:
        """Before a barrier: let units with another path to memory see this thread's stores."""

    def set_priority(self, level: int) -> None: ...

    def iteration(self) -> AbstractContextManager[None]:
        """To be entered around the body of each loop."""

    def scheduling_fence(self) -> list[Node]:
        """Nodes that the compiler moves nothing across, for the caller to place."""
