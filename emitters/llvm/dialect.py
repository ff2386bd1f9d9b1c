"""What the LLVM emitter asks of each of LLVM's targets."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rocke.ir.lane import Assembly, LaneKernel


class Dialect(NamedTuple):
    triple: str
    kernel_linkage: str
    """The words between `define` and a kernel's result type."""
    opaque_types: Mapping[str, str]
    """The spelling of the lane types that only this target has."""
    parameter_attributes: Mapping[str, str]
    """The attributes of a kernel parameter, by its lane type."""
    register_hints: Mapping[str, str]
    """The constraints of the empty inline assembly that carries out each hint."""
    device_scope: str
    atomic_tags: tuple[str, ...]
    """The names of the empty metadata on an atomic operation."""
    ordered_atomic: Callable[[str, str, int], Assembly] | None
    """Where LLVM would drop an atomic's ordering: the text for its kind, ordering and bits."""
    fence_tags: Callable[[str, int], Mapping[str, str]]
    """The metadata of a fence, for the memory that it orders and the LLVM version."""
    module_flags: Callable[[LaneKernel], list[str]]
    lds_definition: Callable[[LaneKernel], str]
    attributes: Callable[[LaneKernel], list[str]]
