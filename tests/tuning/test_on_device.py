"""What only a real card can show."""

import time

import pytest
from tuning import kernels
from tuning.kernels import blocks_of, chosen, example

import rocke as rk

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def needs_torch_on_a_gpu(torch):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no GPU")


def test_a_gemm_gets_the_tile_that_is_plainly_faster(torch, stored):
    a, b = (torch.randint(-2, 3, (4000, 1024), device="cuda").half() for _ in "ab")
    c = torch.zeros(4000, 4000, device="cuda")
    tuned = example("gemm").tuned(BM=[16, 128], BN=[16, 128], BK=[64], stages=[3])
    built = tuned[lambda BM, BN: (rk.cdiv(4000, BM), rk.cdiv(4000, BN))](a, b, c)
    assert chosen(built) == {"BM": 128, "BN": 128, "BK": 64} and stored.entries()[0]["measured"]
    assert torch.equal(c.double(), a.double() @ b.double().T)


def test_trials_on_a_side_stream_leave_views_and_sums_alone(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        x, out = torch.arange(1 << 20, device="cuda").int() % 7, torch.ones(1, device="cuda").int()
        expected = x.clone()
        expected[1::2] *= 2
        rk.kernel(kernels.double).tuned(BLOCK=[256, 1024])[blocks_of(1 << 19)](x[1::2], x[1::2])
        rk.kernel(kernels.total).tuned(BLOCK=[256, 1024])[blocks_of(1 << 20)](x, out)
        assert torch.equal(x, expected) and out.item() == 1 + expected.sum().item()


def test_a_graph_is_captured_before_and_after_tuning(torch, stored):
    x = torch.ones(5000, device="cuda")
    launch = rk.kernel(kernels.double).tuned(BLOCK=[256, 1024])[blocks_of(5000)]
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with pytest.warns(rk.PerformanceWarning, match="captured"), torch.cuda.graph(first):
        launch(x, x)
    launch(x, x)
    with torch.cuda.graph(second):
        launch(x, x)
    first.replay(), second.replay()
    assert (x == 8).all() and [entry["measured"] for entry in stored.entries()] == [False, True]


def test_measure_counts_the_device_and_not_the_host(torch):
    x, y = (torch.empty(1 << 26, device="cuda") for _ in "xy")
    with torch.cuda.stream(torch.cuda.Stream()):
        once = rk.measure(lambda: y.copy_(x))
        twice = rk.measure(lambda: (y.copy_(x), time.sleep(0.01), y.copy_(x)))
    assert 1e11 < 2 * x.nbytes / once < 2e13 and 1.5 * once < twice < 3 * once
