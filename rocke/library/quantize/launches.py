"""Launches of the kernels that walk a tensor tile by tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.formats import BlockFormat, ScaledTensor, ScaleLayout
from rocke.formats.block import element_of
from rocke.formats.tensor import assembled
from rocke.jit.bound import bound
from rocke.jit.kernel import Kernel
from rocke.library.quantize.tiles import Tiling, grid_for
from rocke.runtime.arrays import memory_of
from rocke.runtime.launch import Repeat


class Where(NamedTuple):
    target: ArchTarget
    device: str | None


class Launch:
    """Serves arguments of the same signatures, time after time.

    `counts` overrides the tiles down and across a matrix. The first is the kernel's last argument.
    """

    def __init__(
        self,
        kernel: Kernel,
        tiling: Tiling,
        shape: Sequence[int],
        where: Where,
        counts: tuple[int, int] | None = None,
        **constants: Any,
    ) -> None:
        self._down, self.across = counts or tiling.counts(shape)
        self.strips = tiling.matrices(shape) * self._down
        self.grid = grid_for(self.across, self.strips)
        self._kernel = bound(
            kernel, TILING=tiling, waves=tiling.waves, target=where.target, **constants
        )
        self._device = where.device
        self._repeat: Repeat | None = None

    def __call__(self, *arguments: Any) -> None:
        arguments += (self._down,)
        if repeat := self._repeat:
            repeat(self.grid, arguments)
        else:
            self._repeat = self._kernel.launch(self.grid, arguments, self._device)


def strides_of(array: Any) -> list[int]:
    return [stride or 0 for stride in memory_of(array).strides_bytes]


def codes_of(data: Any, format: BlockFormat | DType, shape: tuple[int, ...]) -> ScaledTensor:
    """The elements alone, which a kernel loads and stores as plain tiles."""
    return assembled(data, None, element_of(format), shape, None, ScaleLayout.COMPACT)
