"""Runs rocke's main loops and Triton's on the timing model, and times both compilers, in one run.

Nothing runs on a GPU. Needs LLVM 22's llvm-objdump and llvm-readelf; and unless --rocke-only is
given, `triton==3.9.0` in this Python or in the one that --triton-python names.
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
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
UNCHECKED = "†"


def time_rocke(name):
    """Runs in a new process. As for Triton, imports and the kernel's definition are not timed."""
    import loop_cases

    case = loop_cases.BY_NAME[name]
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


class Peer(NamedTuple):
    utilization: float
    vgprs: int
    lds_bytes: int
    waves_per_simd: int
    compile_seconds: float


def triton(python, case):
    with tempfile.TemporaryDirectory() as out:
        script = HERE / "triton_kernels.py"
        result = in_new_process(python, script, "--case", case.name, "--out", out)
        assert (tuple(result["tile"]), result["waves"]) == (case.tile, case.waves)
        return read_peer(Path(out, case.name), case.target, result)


def read_peer(stem, gfx, result):
    """From what triton_kernels.py wrote and printed. Triton asks for its LDS at launch."""
    import rocke as rk
    from rocke.timing.assembly import read_assembly
    from rocke.timing.model import profile_of
    from rocke.toolchain.code_object import read_code_object
    from rocke.toolchain.occupancy_model import occupancy

    target = rk.ArchTarget.from_gfx(gfx)
    (kernel,) = read_code_object(stem.with_suffix(".hsaco").read_bytes()).kernels
    kernel = kernel._replace(lds_bytes=kernel.lds_bytes + result["dynamic_lds_bytes"])
    listing = read_assembly(stem.with_suffix(".s").read_text())
    listing = listing._replace(needs=listing.needs._replace(lds_bytes=kernel.lds_bytes))
    return Peer(
        utilization=profile_of(listing, target).matrix_utilization,
        vgprs=kernel.vgprs,
        lds_bytes=kernel.lds_bytes,
        waves_per_simd=occupancy(kernel, target),
        compile_seconds=result["cold_compile_s"]["wall"],
    )


def loop_row(case, peer, is_quick):
    """Returns the cells, rocke's utilisation and the build's flaws."""
    from loop_cases import SIZE, build, flaws, read_code, simulate

    def beside(ours, theirs):
        return f"{ours} ({theirs(peer)})" if peer else f"{ours}"

    built = build(case)
    profile, used = built.profile(), built.resources
    found, ragged = [], []
    if not is_quick:
        found = flaws(case, read_code(built.hsaco), *simulate(case, built))
        ragged = [build(case, SIZE - 1, depth).profile() for depth in (SIZE + 32, SIZE - 1)]
    if peer and used["waves_per_simd"] < peer.waves_per_simd:
        found.append("lower occupancy")
    cause, cycles = next(iter(profile.stalls_by_cause.items()), ("none", 0))
    cells = {
        "Case": case.name + UNCHECKED * ("no measured ladder" in profile.notes[0]),
        "Tile": "x".join(map(str, case.tile)) + f", {case.waves} waves",
        "Cycles": f"{profile.cycles:.0f}",
        "rocke": f"{profile.matrix_utilization:.1%}",
        "Triton": peer and f"{peer.utilization:.1%}",
        "Largest stall": f"{cause}, {cycles / profile.cycles:.0%}",
        "Ragged": ", ".join(f"{each.matrix_utilization:.0%}" for each in ragged),
        "Registers": beside(used["vgprs"], lambda peer: peer.vgprs),
        "LDS KiB": beside(used["lds_bytes"] >> 10, lambda peer: peer.lds_bytes >> 10),
        "Waves per SIMD": beside(used["waves_per_simd"], lambda peer: peer.waves_per_simd),
        "Flaws": ", ".join(found) or ("not checked" if is_quick else "none"),
    }
    return {name: cell for name, cell in cells.items() if cell}, profile.matrix_utilization, found


