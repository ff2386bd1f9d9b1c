"""What a case is, and how it is checked and timed."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

import torch

ROUNDS = 5
LAUNCHES = 5
FLUSH_BYTES = 256 << 20
SAMPLE_STEP = 64

Run = Callable[[], torch.Tensor]


class Trial(NamedTuple):
    """A case with its arrays made."""

    rocke: Run
    peers: Sequence[Run]
    """Ways to do the same work. The fastest one is the peer."""
    error: Callable[[torch.Tensor], float]
    """How far a result is from float64."""
    tolerance: float
    flops: int = 0
    kernel: str = ""
    checks_peer: bool = True
    """False if the peer only does as much work, on other data."""


class Case(NamedTuple):
    name: str
    make: Callable[[bool], Trial]
    """Its argument asks for smaller sizes, which should run the same kernel."""
    peer_builds: int = 0
    """How many of the peers have something to compile."""

    def trial(self, small: bool) -> Trial:
        # As the default for longer, the device would slow every call of torch's.
        with torch.device("cuda"):
            return self.make(small)


def sampled_rows(count: int) -> torch.Tensor:
    """All of a few rows; of many, the first, the last, and one at random from every 64."""
    if count <= SAMPLE_STEP:
        return torch.arange(count)
    starts = torch.arange(0, count, SAMPLE_STEP)
    picks = (starts + torch.randint_like(starts, SAMPLE_STEP)).clamp(max=count - 1)
    return torch.cat([picks, torch.tensor([0, count - 1])])


def worst_row_error(found: torch.Tensor, wanted: torch.Tensor) -> float:
    return float(((found.double() - wanted).norm(dim=-1) / wanted.norm(dim=-1)).max())


@cache
def _flush_buffer() -> torch.Tensor:
    return torch.zeros(FLUSH_BYTES // 4, device="cuda")


def device_seconds(runs: Sequence[Run], rounds: int = ROUNDS) -> list[float]:
    """Median times. L2 is flushed before each launch, by reads, which leave nothing to write back.

    A round times every contender in turn, so that clocks and temperature treat them alike.
    """
    spans = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, spans, strict=True):
            for _ in range(LAUNCHES):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                for _ in range(3):  # Long enough to hide the host's time as well.
                    _flush_buffer().sum()
                start.record()
                run()
                end.record()
                own.append((start, end))
    torch.cuda.synchronize()
    return [median(start.elapsed_time(end) for start, end in own) / 1000 for own in spans]


def host_seconds(runs: Sequence[Run], rounds: int = ROUNDS, repeats: int = 500) -> list[float]:
    times = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(repeats):
                run()
            own.append((time.perf_counter() - started) / repeats)
    return [median(own) for own in times]


class Class(NamedTuple):
    title: str
    peer: str
    cases: Sequence[Case]
    timer: Callable[..., list[float]] = device_seconds
