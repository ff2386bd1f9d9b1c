"""A matmul's chosen kernel, and the account of that choice."""

from __future__ import annotations

from collections.abc import Iterator

from rocke.jit.built import BuiltKernel
from rocke.library.matmul.candidate import as_read, methods_for
from rocke.library.matmul.cost_model import Estimate, Machine, SplitK, estimate, ranked
from rocke.library.matmul.selection import Choice


class MatmulPlan:
    """Made by `plan_matmul`. It holds no array. Pass it as `kernel=` to run just this code."""

    def __init__(self, choice: Choice, machine: Machine, split_k: SplitK) -> None:
        self._choice, self._candidate = choice, choice.candidate
        self._machine, self._split_k = machine, split_k

    def __repr__(self) -> str:
        return f"<plan {self.kernel} for {self._machine.target.target_id}>"

    @property
    def kernel(self) -> str:
        """The kernel's name, which spells every option. `kernel=` takes it."""
        return str(self._candidate.config)

    @property
    def built(self) -> BuiltKernel:
        """The kernel that multiplies."""
        return self._candidate.launches[0].built

    @property
    def grid(self) -> tuple[int]:
        return (self._candidate.launches[0].workgroups,)

    @property
    def tile(self) -> tuple[int, int, int]:
        """A workgroup's rows, columns and K step."""
        config = self._candidate.config
        return config.bm, config.bn, config.bk

    @property
    def workspace_bytes(self) -> int:
        """What a call allocates besides its output: partial sums and copies of scales."""
        copies = self._candidate.copies.values()
        return self._candidate.partials_bytes + sum(copy.size_bytes for copy in copies)

    def explain(self) -> str:
        """The choice, and why each other candidate lost."""
        candidate, (target, units) = self._candidate, self._machine
        counts = self.built.resources
        facts = [
            ("problem", f"{candidate.problem}, on {target.target_id} with {units} compute units"),
            ("kernel", self.kernel),
            ("chosen", f"because {self._choice.reason}"),
            ("method", candidate.method.description()),
            ("atoms", ", ".join(atom.op_id for atom in self.built.atoms) or "none"),
            *(("", note) for note in self._notes()),
            ("grid", f"{self.grid[0]} workgroups of {candidate.config.waves} waves"),
            ("resources", ", ".join(f"{counts[key]} {key}" for key in _RESOURCES if key in counts)),
            ("workspace", f"{self.workspace_bytes} bytes"),
        ]
        lines = [f"{label:10} {text}" for label, text in facts]
        if losers := list(self._losers()):
            width = max(len(name) for name, _ in losers)
            lines += ["others, each tile at its best options:"]
            lines += [f"  {name:{width}}  {reason}" for name, reason in losers]
        return "\n".join(lines)

    def _notes(self) -> Iterator[str]:
        candidate = self._candidate
        problem, config = candidate.problem, candidate.config
        for name, type in (("a", problem.a), ("b", problem.b)):
            if type.tensor_scale:
                yield f"{name}'s tensor scale multiplies the finished sum"
        for name, copy in candidate.copies.items():
            yield f"{name}'s {copy} ({copy.size_bytes} bytes)"
        if candidate.partials:
            way = "Stream-K" if config.stream_k else f"split-K in {config.split_k} parts"
            yield (
                f"{way}: a second kernel adds the {problem.accumulator} partial sums in a fixed"
                f" order ({candidate.partials_bytes} bytes)"
            )

    def _losers(self) -> Iterator[tuple[str, str]]:
        candidate, tried = self._candidate, self._choice.losers
        problem, chosen = as_read(candidate.problem), candidate.config
        yield from ((name, f"refused: {fact}") for name, fact in tried.items())
        own = estimate(problem, candidate.method, self._machine, chosen)
        seen = {chosen[1:3]}
        for other, config in ranked(problem, candidate.method, self._machine, self._split_k):
            if config[1:3] not in seen and str(config) not in tried:
                seen.add(config[1:3])
                yield str(config), _comparison(other, own, has_lost_already=bool(tried))
        order = methods_for(candidate.problem, candidate.target)
        for method in order[order.index(candidate.method) + 1 :]:
            yield f"{method}-*", f"a later resort than {candidate.method}"


_RESOURCES = ("vgprs", "agprs", "lds_bytes", "scratch_bytes")


def _comparison(other: Estimate, own: Estimate, has_lost_already: bool) -> str:
    ratio = f"modelled at {other.cycles / own.cycles:.2f} times the time"
    if other.is_crowded:
        return f"{ratio}, and as short of registers or LDS"
    if other.is_undersized and other.cycles < own.cycles:
        return f"{ratio}, but long outputs take tiles of 128x128 or more"
    return f"{ratio}, but as large as one that lost" if has_lost_already and other < own else ratio
