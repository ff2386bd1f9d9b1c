"""A launch on new sizes skips the checks, and sends the bytes that a checked one would."""

import numpy as np
import pytest
from runtime.samples import fresh_axpy, gemm, play_axpy
from runtime.stand_ins import gpu_tensor

import rocke as rk
from rocke.errors import ContractError
from rocke.ir.assumptions import Assumption
from rocke.runtime.arguments import describe
from rocke.runtime.contract import check_memory
from rocke.runtime.signatures import layout_signature, signature
from rocke.runtime.specialization import observe, violation


def verdicts(x):
    """Every answer that a build or a contract can get about an array, but for its divisors."""
    argument, axes = describe("x", x), range(x.ndim)
    asked = [Assumption("x", "data", "small")]
    asked += [Assumption("x", "data", "unit_stride", axis) for axis in axes]
    asked += [Assumption("x", "data", "aligned", axis, n) for axis in axes for n in (4, 8, 16)]
    found = [violation(each, argument) is None for each in asked]
    if not found[0]:  # Only a large array is asked about its steps.
        near = [Assumption("x", "data", "near", axis, n) for axis in axes for n in (2, 64, 4096)]
        found += [violation(each, argument) is None for each in near]
    try:
        check_memory("x", argument, is_written=True)
    except ContractError as error:
        found.append(error.fix)
    return found, [each for each in observe("x", argument, {}) if each.kind != "divisible"]


def test_arrays_of_one_layout_signature_get_the_same_verdicts():
    rng, room, seen, matches = np.random.default_rng(0), np.zeros(64, np.uint16), {}, 0
    sizes = [0, 1, 2, 3, 100, 1 << 15, (1 << 15) + 1, 1 << 20, 1 << 31]
    strides = [
        -2,
        0,
        2,
        2,
        3,
        6,
        8,
        24,
        32,
        4096,
        (1 << 16) - 16,
        1 << 16,
        1 << 18,
        5 << 16,
        1 << 30,
    ]
    for _ in range(6000):
        shape, steps = (rng.choice(each, 2).tolist() for each in (sizes, strides))
        if shape[0] * shape[1] < 2**60:
            x = np.lib.stride_tricks.as_strided(room[rng.choice([0, 1]) :], shape, steps)
            key, found = layout_signature(signature(x)), verdicts(x)
            matches += key in seen
            assert seen.setdefault(key, found) == found, (shape, steps)
    assert matches > 2000


@rk.kernel
def widen(x, out, count):
    tile = rk.load(x, (rk.program_id(0) * 32, 0), (32, 256)).dequantize("fp32")
    rk.store(out, (rk.program_id(0) * 32, 0), tile + count)


def halves(torch, n):
    """The rows of all three change, and so do the strides of b and c."""
    a, b = torch.ones(n, 128).half(), torch.ones(n + 2, 128 + 8 * n).half()[:, :128]
    return gemm, [*map(gpu_tensor, (a, b, torch.ones(n, n + 2)))]


def scaled(layout):
    def make(torch, n):
        host = rk.quantize(np.ones((n, 256)), "mxfp4").with_scale_layout(layout)
        data, scales = (gpu_tensor(torch.from_numpy(part)) for part in (host.data, host.scales))
        x = rk.ScaledTensor(data, scales, "mxfp4", scale_layout=layout)
        return widen, [x, gpu_tensor(torch.ones(n, 256)), n]

    return make


@pytest.mark.parametrize("make", [halves, scaled("compact"), scaled("gfx950_shuffled")])
def test_a_new_size_sends_the_same_bytes(make, stand_in, torch, torch_stream, checks):
    source, first = make(torch, 35)
    kernel = rk.kernel(source.__wrapped__)
    built = kernel[1](*first)
    built.run(1, *first)
    for size in (39, 303):
        _, args = make(torch, size)
        checks.clear()
        assert kernel[2](*args) is built
        built.run(2, *args)
        assert not checks
        built._repeats.clear(), built._families.clear()
        built.run(2, *args)
        assert checks
        earlier, by_kernel, by_built, checked = stand_in.launches[-4:]
        assert by_kernel == by_built == checked and checked.arguments != earlier.arguments


def test_only_the_maps_that_change_are_encoded(install, torch, monkeypatch):
    stand_in = install("cuda")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, raising=False)
    _, (a, b, c) = halves(torch, 39)
    built = gemm[1](a, b, c)
    changing = [each["tensor"] for each in built.manifest["tensor_maps"] if each["tensor"] != "b"]
    stand_in.calls.clear()
    gemm[1](gpu_tensor(a[:35]), b, gpu_tensor(c[:35]))
    assert stand_in.calls.count("encode") == len(changing) < len(built.manifest["tensor_maps"])


def test_a_new_size_gets_the_variant_that_it_would_get_first(stand_in, ones, checks):
    kernel, stand_in.act = fresh_axpy(), play_axpy
    built = {}
    for rows in (33, 64, 35, 48, 96, 80, 37):
        x, y = ones(rows, 32), ones(rows, 32)
        built[rows] = kernel[3](x, 2.0, y=y, step=rows)
        assert (y == 3 + rows).all()
    assert built[33] is built[35] is built[37] is not built[48]
    assert built[48] is built[80] is not built[64] is built[96]
    assert len(checks) == 3


def test_a_new_size_still_keeps_the_contract(stand_in, torch, ones):
    x = ones(64, 32)
    built = fresh_axpy().compile(x, 1.0, x, np.int8(1))
    wide = fresh_axpy().compile(x, 1.0, x, 1)
    built.run(1, x, 1.0, x, 1), wide.run(1, x, 1.0, x, 1)
    far = torch.empty(1 << 31, dtype=torch.uint8).view(torch.float32).view(64, -1)[:, :32]
    unfit = [ones(65, 32), ones(96, 33)[:, :32], ones(1, 32).expand(96, 32)]
    for y in [*unfit, far] if stand_in.kind == "hip" else unfit:  # NVIDIA's addresses are wide.
        with pytest.raises(rk.ContractError, match="argument y"):
            wide.run(1, x, 1.0, gpu_tensor(y), 1)
    for kernel, step in ((built, 300), (wide, 2**31)):
        with pytest.raises(rk.ContractError, match="does not fit"):
            kernel.run(1, ones(96, 32), 1.0, x, step)
    assert len(stand_in.launches) == 2


def test_a_new_size_sees_a_changed_global(stand_in, ones):
    value = 1

    @rk.kernel
    def fill(out):
        rk.store(out, 0, rk.full((256,), value, "fp32"))

    first = fill[1](ones(99))
    value = 2
    assert first is not fill[1](ones(101)) is fill[1](ones(103)) is fill[1](ones(99))


def test_a_jagged_tensor_is_refused(torch):
    x = torch.ones(32, 32)
    jagged = torch.nested.nested_tensor([x, x[:3]], layout=torch.jagged)
    with pytest.raises(rk.ContractError, match="nested"):
        fresh_axpy()[1](jagged, 1.0, x, target="gfx950")
