"""The dry run against plain Python, and the model's choices where the answer is plain."""

import numpy as np
import pytest
from tuning import kernels
from tuning.kernels import chosen, example

import rocke as rk
from rocke.ir.control import AnyLoop, For
from rocke.jit.tuning.coverage import _union_size, covering_grid
from rocke.jit.tuning.dry_run import DryRun


def traced(kernel, *args, **constants):
    request = kernel._variants.request(args, {"target": "gfx942", **constants})
    return kernel._variants.cached_trace(request).module.function, request.arguments


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_union_of_boxes(rank):
    boxes = np.sort(np.random.default_rng(rank).integers(0, 30, (rank, 2, 4 * rank)), axis=1)
    painted = np.zeros([30] * rank, bool)
    for box in boxes.transpose(2, 0, 1):
        painted[tuple(slice(*ends) for ends in box)] = True
    assert _union_size(boxes) == painted.sum()


def test_trip_counts_of_causal_attention_and_of_loaded_lengths():
    q = rk.spec("fp16", (1, 2, 300, 64))
    function, arguments = traced(example("flash_attention"), q, q, q, q, 1.0, CAUSAL=True, D=64)
    runs = DryRun(function, arguments, (6, 1, 1)).runs
    loops = [runs[op.body].ravel().tolist() for op in function.body.walk() if isinstance(op, For)]
    assert loops == [[0, 2, 4] * 2, [2, 2, 1] * 2]
    assert covering_grid(function, arguments, 304) == (6, 1, 1)

    x, lengths = np.ones((3, 500), "f4"), np.int32([65, 0, 500])
    function, arguments = traced(rk.kernel(kernels.row_sums), x, x[:, 0], lengths)
    runs = DryRun(function, arguments, (4, 1, 1), reads_data=True).runs
    (loop,) = (op for op in function.body.walk() if isinstance(op, For))
    assert runs[loop.body].ravel().tolist() == [2, 0, 8, 0]


def test_a_break_is_never_taken_and_a_fallback_never_runs():
    @rk.kernel
    def search(x):
        for at in range(0, x.shape[0], 64):
            if rk.sum(rk.load(x, at, 64)) < 0:
                break
        if not x[0] < 1e30:
            for at in range(x.shape[0]):
                rk.store(x, at, 0.0)

    function, arguments = traced(search, rk.spec("fp32", (6400,)))
    runs = DryRun(function, arguments, (1, 1, 1)).runs
    loops = (op for op in function.body.walk() if isinstance(op, AnyLoop))
    assert [round(runs[loop.body].item()) for loop in loops] == [100, 0]


def test_the_grid_that_stands_in_for_a_compile():
    a, b, c = (rk.spec("fp16", shape) for shape in ((1300, 64), (700, 64), (1300, 700)))
    assert covering_grid(*traced(example("gemm"), a, b, c), 304) == (11, 6, 1)
    x = rk.spec("fp32", (1000,))
    assert covering_grid(*traced(rk.kernel(kernels.total), x, x), 304) == (16, 1, 1)
    assert covering_grid(*traced(rk.kernel(kernels.striding), x, x), 304) == (304, 1, 1)


@pytest.mark.targets("gfx950", "sm_90")
def test_whole_launches_are_compared(target):
    """An iteration of the small tile is always the shorter. One large tile leaves the card idle."""
    tuned = example("gemm").tuned(BM=[16, 128], BN=[64], BK=[32])

    def tile_for(m, n):
        a, b, c = (rk.spec("fp16", shape) for shape in ((m, 4096), (n, 4096), (m, n)))
        return chosen(tuned.compile(a, b, c, target=target))["BM"]

    assert (tile_for(128, 128), tile_for(8192, 8192)) == (16, 128)


@pytest.mark.targets("gfx1201", "sm_90")
def test_a_kernel_with_no_mma(target):
    tuned = example("softmax").tuned(ROWS=[1], STEP=[128, 2048])
    short, long = rk.spec("fp32", (4096, 128)), rk.spec("fp32", (8, 65536))
    assert [chosen(tuned.compile(x, x, target=target))["STEP"] for x in (short, long)] == [
        128,
        2048,
    ]


@pytest.mark.targets("gfx942", "sm_90")
def test_measure_models_launches_on_the_simulator_and_says_so(target):
    double, x = rk.kernel(kernels.double), np.zeros(1 << 24, "f4")

    def modelled(*sizes):
        def launch():
            for size in sizes:
                double[size // 1024](x[:size], x[:size], 1024, target=target)

        with pytest.warns(RuntimeWarning, match="modelled, not measured"):
            return rk.measure(launch)

    small, large = modelled(1 << 12), modelled(1 << 24)
    assert modelled(1 << 12, 1 << 24) == pytest.approx(small + large)
    # No card of these two moves less than 1 TB/s or more than 10.
    assert small < large and 1e12 < 2 * x.nbytes / large < 1e13


def test_under_measure_only_launches_that_write_indices_run():
    double, floats, indices = rk.kernel(kernels.double), np.ones(64, "f4"), np.ones(64, "i4")
    with pytest.warns(RuntimeWarning, match="modelled"):
        rk.measure(lambda: [double[1](x, x, target="gfx942") for x in (floats, indices)])
    assert (floats[0], indices[0]) == (1, 2)
    with pytest.raises(ZeroDivisionError):
        rk.measure(lambda: 1 / 0)
    double[1](floats, floats, target="gfx942")
    assert floats[0] == 2
    with pytest.raises(rk.InputError, match="takes a function"):
        rk.measure(None)
