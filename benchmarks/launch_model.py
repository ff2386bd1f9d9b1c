"""Holds the model by which tuned kernels are ranked on sm_90 to timings from an H100.

It needs no GPU, and takes a few minutes. The timings are those of loader_timings.csv.xz for bf16
operands. The model sees each kernel as it would a user's.
"""

import csv
import lzma
import warnings
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from ml_dtypes import bfloat16

import rocke as rk
from rocke.library.matmul.api import MatmulOptions, make_request
from rocke.library.matmul.config import Config
from rocke.library.matmul.problem import Operands

MIN_KERNELS = 4


def timings() -> dict[str, dict[str, float]]:
    """The microseconds of each kernel, by the problem's shape."""
    found = defaultdict(dict)
    with lzma.open(Path(__file__).with_name("loader_timings.csv.xz"), "rt") as file:
        for row in csv.DictReader(file):
            if (row["card"], row["a"], row["b"]) == ("H100", "bf16", "bf16"):
                found[row["shape"]][row["kernel"]] = float(row["microseconds"])
    return {shape: times for shape, times in found.items() if len(times) >= MIN_KERNELS}


def modelled_microseconds(shape: str, kernel: str) -> float:
    *batch, m, n, k = map(int, shape.split("x"))
    a, b, out = (np.empty((*batch, *sizes), bfloat16) for sizes in ((m, k), (n, k), (m, n)))
    options = MatmulOptions(target="sm_90", device="sim")
    request = make_request(Operands(a, b.mT, out, alpha=1.0), options)
    candidate = request.build(Config.parse(kernel))
    with warnings.catch_warnings(action="ignore"):
        return 1e6 * rk.measure(lambda: candidate.run(request.operands, "sim"))


def main() -> None:
    ratios, regrets, spreads = [], [], []
    for shape, times in timings().items():
        measured = np.array(list(times.values()))
        modelled = np.array([modelled_microseconds(shape, kernel) for kernel in times])
        ratios += list(modelled / measured)
        regrets.append(measured[modelled.argmin()] / measured.min())
        spreads.append(geometric_mean(measured) / measured.min())
        print(f"{shape:20} {len(times):3} kernels: the choice takes {regrets[-1]:.2f} of the best")
    print(f"{len(ratios)} timings of {len(regrets)} problems")
    print(f"modelled over measured: {min(ratios):.2f} to {max(ratios):.2f}")
    print(f"the model's choice: {geometric_mean(regrets):.2f}, at worst {max(regrets):.2f}")
    print(f"a choice by chance: {geometric_mean(spreads):.2f}")


if __name__ == "__main__":
    main()
