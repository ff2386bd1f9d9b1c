"""What only a real card can show. The cases that take `device` also run on the simulator."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.samples import fresh_axpy, gemm, integers

import rocke as rk
from rocke.runtime.gpu import devices

axpy = fresh_axpy()


@pytest.mark.targets("gfx942", "sm_90")
def test_strided_host_arrays(target, device):
    x, whole = integers(30, 41)[::-1, 1:].T, integers(50, 64, seed=1)
    expected = whole.copy()
    expected[3:43, 1:61:2] += x * 2.5 + 3
    axpy[2](x, 2.5, whole[3:43, 1:61:2], target=target, device=device)
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.targets("sm_90")
def test_one_row_a_repeated_row_and_no_columns(target, device):
    a, b = integers(64, 128, dtype="f2"), integers(64, 128, dtype="f2", seed=1)
    for x, w in ((a[:1], b), (np.broadcast_to(a[:1], a.shape), b), (a[:, :0], b[:, :0])):
        c = np.full((len(x), 64), np.nan, "f4")
        gemm[1](x, w, c, target=target, device=device)
        np.testing.assert_array_equal(c, x.astype("f8") @ w.T)


@pytest.fixture
def operands(torch):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no GPU")
    a, b = (torch.from_numpy(integers(128, 256, seed=n)).cuda().bfloat16() for n in (0, 1))
    return a, b, torch.zeros(128, 128, device="cuda")


@pytest.mark.gpu
def test_torch_streams_threads_and_timing(torch, operands):
    a, b, c = operands
    built = gemm[2, 2](a, b, c)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # a launch on another stream would overtake this
        later = a * 2
        built.run((2, 2), later, b, c)
        assert torch.equal(c.double(), later.double() @ b.double().T)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(built.run, (2, 2), a, b, c).result()
    assert torch.equal(c.double(), a.double() @ b.double().T)
    kind = devices.find_gpu().kind
    assert devices.time_launch(lambda: built.run((2, 2), a, b, c), kind) > 0
    count = torch.cuda.get_device_properties().multi_processor_count
    assert devices.compute_units(built.target, kind) == count


@pytest.mark.gpu
def test_graph_capture(torch, operands):
    a, b, c = operands

    def work():
        gemm[2, 2](a, b, c)
        return c + rk.torch_matmul(a, b.T)

    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work()
    a.neg_()
    graph.replay()
    assert torch.equal(result.double(), 2 * a.double() @ b.double().T)


@pytest.mark.gpu
def test_the_operator_under_inductor(torch, operands):
    a, b, _ = operands
    compiled = torch.compile(lambda x: rk.torch_matmul(x + 1, b.T) * 2, fullgraph=True)
    assert torch.equal(compiled(a).double(), 2 * (a.double() + 1) @ b.double().T)


@pytest.mark.gpu
def test_jax_inputs(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp, cupy = pytest.importorskip("jax.numpy"), pytest.importorskip("cupy")
    a, c = integers(64, 128), cupy.zeros((64, 64), "f4")
    gemm[1](jnp.asarray(a, "bfloat16"), jnp.asarray(a[::-1], "bfloat16"), c)
    np.testing.assert_array_equal(c.get(), a @ a[::-1].T)


@pytest.mark.gpu
def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    a, b = integers(70, 96, dtype="f2"), integers(96, 40, dtype="f2", seed=1)
    with cupy.cuda.Stream(non_blocking=True):
        result = rk.matmul(cupy.asarray(a), cupy.asarray(b))
        np.testing.assert_array_equal(result.get(), a.astype("f8") @ b)
