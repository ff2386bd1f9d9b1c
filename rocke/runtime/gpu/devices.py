"""Finds and opens the machine's GPUs. No driver is loaded until one is asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

from rocke.catalog import ArchTarget
from rocke.catalog.target import typical_card
from rocke.errors import DeviceError, InputError, did_you_mean

if TYPE_CHECKING:
    from rocke.runtime.gpu.driver import Driver, Gpu

GPU_KINDS = ("cuda", "hip")
DEVICES = ("sim", *GPU_KINDS)


class Device(NamedTuple):
    """Names a GPU."""

    kind: str
    """Either "hip" or "cuda"."""
    ordinal: int

    def __str__(self) -> str:
        return f"{self.kind} device {self.ordinal}"


_drivers: dict[str, Driver] = {}


def driver(kind: str) -> Driver:
    """The loaded library for "hip" or "cuda"."""
    known = _drivers.get(kind)
    if known is None or known.is_superseded():
        from rocke.runtime.gpu.cuda import CudaDriver
        from rocke.runtime.gpu.hip import HipDriver

        opened = CudaDriver() if kind == "cuda" else HipDriver()
        if _drivers.get(kind) is known:  # or else another thread was first
            _drivers[kind] = opened
    return _drivers[kind]


def check_device(device: object) -> None:
    if device is not None and not (isinstance(device, str) and device in DEVICES):
        raise InputError(f"unknown device {device!r}", fix=did_you_mean(str(device), DEVICES))


def _torch_uses(kind: str) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return False
    return kind == ("hip" if torch.version.hip else "cuda")


def open_gpu(device: str | Device) -> Gpu:
    """Open a GPU. A kind alone means the current device of that kind."""
    if isinstance(device, tuple):
        kind, ordinal = device
        return driver(kind).gpu(ordinal)
    if device not in GPU_KINDS:
        raise DeviceError(f"device={device!r} is not a GPU", fix='use "hip" or "cuda"')
    # torch tells the driver of a change of device only when it next needs to.
    index = sys.modules["torch"].cuda.current_device() if _torch_uses(device) else None
    return driver(device).gpu(index)


def find_gpu() -> Gpu | None:
    """The current device of the first runtime that has one."""
    for kind in GPU_KINDS:
        with suppress(DeviceError):
            return open_gpu(kind)
    return None


def owner_of(address: int) -> Device:
    """The GPU that holds an address, for arrays that do not say."""
    gpu = find_gpu()
    if gpu is None:
        raise DeviceError(
            "the array is on a GPU, but neither the CUDA driver nor the HIP runtime finds one",
            fix="`rocke selftest` says why",
        )
    return Device(gpu.kind, gpu.driver.owner_index(address) if address else gpu.index)


def torch_stream_reader() -> Callable[[int], int]:
    """A function from a GPU's number to the handle of torch's current stream there."""
    torch = sys.modules["torch"]
    # The public way makes a Stream object, which takes longer than all the rest of a launch.
    raw: Callable[[int], int] | None = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda index: int(torch.cuda.current_stream(index).cuda_stream))


def current_stream(gpu: Gpu) -> int:
    """The stream for a call whose arrays name none: torch's current one, or else the default."""
    return torch_stream_reader()(gpu.index) if _torch_uses(gpu.kind) else 0


def compute_units(target: ArchTarget, device: str | Device | None = None) -> int:
    """Count a GPU's compute units; for None or "sim", those of the target's typical card."""
    if device is None or device == "sim":
        return typical_card(target.gfx).compute_units
    return open_gpu(device).compute_units


def time_launch(
    function: Callable[[], object],
    device: str | Device,
    repeats: int = 9,
    before: Callable[[], object] = lambda: None,
) -> float:
    """The median seconds that `function`'s work takes on the current stream, by events.

    It is called once more than `repeats`, first, so that compiling and loading do not count.
    Nor does the work of `before`, which precedes each timed call.
    """
    gpu = open_gpu(device)
    function()
    stream = current_stream(gpu)
    with gpu.current(), ExitStack() as stack:
        spans = [[stack.enter_context(gpu.event()) for _ in range(2)] for _ in range(repeats)]
        # Nothing waits until all are queued, so the host's time hides behind the GPU's.
        for start, end in spans:
            before()
            gpu.record(start, stream)
            function()
            gpu.record(end, stream)
        return sorted(gpu.seconds_between(*span) for span in spans)[repeats // 2]
