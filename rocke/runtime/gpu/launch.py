"""Launches on a GPU: in general, and again for torch tensors like those of an earlier launch."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

from rocke.catalog import ArchTarget
from rocke.catalog.target import targets_for
from rocke.dtypes import DType
from rocke.errors import CompileError, ContractError
from rocke.formats import ScaledTensor
from rocke.formats.arrays import is_torch
from rocke.integers import align_up
from rocke.ir.abi import Slot
from rocke.ir.lane import TensorMap
from rocke.ir.types import TileType
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import Memory
from rocke.runtime.compiled import Build
from rocke.runtime.gpu.devices import current_stream, torch_stream_reader
from rocke.runtime.gpu.driver import Gpu
from rocke.runtime.gpu.geometry import MAP_BYTES
from rocke.runtime.gpu.host_copies import copied_to
from rocke.runtime.gpu.tensor_maps import geometry
from rocke.runtime.launch import Counts, Grid, Repeat, scalar, slot_value
from rocke.toolchain import KernelInfo

if TYPE_CHECKING:
    from rocke.runtime.gpu.cuda import CudaGpu

_Reader = Callable[[Any], Any]
# Narrower numbers travel as their bits in an i32.
_STRUCT_CODES = {
    DType.I64: "q",
    DType.U64: "Q",
    DType.U32: "I",
    DType.FP32: "f",
    DType.TF32: "f",
    DType.FP64: "d",
}
_SURELY_FINITE_IN_FP32 = 3e38
_MAX_CACHED_ADDRESSES = 256


def _can_run(gpu: Gpu, target: ArchTarget) -> bool:
    """Whether a GPU runs a target's code. A feature left unnamed may be on or off."""
    processor, *switches = target.target_id.split(":")
    own_processor, *own_switches = gpu.target.target_id.split(":")
    return processor in targets_for(own_processor) and set(switches) <= set(own_switches)