def gathered_row(case):
    from loop_cases import build_experts

    dense, gathered = (build_experts(case, is_gathered) for is_gathered in (False, True))
    profiles = dense.profile(), gathered.profile()
    cycles = [profile.cycles / profile.workgroups for profile in profiles]
    return {
        "Case": case.name + UNCHECKED * ("no measured ladder" in profiles[0].notes[0]),
        "Tile": "x".join(map(str, case.tile)) + f", {case.waves} waves",
        "Dense": f"{cycles[0]:.0f}",
        "Gathered": f"{cycles[1]:.0f}",
        "Ratio": f"{cycles[1] / cycles[0]:.2f}",
        "Remarks": str(len(gathered.remarks)),
    }


def time_row(case, peer):
    """Returns the cells and rocke's seconds."""
    runs = [in_new_process(sys.executable, __file__, "--time", case.name) for _ in range(3)]
    seconds = {part: median(run[part] for run in runs) for part in runs[0]}
    parts = {"rocke ms": "wall", "in passes": "passes", "in LLVM": "llvm"}
    cells = {"Case": case.name} | {name: f"{1000 * seconds[parts[name]]:.0f}" for name in parts}
    if peer:
        cells["Triton ms"] = f"{1000 * peer.compile_seconds:.0f}"
        cells["Speed-up"] = f"{peer.compile_seconds / seconds['wall']:.1f}"
    return cells, seconds["wall"]


def table(rows):
    names = max(rows, key=len).keys()
    cells = ([row.get(name, "") for name in names] for row in rows)
    for row in (names, ["---"] * len(names), *cells):
        print("| " + " | ".join(row) + " |")
    print()


def summary(title, ratios):
    if ratios:
        print(f"{title}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def main():
    from loop_cases import BY_NAME, GATHERED_CASES, SCALED_CASES

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {', '.join(BY_NAME)}")
    parser.add_argument("--only", default="", metavar="REGEX", help="a part of the cases' names")
    parser.add_argument("--triton-python", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--rocke-only", action="store_true", help="leave Triton out")
    parser.add_argument(
        "--quick", action="store_true", help="no compile times, ragged builds or checks"
    )
    parser.add_argument(
        "--gathered", action="store_true", help="instead, hold indexed rows against dense ones"
    )
    args = parser.parse_args()
    if args.gathered:
        print("Cycles of an iteration for each workgroup, by the timing model.\n")
        table([gathered_row(case) for case in GATHERED_CASES if re.search(args.only, case.name)])
        return False
    if unknown := sorted(set(args.names) - set(BY_NAME)):
        parser.error(f"there is no case {unknown[0]}")
    chosen = [BY_NAME[name] for name in args.names or BY_NAME if re.search(args.only, name)]
    if not chosen:
        parser.error(f"no case matches {args.only}")
    loops, times, ratios, speedups, failed = [], [], [], [], False
    for case in chosen:
        print(case.name, file=sys.stderr)
        peer = None if args.rocke_only or case in SCALED_CASES else triton(args.triton_python, case)
        cells, utilization, found = loop_row(case, peer, args.quick)
        loops.append(cells)
        failed |= bool(found)
        if peer:
            ratios.append(utilization / peer.utilization)
        if not args.quick:
            cells, seconds = time_row(case, peer)
            times.append(cells)
            if peer and case.kind != "attention":
                speedups.append(peer.compile_seconds / seconds)
    print("Matrix utilisation of the main loop, by the timing model. Brackets hold Triton's.\n")
    table(loops)
    if any(row["Case"].endswith(UNCHECKED) for row in loops):
        print(f"{UNCHECKED} rests on documented and assumed constants, with no measured ladder.\n")
    if times:
        table(times)
    summary("Utilisation over Triton's", ratios)
    summary("Speed-up of GEMM compiles", speedups)
    return failed


if __name__ == "__main__":
    sys.exit(time_rocke(sys.argv[2]) if sys.argv[1:2] == ["--time"] else main())
