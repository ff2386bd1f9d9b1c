"""What it takes to simulate a launch twice: the contents of its arguments, and the need to."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from rocke.formats.codec import Array
from rocke.ir.control import AnyLoop
from rocke.ir.nodes import Function
from rocke.ir.tensor_ops import TensorGather, TensorLoad, whole_tensor
from rocke.runtime.arguments import Argument
from rocke.runtime.arrays import host_view


def _views(arguments: Mapping[str, Argument], names: Collection[str]) -> list[Array]:
    return [
        host_view(memory).view(f"u{memory.item_bytes}")
        for name, argument in arguments.items()
        for memory in argument.memrefs.values()
        if name in names and memory.device is None
    ]


class Snapshot:
    def __init__(self, arguments: Mapping[str, Argument], names: Collection[str]) -> None:
        self._views = _views(arguments, names)
        self._contents = [view.copy() for view in self._views]

    def restore(self) -> None:
        for view, contents in zip(self._views, self._contents, strict=True):
            view[...] = contents


def loop_reads_written_memory(
    function: Function, arguments: Mapping[str, Argument], written: Collection[str]
) -> bool:
    loaded = {
        whole_tensor(op.tensor).name
        for loop in function.body.walk()
        if isinstance(loop, AnyLoop)
        for op in loop.body.walk()
        if isinstance(op, TensorLoad | TensorGather)
    }
    outputs = _views(arguments, written)
    return any(np.may_share_memory(a, b) for a in _views(arguments, loaded) for b in outputs)
