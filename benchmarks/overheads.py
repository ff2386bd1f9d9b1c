"""Start-up, catalog queries, cache hits, and how the passes grow with a kernel's size."""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from pathlib import Path
from statistics import median

import rocke as rk
from rocke.jit.build import lower
from rocke.jit.emitters import emitter

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
QUERY = dict(a_dtype="fp8", b_dtype="fp8", m=16, n=16, k=128, scales=("e8m0", "e8m0", 32))  # noqa: C408

FIRST_QUERY = f"""
import sys, time
started = time.perf_counter()
import rocke
assert rocke.ArchTarget.from_gfx("gfx1250").mma.op_for_shape(**{QUERY!r})
print(time.perf_counter() - started)
assert not any("llvmlite" in name for name in sys.modules)
"""

COMPILES = """
import json, time
import rocke as rk
from gemm import gemm
x, c, times = rk.spec("mxfp8", (4096, 4096)), rk.spec("fp32", (4096, 4096)), []
for _ in range(2):
    started = time.perf_counter()
    assert gemm.compile(x, x, c, target="gfx950").hsaco
    times.append(time.perf_counter() - started)
print(json.dumps(times))
"""


@rk.kernel
def arithmetic(a, b, c, STEPS: rk.Const):
    x, y = rk.load(a, (0, 0), (32, 64)).astype("fp32"), rk.load(b, (0, 0), (32, 64))
    for step in rk.static_range(STEPS):
        x = rk.exp2(x * y - step) - rk.max(x, 1, keepdims=True)
    rk.store(c, (0, 0), x)


@rk.kernel
def products(a, b, c, STEPS: rk.Const):
    acc = rk.zeros((64, 64))
    for step in rk.static_range(STEPS):
        x, w = rk.load(a, (0, 32 * step), (64, 32)), rk.load(b, (0, 32 * step), (64, 32))
        acc = rk.mma(x, w.T, acc)
    rk.store(c, (0, 0), acc)


def in_new_process(code, cache):
    environment = {**os.environ, "ROCKE_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, cwd=EXAMPLES, env=environment))


def own_cost(kernel, steps):
    """CPU time and peak memory of the passes and the emitter, with the options already chosen."""
    x, c = rk.spec("fp16", (4096, 4096)), rk.spec("fp32", (4096, 4096))
    built = kernel.compile(x, x, c, STEPS=steps, target="gfx950", waves=4, stages=1)

    def passes():
        lowered = lower(built._module, built.target, 22, built._build.options)
        emitter("llvm").emit(lowered.kernel, 22)

    seconds = min(timeit.repeat(passes, gc.enable, time.process_time, repeat=5, number=1))
    tracemalloc.start()
    passes()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


if __name__ == "__main__":
    os.environ["ROCKE_CACHE_DIR"] = ""
    first = median(in_new_process(FIRST_QUERY, "") for _ in range(5))
    print(f"import and one query: {1000 * first:.0f} ms")
    catalog = rk.ArchTarget.from_gfx("gfx1250").mma
    repeated = min(timeit.repeat(lambda: catalog.op_for_shape(**QUERY), number=1000)) / 1000
    print(f"a repeated query: {1e6 * repeated:.1f} us")
    with tempfile.TemporaryDirectory() as folder:
        runs = [in_new_process(COMPILES, folder) for _ in range(6)][1:]
    hits = (f"{1000 * median(times):.1f} ms" for times in zip(*runs, strict=True))
    print("a disk cache hit: {} as a process's first compile, {} later".format(*hits))
    for kernel in (arithmetic, products):
        small, large = own_cost(kernel, 30), own_cost(kernel, 300)
        print(
            f"ten times the {kernel.__name__}: {large[0] / small[0]:.1f} times the time"
            f" ({large[0]:.2f} s), {large[1] / small[1]:.1f} times the memory"
        )
