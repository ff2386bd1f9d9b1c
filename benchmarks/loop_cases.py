"""The kernels that the AMD benchmarks build, and what their code and a simulation show."""

import re
import runpy
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import gathered_kernels
import hotloop
import numpy as np
import scaled_kernels

import rocke as rk

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SIZE = 8192


class Case(NamedTuple):
    """`tile` is M, N, K; for attention it is queries, keys and head size."""

    name: str
    tile: tuple[int, int, int]
    waves: int = 4
    stages: int = 2

    @property
    def kind(self):
        return self.name.split("-")[0]

    @property
    def format(self):
        fp8 = "fp8e4m3fnuz" if self.target == "gfx942" else "fp8e4m3"
        return {"attention": "fp16", "f16": "fp16", "fp8": fp8}.get(self.kind, self.kind)

    @property
    def formats(self):
        """Of a GEMM's two operands."""
        if self.kind == "fp8blocks":
            element = "fp8e4m3fnuz" if self.target == "gfx942" else "fp8e4m3"
            return [rk.BlockFormat(element, "fp32", 128, rows) for rows in (1, 128)]
        if self.kind == "mxfp8xmxfp4":
            return ["mxfp8", "mxfp4"]
        if self.kind.startswith("bf16x"):
            return ["bf16", self.kind.removeprefix("bf16x")]
        return [self.format] * 2

    @property
    def target(self):
        return self.name.split("-")[1]

    @property
    def may_drain(self):
        """Whether its loop may wait for all loads: only a plain small tile with two stages may."""
        return self.stages <= 2 and max(self.tile[:2]) < 256 and self.kind == "f16"

    @property
    def scale_layout(self):
        return "gfx950_shuffled" if "shuffled" in self.name else "compact"


# triton_kernels.py has the same names, tiles and waves.
CASES = [
    Case("f16-gfx942", (128, 128, 128)),
    Case("f16-gfx942-shallow", (128, 128, 64)),
    Case("f16-gfx950", (128, 128, 128)),
    Case("f16-gfx950-shallow", (128, 128, 64)),
    Case("f16-gfx950-256", (256, 256, 64), 8),
    Case("f16-gfx1201", (128, 128, 64)),
    Case("f16-gfx1250", (128, 128, 256)),
    Case("f16-gfx1250-shallow", (128, 128, 128)),
    Case("mxfp8-gfx950", (128, 128, 256)),
    Case("mxfp8-gfx950-shuffled", (128, 128, 256)),
    Case("mxfp8-gfx950-256", (256, 256, 128), 8),
    Case("mxfp8-gfx1250", (128, 128, 512)),
    Case("mxfp4-gfx950", (128, 128, 512)),
    Case("mxfp4-gfx950-shallow", (128, 128, 256)),
    Case("mxfp4-gfx950-shuffled", (128, 128, 512)),
    Case("mxfp4-gfx950-shuffled-shallow", (128, 128, 256)),
    Case("mxfp4-gfx950-256", (256, 256, 256), 8),
    Case("mxfp4-gfx950-256-shuffled", (256, 256, 256), 8),
    Case("mxfp4-gfx950-256-shuffled-4wave", (256, 256, 256)),
    Case("mxfp4-gfx1250", (128, 128, 1024)),
    Case("mxfp4-gfx1250-shallow", (128, 128, 512)),
    Case("attention-gfx942", (128, 128, 128)),
    Case("attention-gfx950", (128, 128, 128)),
    Case("attention-gfx950-shallow", (128, 64, 128)),
    Case("attention-gfx1250", (128, 128, 128)),
]

# The benchmark builds these too. Those of gfx942 and gfx1250 have the library's tiles.
MORE_CASES = [
    Case("f16-gfx950-256-4wave", (256, 256, 64)),
    Case("bf16-gfx950-256", (256, 256, 64), 8),
    Case("bf16-gfx950-256-4wave", (256, 256, 64)),
    Case("mxfp8-gfx950-256-4wave", (256, 256, 128)),
    Case("mxfp8-gfx950-256-shuffled", (256, 256, 128), 8),
    Case("mxfp8-gfx950-256-shuffled-4wave", (256, 256, 128)),
    Case("f16-gfx942-256", (256, 256, 64), 8),
    Case("bf16-gfx942-256", (256, 256, 64), 8),
    Case("bf16-gfx942-128x256", (128, 256, 64), 8),
    Case("fp8-gfx942-256", (256, 256, 128), 8),
    Case("fp8-gfx942-128x256", (128, 256, 128), 8),
    Case("mxfp8-gfx1250-256", (256, 256, 128), 8, stages=4),
    Case("mxfp4-gfx1250-256", (256, 256, 256), 8, stages=4),
    Case("attention-gfx950-256", (256, 64, 128), 8),
]

