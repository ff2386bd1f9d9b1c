"""Holds the timing model to loops whose efficiency AMD has measured.

Each rung is rocke's own spelling of a design in ROCm/gfx950-gluon-tutorials, which gives the
measured share of the loop's cycles in which the matrix units are busy. The model's constants were
fitted on the gfx950 GEMM rungs alone. Nothing runs on a GPU.

Needs `triton==3.9.0`, in this Python or in the one that --triton-python names.
"""

import argparse
import json
import lzma
import math
import os
import re
import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import rocke as rk
from rocke.catalog.timing import timing_of
from rocke.timing.assembly import Needs, read_assembly
from rocke.timing.loops import Flow
from rocke.timing.model import profile_of

HERE = Path(__file__).resolve().parent
STORED = HERE.parent / "tests/timing/ladder.json.xz"
TOLERANCE_POINTS = 8
LEVEL_POINTS = 2  # Rungs that were measured closer than this have no order.
SWEEPS = {"memory_latency_cycles": range(640, 801, 40), "barrier_cycles": (4, 8, 12, 16)}


class Rung(NamedTuple):
    name: str
    ladder: str
    measured: float
    """Per cent."""
    design: dict

    @property
    def is_held_out(self):
        return not self.ladder.startswith("gfx950")


def design(kernel, waves=4, element="fp16", **constants):
    target = "gfx942" if kernel.startswith("gfx942") else "gfx950"
    options = {"target": target, "waves": waves, "element": element}
    return {"kernel": kernel, **options, "constants": constants}


def quadrants(order, kind="fp16", tile=(256, 256), atom=16):
    element = {"fp16": "fp16", "fp8": "fp8e4nv", "mxfp4": "u8"}[kind]
    constants = {"BM": tile[0], "BN": tile[1], "KIND": kind, "ATOM": atom, "ORDER": order}
    return design("gfx950.quadrants", 8 if order == "ping-pong" else 4, element, **constants)


def with_peephole(kind):
    return quadrants("paced", kind) | {"peephole": True}


def four_waves(read_cycles, per_phase=1):
    return design("gfx942.four_waves", READ_CYCLES=read_cycles, PER_PHASE=per_phase)


def eight_waves(per_phase=1):
    return design("gfx942.eight_waves", 8, PER_PHASE=per_phase)


def attention(lazy, paced):
    return design("attention.attention", 8, "bf16", LAZY=lazy, PACED=paced)


RUNGS = [
    # kernels/gemm/intra_wave/a16w16: v0, v3, v4, v5, and v9 three times. Then inter_wave/a16w16.
    Rung("naive", "gfx950 fp16", 25.6, design("gfx950.naive")),
    Rung("no-prefetch", "gfx950 fp16", 42.1, design("gfx950.whole_tiles", AHEAD=0)),
    Rung("two-stages", "gfx950 fp16", 57.7, design("gfx950.whole_tiles", AHEAD=1)),
    Rung("reads-ahead", "gfx950 fp16", 58.4, design("gfx950.whole_tiles", AHEAD=2)),
    Rung("quadrants", "gfx950 fp16", 71.8, quadrants("llvm")),
    Rung("quadrants-paced", "gfx950 fp16", 95.9, quadrants("paced")),
    Rung("quadrants-peephole", "gfx950 fp16", 98.4, with_peephole("fp16")),
    Rung("ping-pong", "gfx950 fp16", 99.8, quadrants("ping-pong")),
    # docs/tcp_bound_tile_model.md
    Rung("paced-128x64", "gfx950 tiles", 47, quadrants("paced", tile=(128, 64))),
    Rung("paced-256x64", "gfx950 tiles", 55, quadrants("paced", tile=(256, 64))),
    Rung("paced-128x128", "gfx950 tiles", 69, quadrants("paced", tile=(128, 128))),
    Rung("paced-256x128", "gfx950 tiles", 83, quadrants("paced", tile=(256, 128))),
    # kernels/gemm/{intra,inter}_wave/{a8w8,a4w4}
    Rung("fp8-paced", "gfx950 fp8", 99.5, with_peephole("fp8")),
    Rung("fp8-ping-pong", "gfx950 fp8", 99.7, quadrants("ping-pong", "fp8")),
    Rung("mxfp4-ping-pong", "gfx950 MXFP4", 79.6, quadrants("ping-pong", "mxfp4")),
    Rung("mxfp4-paced", "gfx950 MXFP4", 94.1, with_peephole("mxfp4")),
    Rung("mxfp4-ping-pong-32", "gfx950 MXFP4", 98.9, quadrants("ping-pong", "mxfp4", atom=32)),
    # kernels/gemm/gfx942: 4096 cycles in 5871, 5375, 5159, 4604, 4507 and 4108.
    Rung("gfx942-quadrants", "gfx942 fp16", 69.8, four_waves(0)),
    Rung("gfx942-paced-conflicts", "gfx942 fp16", 76.2, four_waves(32, per_phase=2)),
    Rung("gfx942-paced-as-gfx950", "gfx942 fp16", 79.4, four_waves(16)),
    Rung("gfx942-ping-pong-conflicts", "gfx942 fp16", 89.0, eight_waves(per_phase=2)),
    Rung("gfx942-paced", "gfx942 fp16", 90.9, four_waves(32)),
    Rung("gfx942-ping-pong", "gfx942 fp16", 99.7, eight_waves()),
    # kernels/attention
    Rung("attention", "attention", 68, attention(lazy=False, paced=False)),
    Rung("attention-lazy", "attention", 69, attention(lazy=True, paced=False)),
    Rung("attention-paced", "attention", 86, attention(lazy=False, paced=True)),
    Rung("attention-lazy-paced", "attention", 94.5, attention(lazy=True, paced=True)),
]  # fmt: skip


