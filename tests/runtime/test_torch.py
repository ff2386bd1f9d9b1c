"""Repeated launches on torch tensors, and the torch operator."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.samples import AXPY_CODES, fresh_axpy, gemm, integers, play_axpy
from runtime.stand_ins import gpu_tensor
from system_tools import ROOT

import rocke as rk

axpy = fresh_axpy()


def test_a_repeated_launch_reads_all_that_may_change(stand_in, torch_stream, ones, checks):
    kernel, stand_in.act = fresh_axpy(), play_axpy
    built = kernel[1](ones(32, 32, index=1), 1.0, y=ones(32, 32, index=1), step=4, BLOCK=16)
    built.run(1, ones(32, 32, index=1), 1.0, ones(32, 32, index=1), 4)
    x, y = ones(32, 32, index=1), ones(32, 32, index=1)
    torch_stream[0] += 0x1000
    stand_in.calls.clear(), checks.clear()
    assert kernel[lambda BLOCK: (32 // BLOCK, 3)](x, 0.5, y=y, step=6, BLOCK=16) is built
    built.run([5], x, 0.25, y, 7)
    assert y[31, 31] == 1 + 6.5 + 7.25
    built.run(1, x, -1e39, y, 7)
    built.run((0, 1), x, 1.0, y, 7)
    assert y[0, 0] == -np.inf
    assert [launch.grid for launch in stand_in.launches[2:]] == [(2, 3, 1), (5, 1, 1), (1, 1, 1)]
    assert (stand_in.calls, checks) == (["launch on 1 in 7f0000002001"] * 3, [])


def test_every_quick_path_tells_torch_of_its_writes(stand_in, ones, checks):
    kernel = fresh_axpy()
    built = kernel[1](ones(32, 32), 1.0, ones(32, 32), 3)
    built.run(1, ones(32, 32), 1.0, ones(32, 32), 3)
    checks.clear()
    for launch in (lambda *args: kernel[1](*args), lambda *args: built.run(1, *args)):
        for rows in (32, 64):  # the same sizes, and new ones
            x, y = ones(rows, 32), ones(rows, 32)
            launch(x, 1.0, y, 3)
            assert (x._version, y._version, y.requires_grad) == (0, 1, False)
            launch(x.requires_grad_(), 1.0, y, 3)
            with pytest.raises(rk.ContractError, match=r"through the kernel \w*axpy"):
                y.sum().backward()
    assert not checks


def test_a_repeated_launch_still_keeps_the_contract(stand_in, ones):
    x = ones(32, 32)
    built = axpy.compile(x, 1.0, x)
    built.run(1, x, 1.0, x)
    shifted = ones(1025)[1:].view(32, 32)
    for args in [(gpu_tensor(shifted), 1.0, x), (gpu_tensor(x.T), 1.0, x), (x, 1.0, x, 2**31)]:
        with pytest.raises(rk.ContractError):
            built.run(1, *args)
    for grid in (-1, (1.0,), (True,), (1, 2**31)):
        with pytest.raises(rk.ContractError, match="grid"):
            built.run(grid, x, 1.0, x)
    assert len(stand_in.launches) == 1


def test_a_repeated_launch_still_checks_the_grid(stand_in, ones, checks):
    stand_in["architecture"], axpy, x = b"gfx1201", fresh_axpy(), ones(32, 32)
    axpy[1, 65535](x, 1.0, x)
    before = len(checks)
    with pytest.raises(rk.ContractError, match="at most 65535 workgroups"):
        axpy[1, 65536](x, 1.0, x)
    assert len(checks) == before
    assert [launch.grid for launch in stand_in.launches] == [(1, 65535, 1)]


def test_whatever_reaches_the_binary_gives_another_variant(install, torch, monkeypatch):
    install("hip")
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, raising=False)
    x, outer = gpu_tensor(torch.ones(256)), 1

    @rk.kernel
    def fill(out, VALUE: rk.Const = 1):
        rk.store(out, 0, rk.full((256,), VALUE + outer, "fp32"))

    launch, mutable = fill[1], torch.tensor(5)
    built = [launch(x), launch(x, 2), launch(x, 3), launch(x, 3.0), launch(x, waves=2)]
    built += [launch(x, mutable), launch(x, mutable.add_(1))]
    assert launch(x) is built[0]
    outer = 2
    built.append(launch(x))
    monkeypatch.setenv("ROCKE_TOOLCHAIN", "no such toolchain")
    with pytest.raises(rk.CompileError, match="no such toolchain"):
        launch(x)
    assert len(set(built)) == len(built)


@rk.kernel
def widen(x, out):
    rk.store(out, (0, 0), rk.load(x, (0, 0), (32, 32)).dequantize("fp32"))


def test_scaled_tensors_and_maps_repeat_to_the_same_bytes(stand_in, torch, ones, checks):
    def scaled(scale):
        data, scales = (gpu_tensor(torch.zeros(32, n, dtype=torch.uint8)) for n in (16, 2))
        return rk.ScaledTensor(data, scales, "nvfp4", tensor_scale=scale), ones(32, 32)

    def halves(_):
        return *(gpu_tensor(torch.ones(64, 128).half()) for _ in "ab"), ones(64, 64)

    for kernel, make in ((widen, scaled), (gemm, halves)):
        first, second = make(2.0), make(3.0)
        built = kernel.compile(*first)
        checks.clear()
        for args in (first, second):
            built.run(1, *args)
        assert len(checks) == 1
        built._repeats.clear(), built._families.clear()
        built.run(1, *second)
        earlier, quick, full = (launch.arguments for launch in stand_in.launches[-3:])
        assert quick == full != earlier


@pytest.mark.parametrize("gpus", [1, 2])
def test_threads_do_not_mix_their_arguments(stand_in, ones, gpus):
    stand_in["devices"] = gpus
    arrays = [ones(32, 32) for _ in range(8)]
    built = axpy.compile(arrays[0], 1.0, arrays[0])

    def work(number):
        for _ in range(25):
            built.run(number + 1, arrays[number], float(number), arrays[number])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(stand_in.launches) == 200
    for launch in stand_in.launches:
        number = launch.grid[0] - 1
        assert launch.numbers(AXPY_CODES)[5:7] == [number, arrays[number].data_ptr()]


def _weights(torch):
    packed = rk.quantize(integers(24, 64, seed=1) * np.repeat([1, 4], 32), "mxfp4")
    parts = map(torch.from_numpy, (packed.data, packed.scales))
    return rk.ScaledTensor(*parts, "mxfp4").T, torch.from_numpy(packed.dequantize("fp64").T)


def test_the_operator_compiles_into_one_graph(torch):
    scaled, dense = _weights(torch)
    plain, bias, graphs = dense.bfloat16(), torch.arange(24.0), []

    def layer(x):
        first = rk.torch_matmul(x, scaled, bias=bias, target="gfx950")
        return first + rk.torch_matmul(x, plain, alpha=2.0, target="gfx950")

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for rows in (20, 28):
        x = torch.from_numpy(integers(rows, 64)).bfloat16()
        assert torch.equal(compiled(x).double(), 3 * x.double() @ dense + bias)
    (graph,) = graphs
    assert graph.code.count("torch.ops.rocke.matmul") == 2


@pytest.mark.parametrize(("a", "b"), [((3, 1, 4, 8), (2, 8, 5)), ((8,), (8, 5)), ((4, 8), (8,))])
def test_the_operators_shapes_are_those_of_matmul(torch, a, b):
    for given, accumulator in ((torch.half, torch.float), (torch.int8, torch.int32)):
        x, w = (torch.empty(shape, dtype=given, device="meta") for shape in (a, b))
        result = rk.torch_matmul(x, w)
        assert (result.shape, result.dtype) == ((np.ones(a) @ np.ones(b)).shape, accumulator)


def test_the_operators_gradients(torch):
    shapes = (20, 32), (32, 24), (24,)
    mine = [
        torch.from_numpy(integers(*s, seed=n)).half().requires_grad_() for n, s in enumerate(shapes)
    ]
    exact = [each.detach().double().requires_grad_() for each in mine]
    weights = torch.from_numpy(integers(20, 24, seed=7))
    rk.torch_matmul(*mine[:2], bias=mine[2], alpha=2.0, target="gfx950").backward(weights)
    (2 * exact[0] @ exact[1] + exact[2]).backward(weights.double())
    assert all(torch.equal(x.grad.double(), y.grad) for x, y in zip(mine, exact, strict=True))
    with pytest.raises(rk.ContractError, match="is not torch's"):
        rk.torch_matmul(mine[0], np.ones((32, 2)))


def test_a_compiled_function_may_be_the_first_to_use_the_operator(torch):
    script = """
from rocke import torch_matmul
import torch

assert not hasattr(torch.ops.rocke, "matmul")
layer = torch.compile(lambda x: torch_matmul(x, x.T), fullgraph=True, backend="eager")
assert layer(torch.empty(16, 64, dtype=torch.half, device="meta")).shape == (16, 16)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
