"""Checks rocke against float64 on an H100, and times it beside cuBLAS, cuDNN and Triton.

Needs torch and Triton. Each class of work runs over the layers of real models, with a cold L2 and
no tuning table. A ratio is the peer's time over rocke's, so more is better.
"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from statistics import geometric_mean

import torch
import triton
from hopper_classes import (
    against_triton,
    attention,
    attention_backward,
    bandwidth,
    decoder,
    indexed_rows,
    moe,
    new_sizes,
    own_kernels,
    products,
    quantize,
)
from hopper_classes.harness import Case, Class, Run, Trial

import rocke as rk

CLASSES = {
    name: kind
    for module in (
        products,
        attention,
        attention_backward,
        moe,
        quantize,
        new_sizes,
        own_kernels,
        indexed_rows,
        bandwidth,
        against_triton,
        decoder,
    )
    for name, kind in module.CLASSES.items()
}
MAX_JOBS = 12


class WrongResult(Exception):
    pass


def build(case: Case, peer: int | None, small: bool) -> None:
    """Run one contender once, which leaves its kernels in the caches on disk."""
    with suppress(rk.RockeError, triton.OutOfResources):  # The measurement meets these again.
        trial = case.trial(small)
        (trial.rocke if peer is None else trial.peers[peer])()
    torch.cuda.empty_cache()


def warm_caches(classes: dict[str, Class], jobs: int, small: bool) -> None:
    """Forked processes need not import torch again, but this one must not have used the GPU yet."""
    cases = [case for kind in classes.values() for case in kind.cases]
    tasks = [(case, None) for case in cases]
    if not small:
        tasks += [(case, peer) for case in cases for peer in range(case.peer_builds)]
    with ProcessPoolExecutor(min(jobs, len(tasks)), multiprocessing.get_context("fork")) as pool:
        for task in tasks:
            pool.submit(build, *task, small)


def checked_error(trial: Trial, run: Run, who: str) -> float:
    error = trial.error(run())
    if not error < trial.tolerance:
        raise WrongResult(f"{who} is wrong: a row's relative error is {error:.2g}")
    return error


def fastest_peer(trial: Trial, kind: Class) -> Run:
    if len(trial.peers) == 1:
        return trial.peers[0]
    usable = []
    for run in trial.peers:
        with suppress(triton.OutOfResources):
            run()
            usable.append(run)
    seconds = kind.timer(usable, rounds=1)
    return usable[seconds.index(min(seconds))]


def measure(case: Case, kind: Class) -> float:
    """Print a case's line, and return its ratio."""
    trial = case.trial(small=False)
    peer = fastest_peer(trial, kind)
    peer_error = checked_error(trial, peer, kind.peer) if trial.checks_peer else float("nan")
    errors = checked_error(trial, trial.rocke, "rocke"), peer_error
    ours, theirs = kind.timer([trial.rocke, peer])
    rate = f"{trial.flops / ours / 1e12:.0f}" if trial.flops else ""
    print(
        f"  {case.name:50}{theirs / ours:6.2f}{ours * 1e6:10.1f}{theirs * 1e6:10.1f}{rate:>7}"
        f"{errors[0]:10.2e}{errors[1]:10.2e}  {trial.kernel}",
        flush=True,
    )
    return theirs / ours


def check(case: Case) -> None:
    trial = case.trial(small=True)
    error = checked_error(trial, trial.rocke, "rocke")
    print(f"  {case.name:50}{error:10.2e}  {trial.kernel}", flush=True)


def run_class(name: str, kind: Class, only_check: bool) -> tuple[dict[str, float], int]:
    """The ratio of each case, and how many failed."""
    print(f"\n{name}: {kind.title}")
    if not only_check:
        print(f"  {'against ' + kind.peer:50} ratio  rocke us   peer us TFLOPS     error    peer's")
    ratios = {}
    failures = 0
    for case in kind.cases:
        torch.manual_seed(0)
        try:
            if only_check:
                check(case)
            else:
                ratios[case.name] = measure(case, kind)
        except (WrongResult, rk.RockeError, RuntimeError) as error:
            print(f"  {case.name:50}FAILED: {error}", flush=True)
            failures += 1
    if ratios:
        print(f"  {summary(ratios)}")
    return ratios, failures


def summary(ratios: dict[str, float]) -> str:
    worst = min(ratios, key=ratios.get)
    mean = geometric_mean(ratios.values())
    return f"geometric mean of {len(ratios):2}: {mean:.2f}; worst: {ratios[worst]:.2f} at {worst}"


def chosen_classes(names: list[str], texts: list[str]) -> dict[str, Class]:
    chosen = {}
    for name in dict.fromkeys(names or CLASSES):
        cases = [case for case in CLASSES[name].cases if any(text in case.name for text in texts)]
        if cases:
            chosen[name] = CLASSES[name]._replace(cases=cases)
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes", nargs="*", help=f"default: all of {', '.join(CLASSES)}")
    parser.add_argument("--match", action="append", help="only cases with this in their names")
    parser.add_argument(
        "--check",
        action="store_true",
        help="run each of rocke's kernels once at smaller sizes, as for compute-sanitizer",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(os.cpu_count(), MAX_JOBS),
        help="processes that fill the compile caches first; give 0 under compute-sanitizer",
    )
    options = parser.parse_args()
    if unknown := set(options.classes) - set(CLASSES):
        parser.error(f"there is no class {min(unknown)}; choose from {', '.join(CLASSES)}")
    classes = chosen_classes(options.classes, options.match or [""])
    if not classes:
        parser.error("no case of these classes has such a name")

    started = time.perf_counter()
    os.environ["ROCKE_TUNING_TABLE"] = ""
    if options.jobs > 0:
        warm_caches(classes, options.jobs, options.check)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    print(f"compiled in {time.perf_counter() - started:.0f} s", flush=True)
    results = {name: run_class(name, kind, options.check) for name, kind in classes.items()}
    print()
    for name, (ratios, _) in results.items():
        if ratios:
            print(f"{name:14} against {classes[name].peer:15}{summary(ratios)}")
    failures = sum(count for _, count in results.values())
    print(f"{failures} cases failed, in {time.perf_counter() - started:.0f} s")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
