"""Kernels and checks for the tests of torch's operators."""

import rocke as rk


@rk.kernel
def scaled_copy(x, out, factor=2.0, BLOCK: rk.Const = 16):
    at = rk.program_id(0) * BLOCK, 0
    rk.store(out, at, (rk.load(x, at, (BLOCK, 32)) * factor).astype(out.dtype))


@rk.kernel
def to_mxfp8(x, out):
    rk.store(out, (0, 0), rk.quantize(rk.load(x, (0, 0), (16, 32)), "mxfp8"))


@rk.kernel
def dequantized_copy(x, out):
    rk.store(out, (0, 0), rk.load(x, (0, 0), (16, 32)).dequantize(out.dtype))


def values_of(scaled):
    """A ScaledTensor's values in float64, by the host's arithmetic."""
    import torch

    return torch.from_numpy(scaled.to("cpu").dequantize("fp64")).to(scaled.data.device)


def assert_gradients(ours, theirs, inputs, tolerance=0.0):
    """Compare a function's results and gradients with those of torch's own, in float64."""
    import torch

    exact = [x.detach().double().requires_grad_() for x in inputs]
    found, wanted = (y if isinstance(y, tuple) else (y,) for y in (ours(*inputs), theirs(*exact)))
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randint(-2, 3, y.shape, generator=generator).to(y) for y in found]
    found += torch.autograd.grad(found, inputs, weights)
    wanted += torch.autograd.grad(wanted, exact, [w.double() for w in weights])
    for x, y in zip(found, wanted, strict=True):
        assert x.shape == y.shape
        if y.numel():
            assert (x - y).abs().max() <= tolerance * y.abs().max()
