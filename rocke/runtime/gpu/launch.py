"""Loads a build on a GPU, and launches it on arrays of any kind."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

from rocke.catalog import ArchTarget
from rocke.catalog.target import targets_for
from rocke.dtypes import DType
from rocke.errors import CompileError, ContractError
from rocke.integers import align_up
from rocke.ir.abi import Slot
from rocke.ir.lane import TensorMap
from rocke.ir.types import TileType
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory
from rocke.runtime.compiled import Build
from rocke.runtime.gpu.devices import current_stream
from rocke.runtime.gpu.driver import Gpu
from rocke.runtime.gpu.geometry import MAP_BYTES, STRIDE_ALIGNMENT_BYTES
from rocke.runtime.gpu.host_copies import copied_to
from rocke.runtime.gpu.tensor_maps import geometry_reader
from rocke.runtime.launch import Counts, slot_value
from rocke.toolchain import KernelInfo

if TYPE_CHECKING:
    from rocke.runtime.gpu.cuda import CudaGpu

_MAX_CACHED_MAPS = 2048
# Narrower numbers travel as their bits in an i32.
_STRUCT_CODES = {
    DType.I64: "q",
    DType.U64: "Q",
    DType.U32: "I",
    DType.FP32: "f",
    DType.TF32: "f",
    DType.FP64: "d",
}


def can_run(gpu: Gpu, target: ArchTarget) -> bool:
    """Whether a GPU runs a target's code. A feature left unnamed may be on or off."""
    processor, *switches = target.target_id.split(":")
    own_processor, *own_switches = gpu.target.target_id.split(":")
    return processor in targets_for(own_processor) and set(switches) <= set(own_switches)


def check_target(target: ArchTarget, gpu: Gpu) -> None:
    if not can_run(gpu, target):
        raise ContractError(
            f"the kernel was built for {target.target_id}, but {gpu} takes code for"
            f" {gpu.target.target_id}",
            fix="leave target= out, and it is built for the GPU that runs it",
        )


def _struct_code(slot: Slot) -> str:
    return _STRUCT_CODES.get(slot.type.dtype, "i") if isinstance(slot.type, TileType) else "Q"


def _layout(
    slots: Sequence[Slot], kernel: KernelInfo, maps: int
) -> tuple[struct.Struct, list[int]]:
    """The arguments where the compiler put them, and each one's offset."""
    codes = [_struct_code(slot) for slot in slots]
    placed = kernel.arguments[: len(slots)]
    if [each.size for each in placed] != [struct.calcsize(f"<{code}") for code in codes]:
        raise CompileError(
            f"the compiler gave {kernel.name} other arguments than rocke passes",
            fix='use toolchain="builtin", and please report this',
        )
    offsets = [each.offset for each in placed]
    text = "<"
    end = 0
    for each, code in zip(placed, codes, strict=True):
        text += f"{each.offset - end}x{code}"
        end = each.offset + each.size
    for _ in range(maps):
        offset = align_up(end, MAP_BYTES)
        offsets.append(offset)
        text += f"{offset - end}x{MAP_BYTES}s"
        end = offset + MAP_BYTES
    return struct.Struct(text), offsets


class LoadedKernel:
    """A build on one GPU. A launch on GPU arrays neither allocates nor waits, as graphs need."""

    def __init__(
        self, gpu: Gpu, build: Build, slots: Sequence[Slot], written: Collection[str]
    ) -> None:
        self.gpu = gpu
        self.slots = slots
        self.written = written
        self.maps = build.tensor_maps
        kernel = build.resources
        with gpu.current():
            function = gpu.function(build.binary, kernel)
            self.encoders = [self._encoder(map) for map in self.maps]
        self.name = kernel.name
        self.launcher = gpu.launcher(function, kernel, *_layout(slots, kernel, len(self.maps)))

    def launch(self, counts: Counts, values: Sequence[Any], stream: int) -> None:
        if status := self.launcher(counts, values, stream):
            raise self.gpu.driver.failure("launch", status, f" for {self.name} on {self.gpu}")

    def run(self, counts: Counts, arguments: Mapping[str, Argument]) -> None:
        """Launch on the first stream that an array names, in order with the other arrays'."""
        gpu = self.gpu
        stream, *others = streams_of(arguments) or [current_stream(gpu)]
        with gpu.current(), copied_to(gpu, arguments, self.written, stream) as on_gpu:
            values = self.values(on_gpu)
            for other in others:
                gpu.order(other, stream)
            self.launch(counts, values, stream)
            for other in others:
                gpu.order(stream, other)

    def is_captured(self, arguments: Mapping[str, Argument]) -> bool:
        """Whether `run` would go into a graph."""
        return is_captured(self.gpu, arguments)

    @contextmanager
    def prepared(
        self, counts: Counts, arguments: Mapping[str, Argument]
    ) -> Iterator[Callable[[], None]]:
        """Yield a function that only launches, on the stream that `time_launch` watches."""
        gpu = self.gpu
        stream = current_stream(self.gpu)
        with gpu.current(), copied_to(gpu, arguments, (), stream) as on_gpu:
            for other in streams_of(arguments):
                gpu.order(other, stream)
            launch = partial(self.launch, counts, self.values(on_gpu), stream)
            yield (lambda: None) if 0 in counts else launch
            gpu.synchronize(stream)

    def values(self, arguments: Mapping[str, Argument]) -> list[Any]:
        flat = [slot_value(slot, arguments[slot.parameter]) for slot in self.slots]
        values = [each.address if isinstance(each, Memory) else each.item() for each in flat]
        for map, encode in zip(self.maps, self.encoders, strict=True):
            argument = arguments[map.tensor]
            memory = argument.memrefs[map.part]
            extents = memory.shape, memory.strides_bytes
            values.append(encode(memory.address, argument.shape, extents))
        return values

    def _encoder(self, map: TensorMap) -> Callable[[int, Any, Any], bytes]:
        """Make a function of an address, the tensor's sizes and the mapped array's extents."""
        gpu = cast("CudaGpu", self.gpu)
        read = geometry_reader(map)
        encode = gpu.map_encoder(map)
        spare = gpu.spare_addresses
        spare_address = spare.writable if map.tensor in self.written else spare.zeros

        @lru_cache(_MAX_CACHED_MAPS)
        def encoded(address: int, sizes: Any, extents: Any) -> bytes:
            dims, strides = read(address, sizes, extents)
            if 0 in dims:  # The driver takes no size of 0, so one element stands in.
                return encode(
                    spare_address, [1] * len(dims), [STRIDE_ALIGNMENT_BYTES] * len(strides)
                )
            return encode(address, dims, strides)

        return encoded


def is_captured(gpu: Gpu, arguments: Mapping[str, Argument]) -> bool:
    """Whether a launch with these arguments would go into a graph."""
    stream, *_ = streams_of(arguments) or [current_stream(gpu)]
    with gpu.current():
        return gpu.is_capturing(stream)


def streams_of(arguments: Mapping[str, Argument]) -> list[int]:
    """Those that the arrays are in use on."""
    named = (memory.stream for each in arguments.values() for memory in each.memrefs.values())
    return list(dict.fromkeys(stream for stream in named if stream is not None))
