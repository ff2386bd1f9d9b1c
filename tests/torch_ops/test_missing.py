"""Writes bump versions, and a derivative that rocke lacks raises when it is asked for."""

import copy
import gc
import inspect
import io
import subprocess
import sys

import numpy as np
import pytest
from system_tools import ROOT
from torch_ops.samples import scaled_copy, to_mxfp8

import rocke as rk

ON_ONE_TARGET = pytest.mark.targets("gfx950")


def refused():
    return pytest.raises(rk.ContractError, match="a gradient was asked for")


@ON_ONE_TARGET
def test_every_write_bumps_the_version(torch, integers, device):
    x, whole = integers(16, 32), integers(2, 16, 32)
    built, w = scaled_copy.compile(x, x), integers(32, 32)
    writes = [
        lambda out: scaled_copy[1](x, out=out),
        lambda out: built.run(1, x, out),
        lambda out: scaled_copy.tuned(BLOCK=[16], progress=False)[1](x, out),
        lambda out: rk.torch_op(scaled_copy, 1)(x, out),
        lambda out: rk.matmul(x, w, out=out),
        *[lambda out: built.simulate(1, x, out)] * (device == "sim"),
    ]
    for write in writes:
        for _ in range(3):  # The later ones take the quick paths.
            before = whole._version
            write(whole[1])
            assert whole._version > before
        with torch.inference_mode():
            write(torch.empty_like(x))
    assert x._version == w._version == 0
    scaled = rk.quantize(x, "mxfp8").to(x.device)
    for _ in range(3):
        before = scaled.data._version, scaled.scales._version
        to_mxfp8[1](x, scaled)
        assert scaled.data._version > before[0] and scaled.scales._version > before[1]


@ON_ONE_TARGET
def test_a_kernels_output_refuses_a_gradient(torch, integers):
    x, other = integers(16, 32, grad=True), integers(16, 32, grad=True)
    for out in (integers(16, 32), integers(32, 32).chunk(2)[1], other * 1, other):
        scaled_copy[1](x, out)
        assert torch.equal(out, 2 * x)
        with refused():
            (out + x).sum().backward()
    with torch.no_grad():
        other.zero_()
    scaled_copy[1](other, other)  # as an optimiser does
    other.sum().backward()
    out = integers(16, 32)
    with torch.no_grad():
        scaled_copy[1](x, out)
    assert not out.requires_grad


@ON_ONE_TARGET
@pytest.mark.parametrize("is_old", [False, True])
def test_a_write_to_one_part_of_a_split_leaves_the_others_usable(torch, integers, is_old):
    x = integers(48, 32, grad=True)
    q, k, v = (x * 1).split(16)
    v = v.view(16, 2, 16)
    if is_old:
        gc.collect()
    scaled_copy[1](k, k)
    total = q + k + v.flatten(1)
    assert torch.equal(total, x[:16] + 2 * x[16:32] + x[32:])
    with refused():
        total.sum().backward()
    first, second = torch.zeros_like(x[:32]).chunk(2)
    scaled_copy[1](x[:16], first)
    assert torch.equal(first + second, 2 * x[:16])


@ON_ONE_TARGET
def test_a_users_function_may_write_parts_of_a_split(torch, integers):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(_, q, k):
            scaled_copy[1](q, q)
            scaled_copy[1](k, k)
            return q, k

        @staticmethod
        def backward(_, of_q, of_k):
            return 2 * of_q, 2 * of_k

    x, weights = integers(3, 16, 32, grad=True), integers(3, 16, 32)
    q, k, v = (x * 1).unbind()
    q, k = Doubled.apply(q, k)
    (torch.stack([q, k, v]) * weights).sum().backward()
    assert torch.equal(x.grad[:2], 2 * weights[:2]) and torch.equal(x.grad[2], weights[2])

    # A plain view in place of these results would skip Doubled's backward.
    with torch.no_grad():
        scaled_copy[1](q, q)
    with pytest.raises(RuntimeError, match="modified inplace"):
        k.sum()


@ON_ONE_TARGET
def test_reading_a_view_never_drops_its_backward(torch, integers):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.view_as(x)

        @staticmethod
        def backward(_, gradient):
            return -gradient

    base, out = integers(16, 32, grad=True) * 1, integers(16, 32)
    view = Reversed.apply(base)
    base.mul_(3)
    scaled_copy[1](view, out)
    assert torch.equal(out, 2 * base)
    with refused():
        out.sum().backward()
    with pytest.raises(RuntimeError, match="modified inplace"):
        view.sum()


@ON_ONE_TARGET
def test_a_users_function_supplies_the_gradient(torch, integers):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            out = torch.empty_like(x)
            scaled_copy[1](x, out)
            return out

        @staticmethod
        def backward(_, gradient):
            return Doubled.apply(gradient.contiguous())

    x = integers(16, 32, grad=True)
    (Doubled.apply(x) + x).sum().backward()
    assert (x.grad == 3).all()


@ON_ONE_TARGET
def test_the_library_refuses_only_what_is_asked_for(torch, integers):
    x, w = integers(16, 32, grad=True), integers(32, 32, grad=True)
    plain = rk.quantize(w.detach(), "fp8e4m3_fp32_32").to(x.device)
    trained = rk.ScaledTensor(plain.data, plain.scales.requires_grad_(), plain.format)
    factor = torch.tensor(2.0, requires_grad=True)
    factored = rk.ScaledTensor(plain.data, None, "fp8", tensor_scale=factor)
    written = rk.quantize(w.detach()[:16], "mxfp8").to(x.device)
    to_mxfp8[1](w[:16], written)
    for weights in (rk.quantize(w, "mxfp8")[:16], trained, written, factored):
        loss = rk.matmul(x, weights.T).sum() + w.sum()
        assert torch.autograd.grad(loss, x, retain_graph=True)[0].any()
        with refused():
            loss.backward()
    for out in (integers(16, 32), integers(16, 32, grad=True)):
        assert rk.matmul(x, w, out=out) is out
        assert torch.equal(out, x @ w)
        with refused():
            (out + x).sum().backward()


