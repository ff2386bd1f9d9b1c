"""Bytes that the simulator owns, for LDS and for the stack, which can also hold poison."""

import numpy as np

from rocke.sim.memory.global_memory import chunks, windows
from rocke.sim.values import Array, poison_or_none


class Scratch:
    """Flat bytes, each with its poison. Offsets must be in range already."""

    def __init__(self, size: int) -> None:
        self.raw_bytes = np.zeros(size, np.uint8)
        self._poison: Array | None = None

    def read(self, offsets: Array, size: int) -> tuple[Array, Array | None]:
        data = windows(self.raw_bytes, size)[offsets].view(np.uint8)
        if self._poison is None:
            return data, None
        return data, poison_or_none(self._poison[offsets + np.arange(size)])

    def write(self, offsets: Array, data: Array, poison: Array | None) -> None:
        size = data.shape[3]
        windows(self.raw_bytes, size)[offsets] = chunks(data)
        if poison is not None and self._poison is None:
            self._poison = np.zeros(self.raw_bytes.size, np.int32)
        if self._poison is not None:
            self._poison[offsets + np.arange(size)] = 0 if poison is None else poison
