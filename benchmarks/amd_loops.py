"""Scores rocke's main loops against Triton's, and times both compilers, in one run.

Nothing runs on a GPU. Needs LLVM 22's llvm-objdump and llvm-readelf, and `triton==3.9.0` in this
Python or in the one that --triton-python names.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

HERE = Path(__file__).resolve().parent

# Memory TB/s, and dense TFLOPS by element bits, of the MI300X, MI355X and MI455X. They are from
# AMD's CDNA 3, 4 and 5 white papers.
PEAKS = {
    "gfx942": (5.3, {16: 1307}),
    "gfx950": (8.0, {16: 2500, 8: 5000, 4: 10000}),
    "gfx1250": (23.3, {16: 5030, 8: 20130, 4: 40260}),
}
ELEMENT_BITS = {"f16": 16, "attention": 16, "mxfp8": 8, "mxfp4": 4}


def time_rocke(name):
    """Runs in a new process. As for Triton, imports and the kernel's definition are not timed."""
    import loop_cases

    case = next(case for case in loop_cases.CASES if case.name == name)
    loop_cases.example(case)
    started = time.perf_counter()
    built = loop_cases.build(case)
    print(json.dumps({"wall": time.perf_counter() - started, **built._build.seconds}))


def in_new_process(*command):
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "ROCKE_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def triton(python, case):
    """Its code object, the LDS that it asks for at launch, and its cold compile time."""
    with tempfile.TemporaryDirectory() as out:
        script = HERE / "triton_kernels.py"
        result = in_new_process(python, script, "--case", case.name, "--out", out)
        assert (tuple(result["tile"]), result["waves"]) == (case.tile, case.waves)
        hsaco = Path(out, f"{case.name}.hsaco").read_bytes()
    return hsaco, result["dynamic_lds_bytes"], result["cold_compile_s"]["wall"]


def occupancy(case, hsaco, dynamic_lds):
    import rocke as rk
    from rocke.toolchain.code_object import read_code_object
    from rocke.toolchain.occupancy_model import occupancy

    (kernel,) = read_code_object(hsaco).kernels
    kernel = kernel._replace(lds_bytes=kernel.lds_bytes + dynamic_lds)
    return occupancy(kernel, rk.ArchTarget.from_gfx(case.target))


def roofline(case):
    """A model: flops per byte that a tile loads, and the share of peak that HBM alone feeds."""
    (m, n, k), bits = case.tile, ELEMENT_BITS[case.kind]
    loaded = 2 * n * k if case.kind == "attention" else (m + n) * k
    flops = (4 if case.kind == "attention" else 2) * m * n * k
    intensity = flops / (loaded * (bits / 8 + case.kind.startswith("mx") / 32))
    if case.target not in PEAKS:
        return f"{intensity:.0f}, no data"
    bandwidth, peaks = PEAKS[case.target]
    return f"{intensity:.0f}, {min(intensity * bandwidth / peaks[bits], 1):.0%}"


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def main():
    from loop_cases import CASES, FLYDSL, SIZE, build, flaws, read_code, simulate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton-python", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--only", default="", metavar="REGEX", help="a part of the cases' names")
    args = parser.parse_args()
    loops, times, ratios, speedups, failed = [], [], [], [], False
    for case in (case for case in CASES if re.search(args.only, case.name)):
        print(case.name, file=sys.stderr)
        hsaco, lds, triton_seconds = triton(args.triton_python, case)
        runs = [in_new_process(sys.executable, __file__, "--time", case.name) for _ in range(3)]
        seconds = {part: median(run[part] for run in runs) for part in runs[0]}
        built = build(case)
        ours, theirs, used = read_code(built.hsaco), read_code(hsaco, lds), built.resources
        found, waves = flaws(case, ours, *simulate(case, built)), occupancy(case, hsaco, lds)
        found += ["lower occupancy"] * (used["waves_per_simd"] < waves)
        failed |= bool(found)
        ragged = [read_code(build(case, SIZE - 1, k).hsaco).figure for k in (SIZE + 32, SIZE - 1)]
        if case.kind != "attention":
            ratios.append(ours.figure / theirs.figure)
            speedups.append(triton_seconds / seconds["wall"])
        loops.append([
            case.name, f"{ours.figure:.2f}", f"{theirs.figure:.2f}",
            f"{ours.figure / theirs.figure:.2f}",
            ", ".join(f"{figure / ours.figure - 1:+.0%}" for figure in ragged),
            f"{used['vgprs']} ({theirs.verdict['vgpr']})",
            f"{used['lds_bytes'] >> 10} ({theirs.verdict['lds_bytes'] >> 10})",
            f"{used['waves_per_simd']} ({waves})", roofline(case), ", ".join(found) or "none",
        ])  # fmt: skip
        times.append([
            case.name, *(f"{1000 * seconds[part]:.0f}" for part in ("wall", "passes", "llvm")),
            f"{1000 * triton_seconds:.0f}", f"{triton_seconds / seconds['wall']:.1f}",
        ])  # fmt: skip
    table(["Case", "rocke", "Triton", "Ratio", "Ragged", "Registers", "LDS KiB", "Waves per SIMD",
           "Roofline (model)", "Flaws"], loops)  # fmt: skip
    table(["Case", "rocke ms", "in passes", "in LLVM", "Triton ms", "Speed-up"], times)
    table(
        ["Case", "Tile", "rocke", "FlyDSL", "Its kernel"],
        [
            [
                case.name,
                "x".join(map(str, case.tile)),
                read_code(build(case).hsaco).figure,
                figure,
                name,
            ]
            for case, (name, figure) in FLYDSL.items()
        ],
    )
    if ratios:
        print(f"GEMM loops: geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
        print(
            f"Compiles: geometric mean {geometric_mean(speedups):.1f}x, worst {min(speedups):.1f}x"
        )
    return failed


if __name__ == "__main__":
    sys.exit(time_rocke(sys.argv[2]) if sys.argv[1:2] == ["--time"] else main())