@ON_ONE_TARGET
def test_other_modes_raise(torch, integers):
    from torch.autograd import forward_ad

    x, w = integers(16, 32), integers(32, 32)

    def with_kernel(x):
        out = torch.empty_like(x)
        scaled_copy[1](x, out)
        return out

    def quantised(x):
        return rk.matmul(rk.quantize(x, "mxfp8").to(x.device), w)

    for function in (lambda x: rk.matmul(x, w), with_kernel, quantised):
        with forward_ad.dual_level():
            function(x)
            with pytest.raises(rk.ContractError, match="forward-mode"):
                function(forward_ad.make_dual(x, x.clone()))
        with pytest.raises(rk.ContractError, match=r"torch\.func"):
            torch.func.jvp(function, (x,), (x,))
        with pytest.raises(rk.ContractError, match=r"torch\.func"):
            torch.func.vmap(function)(x[None])
        with pytest.raises(rk.ContractError, match=r"torch\.func"):
            torch.func.grad(lambda x, f=function: f(x).sum())(x)
    constant = torch.func.grad(lambda y: (rk.matmul(x, w) * y).sum())(x.float())
    assert torch.equal(constant, (x @ w).float())


@ON_ONE_TARGET
def test_autograd_follows_what_a_transform_does_not(torch, integers):
    x, w = integers(16, 32, grad=True), integers(32, 32)

    def loss(function):
        return torch.func.vmap(lambda factor: function() * factor)(x.new_ones(3)).sum() + x.sum()

    (gradient,) = torch.autograd.grad(loss(lambda: rk.matmul(x, w)), x)
    assert torch.equal(gradient, (3 * w.sum(1) + 1).expand(16, 32))
    outs = integers(16, 32), integers(16, 32)
    for function in (
        lambda: scaled_copy[1](x, outs[0]) and outs[0],
        lambda: rk.matmul(x, w, out=outs[1]),
        lambda: rk.matmul(rk.quantize(x, "mxfp8").to(x.device), w),
    ):
        total = loss(function)
        with refused():
            total.backward()


@ON_ONE_TARGET
def test_a_gradient_depends_on_what_was_quantised(torch, integers):
    x, w = integers(16, 32, grad=True), integers(32, 32, grad=True)
    y = rk.matmul(x, rk.quantize(w, "mxfp8").T)
    with pytest.raises(rk.ContractError, match="a batch of gradients"):
        torch.autograd.grad(y, x, y.new_ones(2, 16, 32), is_grads_batched=True)
    (gradient,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert torch.equal(gradient, w.sum(0).expand(16, 32))
    with refused():
        (gradient.sum() + w.sum()).backward()


@ON_ONE_TARGET
def test_a_write_reaches_every_view_of_a_scaled_tensor(torch, integers):
    x, w = integers(16, 32, grad=True), integers(16, 32, grad=True)
    cache = rk.quantize(integers(32, 32), "mxfp8").to(x.device)
    earlier, copied = cache.T, copy.deepcopy(cache)
    to_mxfp8[1](w, cache[:16])
    for weights in cache.T, earlier:
        with refused():
            (rk.matmul(x, weights).sum() + w.sum()).backward()
    rk.matmul(x, copied.T).sum().backward()


@ON_ONE_TARGET
@pytest.mark.filterwarnings("ignore:.*the trace", "ignore::DeprecationWarning")
def test_a_tracer_never_leaves_a_kernel_out(torch, integers):
    from torch.fx.experimental.proxy_tensor import make_fx

    def through(launch):
        def function(x):
            out = torch.zeros_like(x)
            launch(x, out)
            return out

        return function

    x, y = integers(16, 32), integers(16, 32)
    for trace in torch.jit.trace, lambda function, x: make_fx(function)(x):
        with pytest.raises(rk.ContractError, match="leave out the kernel scaled_copy"):
            trace(through(scaled_copy[1]), x)
    assert torch.equal(make_fx(through(rk.torch_op(scaled_copy, 1)))(x)(y), 2 * y)


def test_results_on_the_host_still_reach_numpy(torch):
    x, out = torch.ones(16, 32, dtype=torch.half, requires_grad=True), torch.empty(16, 32)
    scaled_copy[1](x, out, target="gfx950")
    assert (out.numpy() == 2).all()
    assert (np.asarray(rk.matmul(x, x.T, target="gfx950")) == 32).all()
    torch.save(out, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), out)
    assert (copy.deepcopy(rk.quantize(x, "mxfp8")).dequantize() == 1).all()


@pytest.mark.parametrize(
    "name",
    [
        "matmul",
        "grouped_matmul",
        "moe",
        "attention",
        "varlen_attention",
        "paged_attention",
        "convert_scales",
    ],
)
def test_an_entry_has_the_librarys_signature(name):
    entry = getattr(rk, name)
    own = getattr(inspect.getmodule(entry).api, name)
    assert (inspect.signature(entry), entry.__doc__) == (inspect.signature(own), own.__doc__)


def test_numpy_needs_no_torch():
    script = """
import sys, numpy as np, rocke as rk
x = np.ones((16, 32), "f2")
assert (rk.matmul(x, rk.quantize(x, "mxfp8").T, target="gfx950") == 32).all()
rk.attention, rk.torch_op
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