# Those of scaled_kernels.py, which have no twin in Triton.
SCALED_CASES = [
    Case("bf16xmxfp4-gfx942", (256, 256, 64), 8),
    Case("bf16xmxfp4-gfx950", (256, 256, 64), 8),
    Case("bf16xmxfp4-gfx950-deep", (128, 256, 128), 8, stages=3),
    Case("bf16xmxfp4-gfx1250", (256, 256, 128), 8),
    Case("bf16xnvfp4-gfx942", (256, 256, 64), 8),
    Case("bf16xnvfp4-gfx950", (256, 256, 64), 8),
    Case("bf16xnvfp4-gfx1250", (256, 256, 128), 8),
    Case("bf16xmxfp8-gfx942", (256, 256, 64), 8),
    Case("bf16xmxfp8-gfx950", (256, 256, 64), 8),
    Case("bf16xmxfp8-gfx1250", (256, 256, 128), 8),
    Case("fp8blocks-gfx942", (128, 256, 128), 8),
    Case("fp8blocks-gfx950", (256, 256, 128), 8),
    Case("fp8blocks-gfx950-128x256", (128, 256, 128), 8),
    Case("fp8blocks-gfx1250", (256, 256, 128), 8, stages=4),
]
BY_NAME = {case.name: case for case in (*CASES, *MORE_CASES, *SCALED_CASES)}

# Those of gathered_kernels.py. Each is held against the same kernel without indices.
GATHERED_CASES = [
    Case("mxfp8xmxfp4-gfx950-shuffled", (64, 128, 256)),
    Case("mxfp8xmxfp4-gfx950", (128, 128, 256)),
    Case("mxfp8xmxfp4-gfx950-shuffled", (128, 256, 128)),
    Case("mxfp8xmxfp4-gfx950", (256, 256, 128)),
    Case("mxfp8xmxfp4-gfx950", (256, 256, 128), 8),
    Case("mxfp8xmxfp4-gfx950-shuffled", (256, 256, 128), 8),
    Case("mxfp8xmxfp4-gfx1250", (64, 128, 256)),
    Case("mxfp8xmxfp4-gfx1250", (128, 128, 256)),
    Case("mxfp8xmxfp4-gfx1250", (128, 256, 128)),
    Case("mxfp8xmxfp4-gfx1250", (128, 256, 128), 8),
    Case("mxfp8xmxfp4-gfx1250", (128, 256, 256)),
    Case("mxfp8xmxfp4-gfx1250", (128, 256, 256), 8),
    Case("mxfp8xmxfp4-gfx1250", (256, 256, 256)),
    Case("mxfp8xmxfp4-gfx1250", (256, 256, 256), 8),
    Case("mxfp8xmxfp4-gfx1250", (256, 256, 128), 8, stages=4),
    Case("bf16-gfx942", (256, 256, 64), 8),
    Case("fp8-gfx942", (128, 256, 128), 8),
    Case("bf16-gfx950", (256, 256, 64), 8),
    Case("fp8-gfx950", (128, 128, 128)),
    Case("bf16-gfx1201", (128, 128, 64)),
    Case("fp8-gfx1201", (128, 128, 64)),
    Case("bf16-gfx1250", (128, 128, 128)),
    Case("fp8-gfx1250", (256, 256, 128), 8, stages=4),
]


@cache
def example(case):
    if case.kind == "fp8blocks":
        return scaled_kernels.scaled_sums
    if case.kind.startswith("bf16x"):
        return scaled_kernels.widened_weights
    name = "flash_attention" if case.kind == "attention" else "gemm"
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


def output_dtype(case):
    return rk.normalize_dtype("fp16" if case.format == "fp16" else "bf16")


def build(case, rows=SIZE, depth=SIZE):
    options = {"target": case.target, "waves": case.waves, "stages": case.stages}
    options |= {"toolchain": "builtin", "BM": case.tile[0], "BN": case.tile[1]}
    if case.kind == "attention":
        x = rk.spec("fp16", (1, 8, rows, case.tile[2]))
        return example(case).compile(x, x, x, x, 0.1, D=case.tile[2], **options)
    a, b = (rk.spec(each, (rows, depth), scale_layout=case.scale_layout) for each in case.formats)
    c = rk.spec(output_dtype(case), (rows, rows))
    return example(case).compile(a, b, c, BK=case.tile[2], **options)


def build_experts(case, is_gathered, depth=SIZE):
    a = rk.spec(case.formats[0], (SIZE, depth))
    b = rk.spec(case.formats[1], (8, SIZE, depth), scale_layout=case.scale_layout)
    c, indices = rk.spec("fp16", (SIZE, SIZE)), rk.spec("i32", (SIZE,))
    options = {"target": case.target, "waves": case.waves, "stages": case.stages}
    options |= dict(zip(("BM", "BN", "BK"), case.tile, strict=True))
    tokens = indices if is_gathered else None
    return gathered_kernels.expert_product.compile(a, b, c, tokens, indices, **options)


