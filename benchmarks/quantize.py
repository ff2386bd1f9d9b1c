"""Time and memory of quantising a 4096x4096 matrix. Exits with 1 if a target is missed.

The targets: under 1 s of CPU time, and under three times the matrix's size in memory.
"""

import sys
import time
import tracemalloc

import ml_dtypes
import numpy as np

from rocke.formats import FORMAT_NAMES, quantize

SIZE = 4096
MAX_SECONDS = 1.0
MAX_MEMORY_RATIO = 3.0


def measure(x: np.ndarray, format: str, axis: int) -> tuple[float, float, float]:
    """CPU and wall seconds of the median run of three, and peak memory with `x` over `x` alone."""
    runs = []
    for _ in range(3):
        cpu, wall = time.process_time(), time.perf_counter()
        quantize(x, format, axis=axis)
        runs.append((time.process_time() - cpu, time.perf_counter() - wall))
    tracemalloc.start()
    quantize(x, format, axis=axis)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return *sorted(runs)[1], 1 + peak_bytes / x.nbytes


def main() -> int:
    fp32 = np.random.default_rng(0).standard_normal((SIZE, SIZE), np.float32)
    cases = [(fp32, format, -1) for format in (*FORMAT_NAMES, "fp8_fp32_128x128", "fp8")]
    cases += [(fp32, "mxfp4", 0), (fp32.astype(ml_dtypes.bfloat16), "mxfp8", -1)]
    print(f"{'format':<18}{'input':<10}{'axis':>4}{'CPU s':>8}{'wall s':>8}{'memory':>8}")
    missed = False
    for x, format, axis in cases:
        cpu, wall, memory = measure(x, format, axis)
        miss = cpu >= MAX_SECONDS or memory >= MAX_MEMORY_RATIO
        missed |= miss
        figures = f"{cpu:8.2f}{wall:8.2f}{memory:7.2f}x{'  MISSED' if miss else ''}"
        print(f"{format:<18}{x.dtype.name:<10}{axis:>4}{figures}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
