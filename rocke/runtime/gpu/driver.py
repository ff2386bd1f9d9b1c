"""What the HIP runtime and the CUDA driver have in common, through ctypes.

The two offer the same calls under other names. No argument types are declared, since ctypes would
take longer to convert a launch's than the driver takes to launch. So a plain `int` is a C `int`,
and everything wider is passed as a ctypes object.
"""

from __future__ import annotations

import ctypes
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from struct import Struct
from typing import Any, ClassVar

from rocke.catalog import ArchTarget
from rocke.errors import DeviceError
from rocke.properties import cached_property
from rocke.toolchain import KernelInfo

EVENT_DISABLE_TIMING = 2
_NAME_BYTES = 256
_REPAIR = 'repair that installation (`ldd` lists what a library lacks), or use device="sim"'


class Driver(ABC):
    """One vendor's library, loaded and initialised."""

    kind: ClassVar[str]
    title: ClassVar[str]
    install: ClassVar[str]
    symbols: ClassVar[Mapping[str, str]]
    """The library's name for each call."""
    device_ordinal_attribute: ClassVar[int]
    """The pointer attribute that says which device holds an address."""

    def __init__(self) -> None:
        self.library, self._broken_copies = self._open()
        self._gpus: dict[int, Gpu] = {}
        if status := self.function("init")(0):
            raise self._no_gpu(self.error_name(status))
        self.count = self.number("device_count")
        if not self.count:
            raise self._no_gpu("it counts none")
        if self._broken_copies:
            warnings.warn(
                f"using {self.title} {self._fallback_note()}", RuntimeWarning, stacklevel=2
            )

    def _open(self) -> tuple[ctypes.CDLL, list[str]]:
        """The first library that loads, and what is wrong with each that is there before it."""
        absent: list[str] = []
        broken: list[str] = []
        for path in dict.fromkeys(self.library_paths()):
            try:
                return ctypes.CDLL(path), broken
            except OSError as error:
                # The loader says "No such file" of a missing dependency too, by that one's name.
                is_missing = path in str(error) and "No such file" in str(error)
                if is_missing and not os.path.lexists(path):
                    absent.append(str(error))
                else:
                    broken.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
        if broken:
            raise DeviceError(
                "\n    ".join([f"{self.title} cannot be loaded:", *broken]), fix=_REPAIR
            )
        raise DeviceError(
            f"{self.title} cannot be loaded: {absent[0]}",
            fix=f'{self.install}, or use device="sim"',
        )

    def _fallback_note(self) -> str:
        heading = f"{self.library._name}, since these cannot be loaded:"
        return "\n    ".join([heading, *self._broken_copies])

    def _no_gpu(self, cause: str) -> DeviceError:
        message = f"{self.title} finds no usable GPU ({cause})"
        if self._broken_copies:
            return DeviceError(f"{message}; it is {self._fallback_note()}", fix=_REPAIR)
        return DeviceError(
            message,
            fix=f"check the kernel driver, the rights to its device files and"
            f' {self.kind.upper()}_VISIBLE_DEVICES; or use device="sim". A process that forks after'
            " using a GPU leaves its child none",
        )

    def is_superseded(self) -> bool:
        """Whether another copy of the library must take over from this one."""
        return False

    def function(self, call: str) -> Any:
        try:
            return getattr(self.library, self.symbols[call])
        except AttributeError:
            raise DeviceError(
                f"{self.title} is too old: it has no {self.symbols[call]}", fix=self.install
            ) from None

    def call(self, call: str, *args: object) -> None:
        if status := self.function(call)(*args):
            raise self.failure(call, status)

    def number(self, call: str, *args: object) -> int:
        """Make a call that returns an `int` through its first argument."""
        result = c_int()
        self.call(call, byref(result), *args)
        return result.value

    def number_after(self, call: str, argument: object) -> int:
        """Make a call that returns an `int` through its second argument."""
        result = c_int()
        self.call(call, argument, byref(result))
        return result.value

    def handle(self, call: str, *args: object) -> c_void_p:
        """Make a call that returns a handle or an address through its first argument."""
        result = c_void_p()
        self.call(call, byref(result), *args)
        return result

    def failure(self, call: str, status: int, detail: str = "") -> DeviceError:
        return DeviceError(
            f"{self.symbols[call]} failed with {self.error_name(status)}{detail}",
            fix="a fault in an earlier kernel can surface in any later call; to find one, run the"
            ' kernel on host arrays with device="sim"',
        )

    def owner_index(self, address: int) -> int:
        """The number of the device that holds an address."""
        return self.number("pointer_attribute", self.device_ordinal_attribute, c_void_p(address))

    def gpu(self, index: int | None = None) -> Gpu:
        """Open the device of this number, or else this thread's current one."""
        index = self.current_index() if index is None else index
        if index not in self._gpus:
            if not 0 <= index < self.count:
                raise DeviceError(
                    f"there is no {self.kind} device {index}", fix=f"there are {self.count}"
                )
            self._gpus.setdefault(index, self._open_gpu(index))
        return self._gpus[index]

    @abstractmethod
    def library_paths(self) -> Sequence[str]: ...

    @abstractmethod
    def error_name(self, status: int) -> str: ...

    @abstractmethod
    def current_index(self) -> int: ...

    @abstractmethod
    def _open_gpu(self, index: int) -> Gpu: ...