def check_target(target: ArchTarget, gpu: Gpu) -> None:
    if not _can_run(gpu, target):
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
        self._gpu = gpu
        self._slots = slots
        self._written = written
        self._maps = build.tensor_maps
        kernel = build.resources
        with gpu.current():
            function = gpu.function(build.binary, kernel)
            if self._maps:
                self._spare = cast("CudaGpu", gpu).spare_addresses
        self._name = kernel.name
        self._launcher = gpu.launcher(function, kernel, *_layout(slots, kernel, len(self._maps)))

    def _launch(self, counts: Counts, values: Sequence[Any], stream: int) -> None:
        if status := self._launcher(counts, values, stream):
            raise self._gpu.driver.failure("launch", status, f" for {self._name} on {self._gpu}")

    def run(self, counts: Counts, arguments: Mapping[str, Argument]) -> None:
        """Launch on the first stream that an array names, in order with the other arrays'."""
        gpu = self._gpu
        stream, *others = _streams(arguments) or [current_stream(gpu)]
        with gpu.current(), copied_to(gpu, arguments, self._written, stream) as on_gpu:
            values = self._values(on_gpu)
            for other in others:
                gpu.order(other, stream)
            self._launch(counts, values, stream)
            for other in others:
                gpu.order(stream, other)

    @contextmanager
    def prepared(
        self, counts: Counts, arguments: Mapping[str, Argument]
    ) -> Iterator[Callable[[], None]]:
        """Yield a function that only launches, on the stream that `time_launch` watches."""
        gpu = self._gpu
        stream = current_stream(self._gpu)
        with gpu.current(), copied_to(gpu, arguments, (), stream) as on_gpu:
            for other in _streams(arguments):
                gpu.order(other, stream)
            launch = partial(self._launch, counts, self._values(on_gpu), stream)
            yield (lambda: None) if 0 in counts else launch
            gpu.synchronize(stream)

    def _values(self, arguments: Mapping[str, Argument]) -> list[Any]:
        flat = [slot_value(slot, arguments[slot.parameter]) for slot in self._slots]
        values = [each.address if isinstance(each, Memory) else each.item() for each in flat]
        for map in self._maps:
            argument = arguments[map.tensor]
            values.append(self._encoder(map, argument)(argument.memrefs[map.part].address))
        return values

    def _encoder(self, map: TensorMap, argument: Argument) -> Callable[[int], bytes]:
        """Make a function from a memref's address to its encoded tensor map."""
        shape = geometry(map, argument)
        encode = cast("CudaGpu", self._gpu).encode_map
        if 0 not in shape.dims:
            return partial(encode, shape)
        address = self._spare.writable if map.tensor in self._written else self._spare.zeros
        empty = encode(shape.of_one_element(), address)
        return lambda _: empty

    def repeat(
        self,
        arguments: Mapping[str, Argument],
        given: Sequence[Any],
        positions: Mapping[str, int],
        count: Callable[[Grid], Counts],
    ) -> Repeat | None:
        """Make a quick launch for values with the signatures of `given`, if its arrays are torch's.

        `positions` says where each parameter is in `given`. A number that has none stays as it is.
        """
        if not any(argument.memrefs for argument in arguments.values()) or not all(
            name in positions and memory.device and is_torch(memory.array)
            for name, argument in arguments.items()
            for memory in argument.memrefs.values()
        ):
            return None
        readers: list[tuple[int, int, _Reader]] = []
        for position, slot in enumerate(self._slots):
            if slot.parameter in positions and slot.role not in ("size", "stride"):
                place = positions[slot.parameter]
                readers.append((position, place, _reader(slot, given[place])))
        pointers = {
            (s.parameter, s.part): at for at, s in enumerate(self._slots) if s.role == "pointer"
        }
        encoders = []
        for position, map in enumerate(self._maps, len(self._slots)):
            # By address alone, which spares hashing the geometry.
            encode = lru_cache(_MAX_CACHED_ADDRESSES)(self._encoder(map, arguments[map.tensor]))
            encoders.append((position, pointers[map.tensor, map.part], encode))
        template = self._values(arguments)
        launcher = self._launcher
        gpu = self._gpu
        # With one GPU a launch cannot stray to another; a thread with no context gets an error.
        is_only_gpu = gpu.driver.count == 1
        stream_of = torch_stream_reader()
        index = gpu.index
        is_current = gpu.is_current

        def again(grid: Grid, given: Sequence[Any]) -> None:
            counts = count(grid)
            values = template.copy()
            if 0 in counts:
                return
            for position, place, read in readers:
                values[position] = read(given[place])
            for position, pointer, encode in encoders:
                values[position] = encode(values[pointer])
            stream = stream_of(index)
            if not (is_only_gpu or is_current()) or launcher(counts, values, stream):
                with gpu.current():
                    self._launch(counts, values, stream)

        return again


def _streams(arguments: Mapping[str, Argument]) -> list[int]:
    named = (memory.stream for each in arguments.values() for memory in each.memrefs.values())
    return list(dict.fromkeys(stream for stream in named if stream is not None))


def _address_reader(example: Any, part: str) -> _Reader:
    if not isinstance(example, ScaledTensor):
        return cast(_Reader, sys.modules["torch"].Tensor.data_ptr)
    return (lambda x: x.data.data_ptr()) if part == "data" else (lambda x: x.scales.data_ptr())


def _reader(slot: Slot, example: Any) -> _Reader:
    if not isinstance(slot.type, TileType):
        return _address_reader(example, slot.part)
    if slot.role == "tensor_scale":
        return attrgetter("tensor_scale")
    dtype = slot.type.dtype
    if dtype.is_integer and dtype.bits >= 32:
        return int
    if dtype is DType.FP32 and type(example) is float:
        top = _SURELY_FINITE_IN_FP32
        return lambda x: x if -top < x < top else scalar(x, dtype).item()
    return lambda x: scalar(x.item() if hasattr(x, "item") else x, dtype).item()
