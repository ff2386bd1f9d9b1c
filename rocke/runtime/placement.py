"""Decides where a call runs, from where its arrays are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rocke.errors import ContractError
from rocke.runtime.arguments import Argument
from rocke.runtime.gpu.devices import check_device, open_gpu

if TYPE_CHECKING:
    from rocke.runtime.gpu.driver import Gpu


def gpu_for(arguments: Mapping[str, Argument], device: str | None) -> Gpu | None:
    """The GPU on which a call with these arguments runs; None is the simulator."""
    check_device(device)
    if device == "sim":
        return None
    array_on = {
        memory.device: name if part == "data" else f"{name}.{part}"
        for name, argument in arguments.items()
        for part, memory in argument.memrefs.items()
        if memory.array is not None
    }
    gpus = [place for place in array_on if place is not None]
    if not gpus:
        return None if device is None else open_gpu(device)
    first = gpus[0]
    # Host arrays are copied to the GPU only if the caller names the device.
    is_split = len(gpus) > 1 or (device is None and None in array_on)
    if is_split or device not in (None, first.kind):
        where = ", ".join(f"{name} is on {place or 'the host'}" for place, name in array_on.items())
        if device:
            where += f", and device={device!r}"
        raise ContractError(
            f"a launch runs in one place, but {where}",
            fix=f"move them to one device; with device={first.kind!r}, host arrays are copied",
        )
    return open_gpu(first)
