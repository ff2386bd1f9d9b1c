"""Finds the GPU that a call means, and says what it is and how long a launch takes on it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import TYPE_CHECKING

from rocke.catalog import ArchTarget
from rocke.errors import ContractError, DeviceError, InputError, did_you_mean
from rocke.runtime.arrays import Device, torch_stream_reader

if TYPE_CHECKING:
    from rocke.runtime.arguments import Argument
    from rocke.runtime.gpu.driver import Driver, Gpu

GPU_KINDS = ("cuda", "hip")
DEVICES = ("sim", *GPU_KINDS)

# As the runtime counts them on the MI100, one die of the MI250X, the MI300X, the MI355X, the
# RX 7900 XTX, the RX 9070 XT and the H100 SXM. On RDNA it counts workgroup processors.
_TYPICAL_COMPUTE_UNITS = {
    "gfx908": 120,
    "gfx90a": 110,
    "gfx942": 304,
    "gfx950": 256,
    "gfx1100": 48,
    "gfx1201": 32,
    "sm_90": 132,
}
_ASSUMED_COMPUTE_UNITS = 256

_drivers: dict[str, Driver] = {}


def driver(kind: str) -> Driver:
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
    """A kind alone means the current device of that kind."""
    if isinstance(device, tuple):
        return driver(device[0]).gpu(device[1])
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
    from ctypes import c_void_p

    from rocke.runtime.gpu.cuda import CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    from rocke.runtime.gpu.hip import HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL

    if (gpu := find_gpu()) is None:
        raise DeviceError(
            "the array is on a GPU, but neither the CUDA driver nor the HIP runtime finds one",
            fix="`rocke selftest` says why",
        )
    if not address:
        return gpu.kind, gpu.index
    is_cuda = gpu.kind == "cuda"
    ordinal = (
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL if is_cuda else HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    )
    return gpu.kind, gpu.driver.number("pointer_attribute", ordinal, c_void_p(address))


def gpu_for(arguments: Mapping[str, Argument], device: str | None) -> Gpu | None:
    """Where a call with these arguments runs; None is the simulator."""
    check_device(device)
    places = {
        memory.device: name if part == "data" else f"{name}.{part}"
        for name, argument in arguments.items()
        for part, memory in argument.memrefs.items()
        if memory.array is not None
    }
    gpus = [place for place in places if place]
    if device == "sim" or not gpus:
        return None if device in (None, "sim") else open_gpu(str(device))
    if len(gpus) > 1 or (device is None and None in places) or device not in (None, gpus[0][0]):
        where = ", ".join(
            f"{name} is on {f'{place[0]} device {place[1]}' if place else 'the host'}"
            for place, name in places.items()
        )
        raise ContractError(
            f"a launch runs in one place, but {where}" + f", and device={device!r}" * bool(device),
            fix=f"move them to one device; with device={gpus[0][0]!r}, host arrays are copied",
        )
    return open_gpu(gpus[0])


def current_stream(gpu: Gpu) -> int:
    """For calls whose arrays name no stream."""
    return torch_stream_reader()(gpu.index) if _torch_uses(gpu.kind) else 0


def compute_units(target: ArchTarget, device: str | Device | None = None) -> int:
    """The count on a GPU. For None or "sim", that of a typical card of the target."""
    if device is None or device == "sim":
        return _TYPICAL_COMPUTE_UNITS.get(target.gfx, _ASSUMED_COMPUTE_UNITS)
    return open_gpu(device).compute_units


def time_launch(function: Callable[[], object], device: str | Device, repeats: int = 9) -> float:
    """The median seconds that `function`'s work takes on the current stream, by events.

    It is called once more than `repeats`, first, so that compiling and loading do not count.
    """
    gpu = open_gpu(device)
    function()
    stream = current_stream(gpu)
    with gpu.current(), ExitStack() as stack:
        events = [stack.enter_context(gpu.event()) for _ in range(repeats + 1)]
        # Nothing waits until all are queued, so the host's time hides behind the GPU's.
        gpu.record(events[0], stream)
        for event in events[1:]:
            function()
            gpu.record(event, stream)
        return sorted(gpu.seconds_between(*pair) for pair in pairwise(events))[repeats // 2]
