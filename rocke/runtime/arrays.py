"""Where an array's elements are, whichever library made it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rocke.dtypes import DType, normalize_dtype
from rocke.errors import ContractError
from rocke.formats.arrays import host_array


class Memory(NamedTuple):
    """A strided array. In a spec, a size or stride that was only named is None."""

    dtype: DType
    shape: tuple[int | None, ...]
    strides_bytes: tuple[int | None, ...]
    address: int = 0
    writable: bool = True
    array: Any = None
    device: tuple[str, int] | None = None
    """The kind and number of the GPU that holds it; None on the host."""

    @property
    def item_bytes(self) -> int:
        return max(self.dtype.bits // 8, 1)


def memory_of(array: Any) -> Memory:
    host = host_array(array, "the simulator")
    if not host.dtype.isnative:
        raise ContractError(
            "its bytes are in the other order than the GPU's",
            fix='convert it with .astype(x.dtype.newbyteorder("="))',
        )
    if isinstance(array, np.ma.MaskedArray):
        raise ContractError("a kernel would ignore its mask", fix="pass its .filled()")
    address, read_only = host.__array_interface__["data"]
    return Memory(
        normalize_dtype(host.dtype), host.shape, host.strides, address, not read_only, host
    )
