"""Bytes that the simulator owns, for LDS and for stack slots, which can also hold poison."""

import numpy as np

from rocke.sim.memory.global_memory import chunks, windows
from rocke.sim.values import Array, unless_clean


class Scratch:
    """Offsets must be in range already. Poison has one entry for each byte."""

    def __init__(self, size: int) -> None:
        self.octets = np.zeros(size, np.uint8)
        self._poison: Array | None = None

    def read(self, offsets: Array, size: int) -> tuple[Array, Array | None]:
        data = windows(self.octets, size)[offsets].view(np.uint8)
        if self._poison is None:
            return data, None
        return data, unless_clean(self._poison[offsets + np.arange(size)])

    def write(self, offsets: Array, data: Array, poison: Array | None) -> None:
        size = data.shape[3]
        windows(self.octets, size)[offsets] = chunks(data)
        if poison is not None and self._poison is None:
            self._poison = np.zeros(self.octets.size, np.int32)
        if self._poison is not None:
            self._poison[offsets + np.arange(size)] = 0 if poison is None else poison
