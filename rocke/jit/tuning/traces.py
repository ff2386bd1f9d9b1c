"""The candidates of a tuned kernel, traced for one set of argument types."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from rocke.errors import CompileError, RockeError
from rocke.ir.printer import print_module
from rocke.jit.tuning.candidates import Candidate
from rocke.jit.tuning.placement import Placement
from rocke.jit.variants import CompileRequest, TracedKernel, Variants

_SHOWN_REASONS = 8

Reasons = dict[str, RockeError]
"""Why each candidate is out, by its label."""


@dataclass(eq=False)
class TracedCandidate:
    """A candidate that could be traced."""

    label: str
    settings: Mapping[str, Any]
    constants: Mapping[str, Any]
    """All of the kernel's."""
    traced: TracedKernel
    code_digest: str
    placement: Placement


class Traces:
    def __init__(
        self,
        variants: Variants,
        candidates: Iterable[Candidate],
        request_for: Callable[[Mapping[str, Any]], CompileRequest],
    ) -> None:
        self.candidates: list[TracedCandidate] = []
        self.refused: Reasons = {}
        for label, settings in candidates:
            request = request_for(settings)
            try:
                traced = variants.cached_trace(request)
            except CompileError as error:
                self.refused[label] = error
                continue
            digest = _digest([print_module(traced.module, locations=False)])
            placement = Placement(traced.module.function)
            constants = request.call.constants
            self.candidates.append(
                TracedCandidate(label, settings, constants, traced, digest, placement)
            )
        self.steering = {name for each in self.candidates for name in each.placement.steering}
        self.placing = {name for each in self.candidates for name in each.placement.placing}
        self.tiled_axes = {
            axis
            for each in self.candidates
            for axis, sizes in each.traced.tile_extents.items()
            if max(sizes) > 1
        }

    def is_current(self) -> bool:
        """Whether the Python state that the traces read is as it was."""
        return bool(self.candidates) and all(each.traced.watches.hold() for each in self.candidates)


def digest_of(candidates: Sequence[TracedCandidate], context: object) -> str:
    """It changes with any candidate's code, but not with their order or their place in a file."""
    return _digest([repr(context), *sorted(each.label + each.code_digest for each in candidates)])


def _digest(texts: Iterable[str]) -> str:
    return sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:32]


def all_out_error(kernel: str, reasons: Reasons) -> RockeError:
    """It has the kind, the place and the advice of the first reason."""
    first = next(iter(reasons.values()))
    labels: dict[str, list[str]] = {}
    for label, error in reasons.items():
        labels.setdefault(error.fact, []).append(label)
    lines = [f"every candidate of {kernel} is out"]
    for fact, (label, *others) in list(labels.items())[:_SHOWN_REASONS]:
        lines.append(f"    {label}{f' and {len(others)} more' if others else ''}: {fact}")
    if len(labels) > _SHOWN_REASONS:
        lines.append("    and so on")
    kind = CompileError if isinstance(first, CompileError) else type(first)
    return kind("\n".join(lines), fix=first.fix, at=first.at)
