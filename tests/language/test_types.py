"""What the real mypy says of users' kernels, and that their annotations change nothing."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from language.support import small_integers
from language.typed import right
from numpy.testing import assert_array_equal
from system_tools import ROOT

import rocke as rk

FOLDER = Path(__file__).with_name("typed")


def test_mypy_reports_each_mistake_and_nothing_else():
    files = [FOLDER / "right.py", FOLDER / "wrong.py", *sorted(ROOT.glob("examples/*.py"))]
    # The project's own strict options check functions with no annotations too, and share a cache.
    command = [sys.executable, "-m", "mypy", *files]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = re.findall(r"(\w+)\.py:(\d+): error: .*\[([\w-]+)\]$", report.stdout, re.MULTILINE)
    # mypy does not follow torch here, so to it an example's torch.nn.Module is no class.
    found = [error for error in errors if not error[2].startswith(("no-untyped", "misc"))]
    expected = [
        ("wrong", str(number), line.partition("  # ")[2])
        for number, line in enumerate((FOLDER / "wrong.py").read_text().splitlines(), 1)
        if "  # " in line
    ]
    assert found == expected, report.stdout + report.stderr


def test_the_kernels_that_mypy_accepts_run():
    a, b = (small_integers((rows, 256), np.float32, rows) for rows in (40, 32))
    bias, out = np.arange(32, dtype=np.float32), np.empty((40, 32), np.float32)
    operands = (rk.quantize(each, "mxfp4") for each in (a, b))
    right.scaled_gemm[2](*operands, bias, out, 0.5, 128, target="gfx950")
    sums = a[:, :128] @ b[:, :128].T + bias
    assert_array_equal(out, np.where(sums > 0, sums, sums / 2))

    total = np.empty(1, np.float32)
    right.row_sums[1](a[:2], np.array([11, -3]), total, target="gfx950")
    assert total == 2 * (a[0, :11].sum() + a[1, 0]) + (a[:2, 0] > 0).sum()


def test_only_documented_attributes_are_public():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    both = {"shape", "ndim", "dtype", "T"}
    assert public(rk.Tile) == both | {"astype", "view", "dequantize", "reshape", "transpose"}
    assert public(rk.Tensor) == both | {"format", "tensor_scale"}
