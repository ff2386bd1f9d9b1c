"""Time and peak memory of simulating a 512x512x512 MXFP8 GEMM. The aim is 5 s and 1 GiB."""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np

import rocke as rk

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
from gemm import gemm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx1250")
    parser.add_argument("--format", default="mxfp8")
    parser.add_argument("--size", type=int, default=512)
    options = parser.parse_args()

    rng, shape = np.random.default_rng(0), (options.size, options.size)
    a, b = (rk.quantize(rng.standard_normal(shape, np.float32), options.format) for _ in range(2))
    c = np.full(shape, np.nan, np.float32)
    built = gemm.compile(a, b, c, target=options.target)

    wall, cpu = time.perf_counter(), time.process_time()
    built.run([rk.cdiv(options.size, 128)] * 2, a, b, c)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mib = peak >> (20 if sys.platform == "darwin" else 10)

    expected = a.dequantize(np.float64) @ b.dequantize(np.float64).T
    error = np.abs(c - expected).max() / np.abs(expected).max()
    print(
        f"{options.target} {options.format} {options.size}^3: {wall:.2f} s ({cpu:.2f} s of CPU),"
        f" {peak_mib} MiB for the whole process, error {error:.1e}"
    )
    return 0 if error < 1e-5 else "the result is wrong"


if __name__ == "__main__":
    sys.exit(main())