def compile_rungs(rungs, python, folder):
    """Writes NAME.s into `folder` for each."""
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run(
            [python, "-m", "ladder_kernels.build", folder.resolve()],
            input=json.dumps({rung.name: rung.design for rung in rungs}),
            cwd=HERE,
            env={**os.environ, "TRITON_CACHE_DIR": cache},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        sys.exit(f"Triton failed:\n{done.stderr[-3000:]}")


def store(texts):
    """Keep for the tests what the model reads: each kernel's instructions, up to its last loop."""
    kept = {}
    for rung, text in texts:
        listing = read_assembly(text)
        program, flow = listing.program, Flow(listing.program)
        last = program.lines[program.blocks[max(flow.main_loop().blocks)].stop - 1]
        lines = [line.partition(";")[0].strip() for line in text.split("\n")]
        is_label = re.compile(r"\.L(BB|keep)\w+:").match
        code = [
            line
            for number, line in enumerate(lines)
            if is_label(line) or (number <= last and line and line[0] != ".")
        ]
        kept[rung.name] = "\n".join([*code, "s_endpgm"])
    STORED.write_bytes(lzma.compress(json.dumps(kept).encode()))


def modelled(rung, assembly, **constants):
    """Per cent. The published grids have one workgroup for each compute unit."""
    target = rk.ArchTarget.from_gfx(rung.design["target"])
    needs = Needs(threads=rung.design["waves"] * target.wave_size)
    listing = read_assembly(assembly)._replace(needs=needs)
    timing = timing_of(target)._replace(**constants)
    return 100 * profile_of(listing, target, workgroups=1, timing=timing).matrix_utilization


def sweep(texts):
    """The error on the fitted rungs as each fitted constant moves from the catalog's value."""
    for constant, values in SWEEPS.items():
        for value in values:
            errors = [
                modelled(rung, text, **{constant: value}) - rung.measured
                for rung, text in texts
                if not rung.is_held_out
            ]
            root_mean_square = math.sqrt(fmean(error**2 for error in errors))
            print(f"{constant} = {value}: {root_mean_square:.2f} points")


def out_of_order(figures):
    """The pairs of one ladder that the model ranks otherwise. `figures` has (rung, per cent)."""
    return [
        (low.name, high.name)
        for (low, low_model), (high, high_model) in combinations(sorted(figures, key=_measured), 2)
        if low.ladder == high.ladder
        and high.measured - low.measured >= LEVEL_POINTS
        and high_model <= low_model
    ]


def _measured(figure):
    return figure[0].measured


def report(figures):
    """Returns whether a fitted rung is out of tolerance or out of order."""
    print("| Ladder | Rung | Measured | Model | Error |\n|---|---|--:|--:|--:|")
    for rung, model in figures:
        numbers = f"{rung.measured:g} | {model:.1f} | {model - rung.measured:+.1f}"
        print(f"| {rung.ladder} | {rung.name} | {numbers} |")
    failed = False
    for title, is_held_out in (("Fitted", False), ("Held out", True)):
        part = [(rung, model) for rung, model in figures if rung.is_held_out == is_held_out]
        if errors := [abs(model - rung.measured) for rung, model in part]:
            swapped = out_of_order(part)
            print(
                f"\n{title}: {len(errors)} rungs, mean error {fmean(errors):.1f} points,"
                f" worst {max(errors):.1f}. Out of order: {swapped or 'none'}."
            )
            failed |= not is_held_out and (max(errors) > TOLERANCE_POINTS or bool(swapped))
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton-python", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--only", default="", metavar="REGEX", help="a part of the rungs' names")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the assembly here, and use what is there"
    )
    parser.add_argument("--fit", action="store_true", help="also vary the fitted constants")
    parser.add_argument("--store", action="store_true", help="refresh the tests' copy of the rungs")
    args = parser.parse_args()
    if args.store and args.only:
        parser.error("--store takes every rung")
    rungs = [rung for rung in RUNGS if re.search(args.only, rung.name)]
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if missing := [rung for rung in rungs if not (folder / f"{rung.name}.s").exists()]:
            compile_rungs(missing, args.triton_python, folder)
        texts = [(rung, (folder / f"{rung.name}.s").read_text()) for rung in rungs]
    if args.store:
        store(texts)
    if args.fit:
        sweep(texts)
    return report([(rung, modelled(rung, text)) for rung, text in texts])


if __name__ == "__main__":
    sys.exit(main())
