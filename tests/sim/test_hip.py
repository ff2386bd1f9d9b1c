"""What each clang makes of ordinary HIP."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from sim.harness import compiled_hip

from rocke.catalog import ArchTarget
from rocke.errors import Location, SimulationError
from rocke.sim import Buffer, launch, parse

SOURCE = Path(__file__).parent / "kernels" / "assorted.hip"
GEMM = SOURCE.with_name("mxfp8_gemm.hip")


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n & 1 else n // 2)


def expected_row(x, i):
    value, t, group = x[i], i % 128, x[i // 128 * 128 :][:128]
    cases = {0: x[0], 3: value.bit_count(), 5: -(value // 7)}
    wide = 0x9E3779B97F4A7C15 * value % 2**64 * (2**64 - 1 - t)
    return [
        group[127 - t] + 1000 * sum(v & 3 == t & 3 for v in group),
        collatz_steps(value),
        [2, 3, 5, 7, 11, 13][value % 6],
        t % 40 * value if t % 40 < value % 40 else 0,
        cases.get(value & 7, min(value, 50)),
        (group if t & 1 else x)[5],
        ((wide >> (t & 63 | 32)) + 2**31) % 2**32 - 2**31,
        sum(x[n] for n in (t, t + 3) if n < 16),
    ]


@pytest.mark.parametrize("level", ["-O1", "-O2", "-O3"])
@pytest.mark.parametrize("version", [20, 22, 23])
def test_ordinary_hip(version, level):
    program = parse(compiled_hip(SOURCE, "gfx942", version, level))
    x = np.random.default_rng(1).integers(1, 100, 384, np.int32)
    pairs = np.array([(1, 2.3), (2, 7.7)], np.dtype([("tag", "i1"), ("weight", "f8")], align=True))
    out, real = np.zeros((384, 8), np.int32), np.zeros(384, np.float32)
    buffers = [Buffer("out", out), Buffer("real", real), Buffer("x", x), Buffer("pairs", pairs)]

    def start(shift, **options):
        target = ArchTarget.from_gfx("gfx942")
        launch(program, target, (3, 1, 1), 128, [*buffers, shift, 1.25], **options)

    start(0)
    assert out.tolist() == [expected_row(x.tolist(), i) for i in range(384)]
    half = (x * 1.25).astype(np.float16) * np.float16(0.1)
    brain = np.tile(pairs["weight"], 192).astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(real, np.where(x == 9, -np.inf, np.maximum(half, brain)))

    with pytest.raises(SimulationError, match=r"\(2, 0, 0\), wave 1, lane 63.*outside x") as raised:
        start(1)
    assert raised.value.at.text.endswith("the faulting line")
    with pytest.raises(SimulationError) as located:
        start(1, locate=lambda line: Location("mine.py", line + 100))
    assert located.value.at == Location("mine.py", raised.value.at.line + 100)


def mxfp8(rng, rows, k):
    data = rng.normal(0, 8, (rows, k)).astype(ml_dtypes.float8_e4m3fn)
    scales = rng.integers(120, 134, (rows, k // 32), np.uint8)
    return data, scales, data.astype(np.float64) * 2.0 ** (scales.repeat(32, axis=1) - 127.0)


def run_gemm(program, m, n, k, **options):
    rng = np.random.default_rng(2)
    (*a, a_values), (*b, b_values) = mxfp8(rng, m, k), mxfp8(rng, n, k)
    c = np.zeros((m, n), np.float32)
    inputs = [Buffer(f"in{i}", array, writable=False) for i, array in enumerate([*a, *b])]
    target, grid = ArchTarget.from_gfx("gfx1250"), (m // 128, n // 128, 1)
    report = launch(program, target, grid, 128, [*inputs, Buffer("c", c), n, k], **options)
    return c, a_values @ b_values.T, report


@pytest.mark.parametrize("version", [22, 23])
def test_a_pipelined_gemm(version):
    program = parse(compiled_hip(GEMM, "gfx1250", version, "-O3"))
    c, expected, report = run_gemm(program, 256, 384, 384, count=True, track_writes=True)
    assert np.abs(c - expected).max() < 1e-6 * np.abs(expected).max()
    assert not report.unwritten["c"].any()
    assert (report.reads.lds_accesses, report.reads.lds_conflict_cycles) == (6 * 4 * 3 * 32, 0)


@pytest.mark.parametrize(
    ("missing", "words"),
    [
        ("WAIT", "comes before wave . has waited for its copy at mxfp8_gemm.hip:4"),
        ("BARRIER", "races with the copy by wave"),
        ("SECOND_BUFFER", "refill of LDS .* races with the read by wave"),
    ],
)
def test_faults_planted_in_the_gemm(missing, words):
    program = parse(compiled_hip(GEMM, "gfx1250", 22, f"-O2 -DWITHOUT_{missing}"))
    with pytest.raises(SimulationError, match=words):
        run_gemm(program, 128, 128, 256)