def _operand(case, rng, shape, format):
    spread = np.exp2(rng.integers(-3, 2, (*shape[:-1], shape[-1] // 32))).repeat(32, -1)
    values = rng.normal(size=shape) * spread
    if format in ("fp16", "bf16", "fp8e4m3fnuz"):
        rounded = values.astype(rk.normalize_dtype(format).numpy)
        return rounded, rounded.astype(np.float64)
    tensor = rk.quantize(values, format)
    return tensor.with_scale_layout(case.scale_layout), tensor.dequantize(np.float64)


def simulate(case, built):
    """Run the build itself on a few tiles. Returns its error and the simulator's report."""
    rng, (m, n, k), steps = np.random.default_rng(1), case.tile, 2 * case.stages + 1
    if case.kind == "attention":
        shapes = (1, 1, m, k), (1, 1, steps * n, k), (1, 1, steps * n, k)
        operands = [_operand(case, rng, shape, case.format) for shape in shapes]
        args, (q, keys, v) = zip(*operands, strict=True)
        powers = np.exp(0.1 * q @ keys.mT)
        wanted, grid, rest = powers / powers.sum(-1, keepdims=True) @ v, 1, [0.1]
    else:
        sides = zip((2 * m, n), case.formats, strict=True)
        operands = [_operand(case, rng, (rows, steps * k), format) for rows, format in sides]
        args, (a, b) = zip(*operands, strict=True)
        wanted, grid, rest = a @ b.T, (2, 1), []
    out = np.full(wanted.shape, np.nan, output_dtype(case).numpy)
    report = built.simulate(grid, *args, out, *rest)
    return np.abs(out.astype(np.float64) - wanted).max() / np.abs(wanted).max(), report


class Code(NamedTuple):
    verdict: dict
    loop: list[str]
    everything: list[str]


def read_code(hsaco, dynamic_lds=0):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.hsaco")
        path.write_bytes(hsaco)
        verdict = hotloop.judge(path, dynamic_lds=dynamic_lds)
        code = hotloop.disassemble(path, verdict["kernel"], verdict["target"])
    header = [i.address for i in code].index(int(verdict["loop"]["header"], 16))
    loop = next(
        body
        for body, start in hotloop.find_loops(hotloop.control_flow(code)).items()
        if start == header
    )
    order = sorted(loop, key=lambda index: (index < header, index))
    return Code(verdict, [code[index].text for index in order], [i.text for i in code])


def _drains_loads(text):
    return bool(re.search(r"vmcnt\(0\)|s_wait_(load|tensor|async)cnt(_dscnt)? 0x0\b", text))


def _products_over_loads(loop, kinds):
    """How many matrix instructions run between a load and the next wait for all loads."""
    count, is_loading = 0, False
    for turn in range(2):  # The first only finds whether loads are in flight across the back edge.
        for text, kind in zip(loop, kinds, strict=True):
            is_loading = kind == "global_load" or (is_loading and not _drains_loads(text))
            count += turn == 1 and is_loading and kind == "matrix"
    return count


def flaws(case, code, error, report):
    """What is wrong with a build, whatever the timing model says."""
    kinds = [hotloop.classify(text.split()[0]) for text in code.loop]
    products = [at for at, kind in enumerate(kinds) if kind == "matrix"]
    reads_between = kinds[products[0] : products[-1]].count("lds_read")
    stores = [
        text.split()[0] for text in code.everything if re.match(r"(buffer|global)_store", text)
    ]
    is_ping_pong = any(text.startswith("s_setprio") for text in code.loop)
    # Fewer than four are no fragment: on gfx1250 a word of scales may have to move below v256.
    moves = sum(bool(re.match(r"v_(accvgpr|(dual_)?mov_b|pk_mov)", text)) for text in code.loop)
    checks = {
        "wrong numbers": not error < (1e-2 if output_dtype(case) == "bf16" else 2e-3),
        "spills": any(code.verdict[key] for key in ("vgpr_spills", "sgpr_spills", "scratch_bytes")),
        "register moves": case.kind != "attention" and moves >= 4,
        "bank conflicts": report.reads.lds_conflict_cycles > 0,
        "loads not in flight": 4 * _products_over_loads(code.loop, kinds) < len(products),
        "full waits": not case.may_drain and any(map(_drains_loads, code.loop)),
        "reads not interleaved": 4 * reads_between < kinds.count("lds_read") and not is_ping_pong,
        "narrow stores": not all(store.endswith(("dwordx4", "b128")) for store in stores),
    }
    return [flaw for flaw, found in checks.items() if found]
