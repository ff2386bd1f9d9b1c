"""`torch_op`. Importing this module neither imports torch nor defines an operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from rocke.errors import InputError
from rocke.formats.torch_state import is_under_dynamo, is_watched
from rocke.jit.built import BuiltKernel
from rocke.jit.internal import definition_of
from rocke.jit.kernel import Kernel
from rocke.runtime.launch import Grid
from rocke.torch_ops.registry import KERNEL_OPS
from rocke.validation import brief

_numbers = count()


class KernelOp:
    """A kernel with its grid."""

    def __init__(self, kernel: Kernel, grid: Grid) -> None:
        self._kernel = kernel
        self._grid = grid
        self._definition = definition = definition_of(kernel)
        self._names = tuple(definition.names)
        self._run_time_names = tuple(n for n in self._names if n not in definition.constant_names)
        code = getattr(grid, "__code__", None)
        self._grid_names = (
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
        )
        self._grid_reads_arguments = any(n in self._run_time_names for n in self._grid_names)
        self._id = f"{definition.name} {next(_numbers)}"
        KERNEL_OPS[self._id] = self

    def __repr__(self) -> str:
        return f"<torch_op {self._definition.name}>"

    def __reduce__(self) -> Any:
        return KernelOp, (self._kernel, self._grid)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        if is_watched():
            from rocke.torch_ops.kernels import launch

            launch(self, args, keywords)
        else:
            self._launch(args, keywords)

    def _launch(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> BuiltKernel:
        grid = self._grid
        if self._grid_reads_arguments:
            given = dict(zip(self._names, args, strict=False))
            grid = self._with_arguments({**self._definition.defaults, **given, **keywords})
        return self._kernel[grid](*args, **keywords)

    def _with_arguments(self, given: Mapping[str, Any]) -> Grid:
        """The grid as a function of the constants alone."""
        function: Any = self._grid

        def grid(all_constants: Mapping[str, Any]) -> Any:
            return function(
                **{
                    name: given[name] if name in self._run_time_names else all_constants[name]
                    for name in self._grid_names
                }
            )

        return grid


def torch_op(kernel: Kernel, grid: Grid) -> Callable[..., None]:
    """`kernel[grid]` as one node of a `torch.compile` graph, which knows the tensors it writes.

    The parameters of a grid function may name the kernel's arguments, as well as its constants.
    """
    if not isinstance(kernel, Kernel):
        raise InputError(f"torch_op takes a kernel, not {brief(kernel)}", fix="use @rk.kernel")
    if is_under_dynamo():
        from rocke.runtime.untraced import untraced

        made: KernelOp = untraced(KernelOp, kernel, grid)
        return made
    return KernelOp(kernel, grid)
