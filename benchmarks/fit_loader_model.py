"""Fits the constants of the model that ranks matmul kernels on sm_90, and prints them.

Needs scipy, and no GPU. Each row of loader_timings.csv.xz is the median time of `rk.matmul` with a
named kernel, a bf16 output and a cold L2. A shape is any batch sizes, and then M, N and K.
"""

import csv
import lzma
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import rocke as rk
from rocke.library.matmul.api import MatmulOptions, make_request
from rocke.library.matmul.config import Config
from rocke.library.matmul.loader_model import Costs, cycles
from rocke.library.matmul.problem import Operands
from rocke.library.matmul.selection import Request

CYCLES_PER_MICROSECOND = 1750
RELATIVE_BANDWIDTH = {"H100": 1.0, "H200": 1.43}
# Differences between the kernels of one problem count in full. These count less.
WEIGHT_OF_TIMES = 0.4
WEIGHT_OF_PRESENT_COSTS = 0.02


class Trials(NamedTuple):
    """The kernels that were timed on one problem and one card."""

    card: str
    request: Request
    configs: list[Config]
    microseconds: np.ndarray

    def errors(self, costs: Costs) -> np.ndarray:
        """The logarithm of each modelled time over the measured one."""
        bandwidth = costs.memory_bytes_per_cycle * RELATIVE_BANDWIDTH[self.card]
        costs = costs._replace(memory_bytes_per_cycle=bandwidth)
        problem, machine = self.request.problem, self.request.machine
        methods = {method.name: method for method in self.request.methods()}
        modelled = [cycles(problem, methods[it.method], machine, it, costs) for it in self.configs]
        return np.log(np.array(modelled) / CYCLES_PER_MICROSECOND / self.microseconds)

    def regret(self, costs: Costs) -> float:
        """The time of the model's choice over the best."""
        chosen = np.argmin(np.exp(self.errors(costs)) * self.microseconds)
        return self.microseconds[chosen] / self.microseconds.min()


def request_for(a_format: str, b_format: str, shape: str) -> Request:
    *batch, m, n, k = map(int, shape.split("x"))
    a, weights = (
        rk.spec(format, (*batch, rows, k), tensor_scale=format in ("fp8", "nvfp4"))
        for format, rows in ((a_format, m), (b_format, n))
    )
    operands = Operands(a, weights.mT, None, alpha=1.0)
    return make_request(operands, MatmulOptions(out_dtype="bf16", target="sm_90"))


def read_trials() -> list[Trials]:
    timings = defaultdict(dict)
    with lzma.open(Path(__file__).with_name("loader_timings.csv.xz"), "rt") as file:
        for row in csv.DictReader(file):
            problem = row["card"], row["a"], row["b"], row["shape"]
            timings[problem][Config.parse(row["kernel"])] = float(row["microseconds"])
    return [
        Trials(card, request_for(*problem), list(times), np.array(list(times.values())))
        for (card, *problem), times in timings.items()
    ]


def fit(all_trials: list[Trials]) -> Costs:
    present = np.log(Costs())

    def residuals(logarithms: np.ndarray) -> np.ndarray:
        costs = Costs(*np.exp(logarithms).tolist())
        parts = [WEIGHT_OF_PRESENT_COSTS * (logarithms - present)]
        for trials in all_trials:
            errors = trials.errors(costs)
            weights = (trials.microseconds.min() / trials.microseconds) ** 2
            parts.append(WEIGHT_OF_TIMES * weights * errors)
            parts.append(weights * (errors - np.average(errors, weights=weights)))
        return np.concatenate(parts)

    best = least_squares(residuals, present, loss="soft_l1", f_scale=0.04, max_nfev=25).x
    return Costs(*(float(f"{value:.3g}") for value in np.exp(best)))


def report(name: str, costs: Costs, all_trials: list[Trials]) -> None:
    errors = np.concatenate([trials.errors(costs) for trials in all_trials])
    regrets = [trials.regret(costs) for trials in all_trials]
    print(
        f"{name}: {len(errors)} timings of {len(regrets)} problems err by"
        f" {np.abs(errors).mean():.1%} on average. The choice is {geometric_mean(regrets) - 1:.1%}"
        f" slower than the best, and {max(regrets) - 1:.0%} at worst."
    )


if __name__ == "__main__":
    all_trials = read_trials()
    report("present", Costs(), all_trials)
    fitted = fit(all_trials)
    report("fitted", fitted, all_trials)
    print(fitted)
