"""Keeps out the candidates for which a grid is too small. They would do less work, and so win."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rocke.catalog import ArchTarget
from rocke.errors import ContractError
from rocke.jit.keys import constant_key
from rocke.jit.tuning.coverage import Coverage, coverage_of
from rocke.jit.tuning.traces import Reasons, TracedCandidate
from rocke.runtime.arguments import Argument
from rocke.runtime.launch import Counts, Grid, grid_counter


class Doubt(NamedTuple):
    """Constants that change where workgroups go, although the grid does not ask for them."""

    names: tuple[str, ...]
    moves_writes: bool

    @property
    def advice(self) -> str:
        name = self.names[0]
        return (
            f"make the grid a function that asks for {' and '.join(self.names)}, such as"
            f' lambda meta: rk.cdiv(size, meta["{name}"])'
        )


def doubt_about(candidates: Sequence[TracedCandidate], asked: Collection[str]) -> Doubt | None:
    """None if candidates divide the work alike wherever they agree on the `asked` constants."""
    groups: dict[object, list[TracedCandidate]] = {}
    for each in candidates:
        key = tuple(constant_key(each.constants[name], name) for name in asked)
        groups.setdefault(key, []).append(each)
    in_writes, in_reads = [], []
    for first, *others in groups.values():
        for other in others:
            if other.placement.writes != first.placement.writes:
                in_writes.append(_differences(first, other))
            elif other.placement.reads != first.placement.reads:
                in_reads.append(_differences(first, other))
    culprits: list[str] = []
    for names in sorted(in_writes or in_reads, key=len):
        if not set(names) & set(culprits):
            culprits += names
    return Doubt(tuple(culprits), bool(in_writes)) if culprits else None


def _differences(first: TracedCandidate, second: TracedCandidate) -> list[str]:
    return [
        name
        for name, value in first.constants.items()
        if constant_key(value, name) != constant_key(second.constants[name], name)
    ]


def counts_of(candidate: TracedCandidate, grid: Grid, target: ArchTarget) -> Counts:
    function = candidate.traced.module.function
    return grid_counter(function, candidate.constants, target, target.wave_size)(grid)


def short_of_work(
    counts: Mapping[TracedCandidate, Counts], arguments: Mapping[str, Argument], doubt: Doubt
) -> Reasons:
    """The candidates that more workgroups would take further into a tensor."""
    found: dict[tuple[str, Counts], Coverage] = {}
    for candidate, grid in counts.items():
        if 0 not in grid and (candidate.code_digest, grid) not in found:
            function = candidate.traced.module.function
            coverage = coverage_of(function, candidate.placement, arguments, grid)
            found[candidate.code_digest, grid] = coverage
    reasons: Reasons = {}
    for candidate, grid in counts.items():
        own = found.get((candidate.code_digest, grid))
        if own and (fault := _fault(own, found.values(), doubt)):
            reasons[candidate.label] = ContractError(f"the grid {grid} {fault}", fix=doubt.advice)
    return reasons


def _fault(own: Coverage, everyone: Collection[Coverage], doubt: Doubt) -> str | None:
    if doubt.moves_writes and own.unsure:
        return f"may cover only part of {own.unsure[0]}, since it is not known where it writes"
    for key in sorted(own.short, key=lambda key: not key[1]):
        name, is_written = key
        # To read part of a tensor is no fault, if no candidate reads more of it.
        most = max(other.reach.get(key) or 0 for other in everyone)
        if (is_written and doubt.moves_writes) or (own.reach[key] or 0) < most:
            return f"covers only part of {name}"
    return None
