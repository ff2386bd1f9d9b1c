"""What the parts of lowering share: the builder, the backend, and the map of LDS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rocke.catalog import ArchTarget
from rocke.catalog.errata import has_erratum
from rocke.catalog.target import is_nvidia
from rocke.catalog.timing import timing_of
from rocke.codegen.backends.amd import AmdBackend
from rocke.codegen.backends.base import Backend
from rocke.codegen.backends.nvidia import NvidiaBackend, run_ptx
from rocke.codegen.scheduling.freedom import Freedom
from rocke.codegen.tiles import Element, from_memory, memory_type, to_memory
from rocke.dtypes import DType
from rocke.errors import CompileError
from rocke.integers import align_up
from rocke.ir.lane import I32, LDS, STREAMING, VOID, Effect, LaneType, Node, Region, TensorMap
from rocke.ir.lane_builder import LaneBuilder
from rocke.ir.nodes import Op
from rocke.layout.shared import VECTOR_BYTES
from rocke.layout.thread import ThreadLayout
from rocke.passes.context import Context, LdsOverflowError

_SCRATCH_BYTES = 32 << 10
_MIN_SCRATCH_BYTES = 4 << 10


class State:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.target = context.target
        self.assumptions = context.assumptions
        self.b = LaneBuilder()
        backend = NvidiaBackend if is_nvidia(self.target) else AmdBackend
        self.backend: Backend = backend(self.b, context)
        self.tensor_maps: dict[TensorMap, Node] = {}
        self.thread = self.backend.thread
        # The first thread of this wave: as `thread`, for what only the wave's bits decide.
        self.first_thread = self.backend.uniform(self.thread)
        self.freedom = Freedom()
        self.is_beside_mmas = False  # Whether this is in a loop whose mmas could hide vector work.
        self.partial_sums: set[Op] = set()  # The mmas whose results are only scaled and added up.
        self.threads = context.threads  # With those of any loader waves.
        self.waves_per_eu = context.options.waves_per_eu
        self.pieces: set[Node] = set()  # What starts a piece of a partial sum, or is its result.
        self.widening: set[Region] = set()  # Where asynchronous mmas take operands as they come.
        self.is_in_loaders = False
        self.has_async_mmas = False
        self.sines_and_cosines: dict[Node, tuple[Node, Node]] = {}  # By angle.
        # The 16-bit floats that were cast from integers of up to a byte: each one's type, and the
        # step before its last, in which differences are exact and take fewer instructions.
        self.cast_integers: dict[tuple[DType, Element], tuple[DType, Element]] = {}
        self.lds_bytes = 0
        # With more than this, fewer workgroups would be resident than the registers are meant for.
        self.lds_share_bytes = self.target.lds_bytes
        self.loop_depth = 0
        self.has_written = False  # Whether a store comes earlier in the program.
        self.has_engine_stores = False  # Whether the copy engine stores any tile of the kernel.
        self.has_saturating_mode = False  # Whether conversions to 8 bits are set to saturate.
        self._leader: int | Node | None = None  # Set in code that only some waves run.
        self._live: dict[int, int] = {}

    def remark(self, cause: str, advice: str) -> None:
        self.context.remark(self.b.at, cause, advice)

    def has_erratum(self, name: str) -> bool:
        return has_erratum(self.target.gfx, name)

    def renew_thread(self) -> None:
        """Have what follows from the thread's number computed again, not kept in registers."""
        if self.backend.has_register_tuples:
            self.thread = self.b.effect("in_vector_register", I32, [self.thread], effect="pure")

    def coordinate(self, layout: ThreadLayout, axis: int, thread: Node | None = None) -> Node:
        """This thread's first coordinate along `axis`."""
        return self.b.spread(thread or self.thread, layout.weights(axis))

    def is_original(self, layout: ThreadLayout) -> Node:
        """Whether this thread is the first of those that hold copies of the same elements."""
        return self.b.compare("eq", self.b.integer("and", self.thread, layout.copies_mask), 0)

    def _top(self) -> int:
        return max((start + size for start, size in self._live.items()), default=0)

    def scratch_budget(self) -> int:
        """How much a temporary may take: it should fit, and not cost occupancy if it need not."""
        room = self.target.lds_bytes - self._top()
        if (share := self.lds_share_bytes - self._top()) >= _MIN_SCRATCH_BYTES:
            room = min(room, share)
        return min(room, max(self.lds_bytes - self._top(), _SCRATCH_BYTES))

    def room_bytes(self, needed_bytes: int, alignment_bytes: int) -> int:
        """How much can be allocated with as many workgroups resident as `needed_bytes` leaves."""
        target, start = self.target, align_up(self._top(), alignment_bytes)
        reserved = target.lds_bytes_per_cu - target.lds_bytes  # For each workgroup.
        least = max(self.lds_bytes, start + needed_bytes)
        workgroups = max(self.context.workgroups_in_lds(least + reserved), 1)
        return max(target.lds_bytes_per_cu // workgroups - reserved - start, 0)

    def allocate(
        self, size_bytes: int, alignment_bytes: int = VECTOR_BYTES, follows_barrier: bool = False
    ) -> int:
        """LDS above all that is live. If it was in use before, its readers finish first."""
        self.require_all_waves()
        start = align_up(self._top(), alignment_bytes)
        if start + size_bytes > self.target.lds_bytes:
            raise LdsOverflowError(
                f"this needs {start + size_bytes} bytes of LDS, and {self.target.gfx} has"
                f" {self.target.lds_bytes}",
                fix="use smaller tiles or fewer stages",
            )
        if (start < self.lds_bytes or self.loop_depth) and not follows_barrier:
            self.wait_for_staging()
            self.backend.barrier("lds")
        self._live[start] = size_bytes
        self.lds_bytes = max(self.lds_bytes, start + size_bytes)
        return start

    def wait_for_staging(self, pending: int = 0) -> None:
        """Wait until the engine has read this wave's stores from LDS, but for the last groups."""
        if self.has_engine_stores:
            run_ptx(self.b, f"cp.async.bulk.wait_group.read {pending};")

    def release(self, start: int) -> None:
        del self._live[start]

    @contextmanager
    def scratch(self, size_bytes: int, alignment_bytes: int = VECTOR_BYTES) -> Iterator[int]:
        start = self.allocate(size_bytes, alignment_bytes)
        yield start
        self.release(start)

    @contextmanager
    def led_by(self, thread: int | Node) -> Iterator[None]:
        """Around code that only some waves run, of which this is the first thread."""
        outer, self._leader = self._leader, thread
        yield
        self._leader = outer

    @contextmanager
    def beside_mmas(self, is_beside: bool) -> Iterator[None]:
        outer, self.is_beside_mmas = self.is_beside_mmas, is_beside
        yield
        self.is_beside_mmas = outer

    @property
    def unpacks_pairs(self) -> bool:
        """Whether packed fp32 would stall the mmas here."""
        return self.is_beside_mmas and _packing_stalls_mmas(self.target)

    def require_all_waves(self) -> None:
        if self._leader is not None:
            raise CompileError(
                "this needs a barrier, which the waves that skip it would never reach",
                fix="move it out of waves.only",
            )

    def by_one_thread(self, action: Callable[[], None], enabled: Node | None = None) -> None:
        is_first = self.b.compare("eq", self.thread, self._leader or 0)
        self.b.branch(self.b.all([is_first, enabled]) if enabled else is_first, action)

    def tensor_map(self, map: TensorMap) -> Node:
        if map not in self.tensor_maps:
            name = f"{map.tensor}_{map.part}_map"
            self.tensor_maps[map] = Node("parameter", LaneType("tensor_map"), attr=name)
        return self.tensor_maps[map]

    def lds_address(self, offset: Node) -> Node:
        """As a number, for instructions that take one."""
        return self.b.add(self.b.pure("lds_base", I32), offset)

    def lds_pointer(self, offset: Node) -> Node:
        """Made beside its use, so that its constant becomes the instruction's own offset."""
        base, constant = self.b.split(offset)
        if constant >= (1 << 31):
            base, constant = offset, 0
        far = constant & ~0xFFFF
        return self.b.effect("lds_pointer", LDS, [self.b.add(base, far)], constant - far, "wave")

    def load(self, pointer: Node, size_bytes: int, streaming: bool = False) -> Node:
        """An aligned load from LDS or global memory, zero-extended to whole words."""
        effect: Effect = "read" if pointer.type == LDS else "load"
        hint = STREAMING if streaming else None
        return from_memory(
            self.b, self.b.effect("load", memory_type(size_bytes), [pointer], hint, effect)
        )

    def store(self, pointer: Node, words: Node, size_bytes: int, streaming: bool = False) -> None:
        assert words.type.element == I32.element
        hint = STREAMING if streaming else None
        self.b.effect("store", VOID, [to_memory(self.b, words, size_bytes), pointer], hint)


@cache
def _packing_stalls_mmas(target: ArchTarget) -> bool:
    timing = timing_of(target)
    rate = timing.vector_rate("v_pk_fma_f32") if timing else None
    return rate is not None and rate.exclusive