Launcher = Callable[[tuple[int, int, int], Sequence[Any], int], int]
"""From a grid, the arguments' values and a stream to the call's status. Threads may share one."""


class Gpu(ABC):
    """One device. Calls that allocate, copy, load or wait must be inside `current()`."""

    compute_units: int
    is_current: Callable[[], bool]
    """Whether this thread's calls go to this device already."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver = driver
        self.kind = driver.kind
        self.index = index
        self.handle = driver.number("device", index)
        self._functions: dict[tuple[bytes, str], c_void_p] = {}

    def __str__(self) -> str:
        return f"{self.kind} device {self.index} ({self.name})"

    @cached_property
    def name(self) -> str:
        text = ctypes.create_string_buffer(_NAME_BYTES)
        self.driver.call("device_name", text, _NAME_BYTES, self.handle)
        return text.value.decode(errors="replace")

    @property
    @abstractmethod
    def target(self) -> ArchTarget:
        """The device's target, with every feature that it reports."""

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Send this thread's calls to this device, and afterwards to where they went before."""

    @abstractmethod
    def launcher(
        self, function: c_void_p, kernel: KernelInfo, layout: Struct, offsets: Sequence[int]
    ) -> Launcher:
        """Make a function that launches a kernel. `layout` packs its arguments at `offsets`."""

    @abstractmethod
    def _load(self, binary: bytes, kernel: KernelInfo) -> c_void_p: ...

    def function(self, binary: bytes, kernel: KernelInfo) -> c_void_p:
        """Load a kernel. It is never unloaded: a captured graph may launch it at any time."""
        key = binary, kernel.name
        if key not in self._functions:
            self._functions.setdefault(key, self._load(binary, kernel))
        return self._functions[key]

    def allocate(self, size_bytes: int) -> int:
        return self.driver.handle("allocate", c_size_t(size_bytes)).value or 0

    def free(self, address: int) -> None:
        # After a fault this fails too, and its error would hide the first.
        self.driver.function("free")(c_void_p(address))

    def copy_in(self, address: int, host_address: int, size_bytes: int) -> None:
        """Copy to the device. Other streams see the bytes only after `synchronize(0)`."""
        self.driver.call("copy_in", c_void_p(address), c_void_p(host_address), c_size_t(size_bytes))

    def copy_out(self, host_address: int, address: int, size_bytes: int) -> None:
        self.driver.call(
            "copy_out", c_void_p(host_address), c_void_p(address), c_size_t(size_bytes)
        )

    def copy(self, address: int, source: int, size_bytes: int, stream: int) -> None:
        """Queue a copy within the device."""
        self.driver.call(
            "copy", c_void_p(address), c_void_p(source), c_size_t(size_bytes), c_void_p(stream)
        )

    def clear(self, address: int, words: int, stream: int) -> None:
        """Queue a fill with zeros."""
        self.driver.call("fill", c_void_p(address), 0, c_size_t(words), c_void_p(stream))

    def is_capturing(self, stream: int) -> bool:
        """Whether a stream's launches go into a graph. The default stream's never do."""
        return stream != 0 and self.driver.number_after("is_capturing", c_void_p(stream)) != 0

    def synchronize(self, stream: int) -> None:
        self.driver.call("stream_synchronize", c_void_p(stream))

    @contextmanager
    def event(self, flags: int = 0) -> Iterator[c_void_p]:
        event = self.driver.handle("event_create", flags)
        try:
            yield event
        finally:
            self.driver.function("event_destroy")(event)

    def record(self, event: c_void_p, stream: int) -> None:
        self.driver.call("event_record", event, c_void_p(stream))

    def seconds_between(self, start: c_void_p, end: c_void_p) -> float:
        milliseconds = c_float()
        self.driver.call("event_synchronize", end)
        self.driver.call("event_elapsed", byref(milliseconds), start, end)
        return milliseconds.value / 1000

    def order(self, earlier: int, later: int) -> None:
        """Make one stream wait for what another holds now. The host does not wait."""
        with self.event(EVENT_DISABLE_TIMING) as event:
            self.record(event, earlier)
            self.driver.call("stream_wait", c_void_p(later), event, 0)
