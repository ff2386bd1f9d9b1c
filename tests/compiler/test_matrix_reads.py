"""sm_90 reads the register operands of its mmas from LDS by ldmatrix."""

import ml_dtypes
import numpy as np
import pytest
from sim.ptx_harness import aligned

import rocke as rk


@rk.kernel
def gemm(a, b, c, BM: rk.Const, BN: rk.Const, BK: rk.Const):
    acc = rk.zeros((BM, BN), "fp32")
    for k in range(0, a.shape[1], BK):
        x = rk.load(a, (0, k), (BM, BK))
        x = (-x.astype("fp32")).astype(a.dtype)  # So that even a wgmma takes it from registers.
        acc = rk.mma(x, rk.load(b, (k, 0), (BK, BN)), acc)
    rk.store(c, (0, 0), acc)


@pytest.mark.parametrize(
    ("tile", "dtype", "orders", "reads"),
    [
        ((16, 128, 64), np.float16, "CC", {"x4.b16", "x4.trans.b16"}),
        ((32, 64, 32), ml_dtypes.bfloat16, "FF", {"x4.b16", "x4.trans.b16"}),
        ((16, 8, 16), np.float16, "FC", {"x4.trans.b16", "x2.trans.b16"}),
        ((48, 24, 48), np.float16, "CC", {"trans.b16"}),
        ((128, 64, 64), np.float16, "CF", {"x4.b16"}),
        ((64, 64, 32), np.float16, "FF", {"x4.trans.b16"}),
        ((64, 64, 64), ml_dtypes.float8_e4m3fn, "CF", {"x4.b16"}),
    ],
)
def test_operands_come_by_tma_and_without_bank_conflicts(tile, dtype, orders, reads):
    (m, n, depth), random = tile, np.random.default_rng(0)
    a, b = (
        aligned(values) if order == "C" else aligned(values.T.copy()).T
        for order, shape in zip(orders, [(m, 3 * depth), (3 * depth, n)], strict=True)
        for values in [random.integers(-4, 5, shape).astype(dtype)]
    )
    c = np.zeros((m, n), np.float32)
    built = gemm.compile(a, b, c, target="sm_90", BM=m, BN=n, BK=depth)
    report = built.simulate((1,), a, b, c)
    assert np.array_equal(c, -a.astype(np.float64) @ b.astype(np.float64))
    assert all(f"{read}.p3" in built.llvm_ir for read in reads)
    assert {map["tensor"] for map in built.manifest["tensor_maps"]} >= {"a", "b"}
    assert report.reads.lds_accesses and not report.reads.lds_conflict_cycles
