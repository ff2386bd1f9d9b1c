"""Library calls and users' kernels under torch.compile."""

import os

import numpy as np
import pytest
from system_tools import tool
from torch_ops.samples import assert_gradients, dequantized_copy, scaled_copy, to_mxfp8, values_of

import rocke as rk

pytestmark = pytest.mark.targets("gfx950")


@pytest.fixture
def compiled(torch):
    """Compiles into one graph, and notes rocke's nodes. TORCH_OPS_BACKEND=inductor is slower."""

    def compile(function, dynamic=None):
        def backend(graph, inputs):
            targets = [str(node.target).split(".") for node in graph.graph.nodes]
            compile.nodes = [name[1] for name in targets if name[0] == "rocke"]
            inner = os.environ.get("TORCH_OPS_BACKEND", "aot_eager")
            return torch._dynamo.lookup_backend(inner)(graph, inputs)

        return torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)

    with torch._dynamo.config.patch(error_on_recompile=True):
        yield compile


def test_products_are_nodes_for_any_size(torch, integers, compiled):
    w, bias = integers(32, 32, grad=True), integers(32, grad=True)
    scaled = rk.quantize(integers(32, 32), "mxfp4").to(w.device)
    dense = values_of(scaled)

    def layer(x, w, bias):
        return rk.matmul(rk.matmul(x, scaled.T, out_dtype="fp16"), w.T, bias=bias, split_k=1)

    ours = compiled(layer, dynamic=True)
    for rows in (20, 28):
        inputs = [integers(2, rows, 32, grad=True), w, bias]
        assert_gradients(ours, lambda x, w, bias: x @ dense.T @ w.T + bias, inputs, 2e-3)
    assert compiled.nodes == ["matmul", "matmul"]


def test_quantising_is_a_node(torch, integers, compiled):
    w = rk.quantize(integers(32, 64), "mxfp4").to(integers(1).device)

    def layer(x, data, scales):
        a = rk.quantize(x, "mxfp8").to(x.device)
        b = rk.quantize(x.T, "nvfp4", axis=0, tensor_scale=0.5, scale_layout="compact").to(x.device)
        weights = rk.ScaledTensor(data, scales, "mxfp4")[8:]
        return rk.matmul(a, weights.T), rk.matmul(a, b), torch.as_tensor(b.dequantize())

    ours = compiled(layer, dynamic=True)
    for rows in (20, 28):
        args = integers(rows, 64), w.data, w.scales
        assert all(map(torch.equal, ours(*args), layer(*args)))
    assert compiled.nodes == ["quantize", "quantize", "matmul", "matmul", "dequantize"]


def test_zero_points_travel_through_nodes_and_gradients(torch, integers, compiled):
    format = rk.BlockFormat("i4", "fp16", 32, zero_point=True)
    copy, w = rk.torch_op(dequantized_copy, 1), integers(16, 32) + 1

    def layer(x, w):
        made = rk.quantize(w, format).to(x.device)
        parts = {"zero_points": made.zero_points}
        weights, out = rk.ScaledTensor(made.data, made.scales, format, **parts), torch.empty_like(w)
        copy(weights, out)
        return rk.matmul(x, weights[8:].T), out

    x, values = integers(4, 32, grad=True), values_of(rk.quantize(w, format).to(w.device))
    for function in layer, compiled(layer):
        y, out = function(x, w)
        (gradient,) = torch.autograd.grad(y.sum(), x)
        torch.testing.assert_close(out, values.to(out))
        torch.testing.assert_close(y, (x.double() @ values[8:].T).to(y))
        torch.testing.assert_close(gradient, values[8:].to(x).sum(0).expand(4, 32))
    assert compiled.nodes == ["quantize", "launch", "matmul"]


def test_a_missing_gradient_waits_for_the_backward_pass(torch, integers, compiled):
    x, w, copy = integers(16, 32, grad=True), integers(32, 32), rk.torch_op(scaled_copy, 1)

    def with_kernel(x):
        out = torch.empty_like(x)
        copy(x, out)
        return out + x

    for function in (
        with_kernel,
        lambda x: rk.matmul(x, w, out=torch.empty_like(x)) + x,
        lambda x: rk.matmul(rk.quantize(x, "mxfp8").to(x.device), w) + x,
    ):
        y = compiled(function)(x)
        assert torch.equal(y, function(x))
        with pytest.raises(rk.ContractError, match="a gradient was asked for"):
            y.sum().backward()


def test_parameters_and_views_may_be_written(torch, integers, compiled):
    x, parameter = integers(16, 32, grad=True), integers(2, 16, 32, grad=True)
    copy = rk.torch_op(scaled_copy, 1)

    def to_halves(x):
        out = x.new_empty(32, 32)
        for half in out.chunk(2):
            copy(x, half)
        return out

    def to_parameter(x):
        copy(x, parameter[1])

    assert torch.equal(compiled(to_halves)(x), 2 * x.repeat(2, 1))
    with torch._dynamo.config.patch(error_on_recompile=False):
        torch.compile(to_parameter, backend="eager")(x)
    assert torch.equal(parameter[1], 2 * x)
    with pytest.raises(rk.ContractError, match="a gradient was asked for"):
        (parameter + x).sum().backward()


def test_overwriting_what_autograd_saved_raises(torch, integers, compiled):
    x, w, weight = integers(16, 32), integers(32, 32), integers(16, 32, grad=True)
    copy = rk.torch_op(scaled_copy, 1)

    def function(write, buffer):
        loss = (weight * buffer).sum()
        write(buffer)
        return loss

    for write in lambda out: copy(x, out), lambda out: rk.matmul(x, w, out=out):
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            compiled(function)(write, integers(16, 32)).backward()


def test_forward_mode_is_refused(torch, integers):
    x, w = integers(16, 32), integers(32, 32)

    def layer(x):
        return rk.matmul(rk.quantize(x, "mxfp8").to(x.device), w) + x

    with pytest.raises(rk.ContractError, match=r"torch\.func"):
        torch.compile(lambda x: torch.func.jvp(layer, (x,), (x,)), backend="eager")(x)


def test_a_users_kernel_is_a_node(torch, integers, compiled):
    tuned = scaled_copy.tuned(BLOCK=[16], progress=False)
    copy = rk.torch_op(tuned, lambda x, BLOCK: rk.cdiv(x.shape[0], BLOCK))
    store = rk.torch_op(to_mxfp8, 1)
    scaled = rk.quantize(integers(16, 32), "mxfp8").to(integers(1).device)

    def function(x, out):
        before = out + 1
        copy(x, out[1], x.shape[0])
        store(out[1], scaled)
        return before + out

    ours = compiled(function, dynamic=True)
    for rows in (20, 40):
        x, out = integers(rows, 32), integers(2, rows, 32)
        wanted = torch.stack([2 * out[0] + 1, out[1] + 1 + rows * x])
        assert torch.equal(ours(x, out), wanted)
        assert torch.equal(out[1], rows * x)
        assert np.array_equal(
            values_of(scaled).cpu(), rk.quantize(out[1, :16].cpu(), "mxfp8").dequantize()
        )
    assert compiled.nodes == ["launch", "launch"]


def test_all_else_breaks_the_graph(torch, integers, device):
    x = integers(16, 32)
    built, launch = scaled_copy.compile(x, x), scaled_copy[1]
    host = np.ones((16, 32), "f2")

    def function(x):
        a, b, c, d = (torch.empty_like(x) for _ in range(4))
        scaled_copy[1](x + 1, a)
        launch(a, b)
        built.run(1, b, c)
        rk.torch_op(scaled_copy, 1)(c, d)
        assert rk.matmul(host, host.T, device=device)[0, 0] == 32
        plan = rk.plan_matmul(x, x.T)
        return d + 1, rk.matmul(x, x.T, kernel=plan), rk.quantize(x, "nvfp4").tensor_scale

    found, product, scale = torch.compile(function, backend="eager")(x)
    assert torch.equal(found, 16 * (x + 1) + 1) and torch.equal(product, (x @ x.T).float())
    assert scale == rk.quantize(x, "nvfp4").tensor_scale


def test_inductor_takes_the_operators(torch, integers):
    tool("g++", "g++")
    x, w, copy = integers(16, 32), integers(32, 32), rk.torch_op(scaled_copy, 1)

    def function(x, out):  # It has no work for inductor's own kernels, which are slow to build.
        copy(x, out)
        rk.matmul(x, w, out=out, c=out)
        return rk.matmul(rk.quantize(out, "mxfp8").to(x.device), w)

    outs = integers(16, 32), integers(16, 32)
    found = torch.compile(function, fullgraph=True)(x, outs[0])
    assert torch.equal(found, function(x, outs[1])) and torch.equal(*outs)


def _calls(torch, integers):
    """Calls that reach every operator."""
    x, w = integers(16, 32, grad=True), integers(32, 32, grad=True)
    rk.matmul(x, w, bias=w[0], c=x, beta=2.0)
    scaled = rk.quantize(w.detach().T, "mxfp4", axis=0).to(x.device)
    rk.matmul(x, scaled).sum().backward()
    x, w = x.detach(), w.detach()
    rk.matmul(x, w, out=torch.empty_like(x))
    scaled.with_scale_layout("gfx950_shuffled")
    rk.torch_op(scaled_copy, 1)(x, torch.empty_like(x))
    offsets = torch.tensor([0, 5, 16], device=x.device)
    experts = integers(2, 32, 32, grad=True)
    rk.grouped_matmul(x, experts, offsets, bias=experts[:, 0]).sum().backward()
    rk.grouped_matmul(x, experts.detach(), offsets, out=torch.empty_like(x))
    q = integers(1, 2, 16, 32, grad=True)
    rk.attention(q, q, q, causal=True, sinks=q[0, :, 0, 0]).sum().backward()
    packed = q[0].transpose(0, 1)
    rk.varlen_attention(packed, packed, packed, offsets, offsets, max_queries=11).sum().backward()
    q, table = q.detach(), offsets[None, :1]
    rk.paged_attention(q, q, q, table, offsets[2:], return_lse=True)
    choices = integers(16, 1, dtype=torch.int32) % 2
    rk.moe(x, integers(2, 64, 32), experts.detach(), choices, integers(16, 1))


def test_opcheck(torch, integers):
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _types, args=(), keywords=None):
            if operator.namespace == "rocke":
                seen.append((operator, args))
            return operator(*args, **keywords or {})

    with Recorder():
        _calls(torch, integers)
    for operator, args in dict(reversed(seen)).items():
        is_backward = operator.__name__.split(".")[0].endswith("backward")
        copies = [
            x.detach().requires_grad_(x.requires_grad and not is_backward)
            if torch.is_tensor(x)
            else x
            for x in args
        ]
        torch.library.opcheck(operator, copies)
    assert {operator.__name__.split(".")[0] for operator, _ in seen} == {
        *("matmul", "matmul_out", "quantize", "dequantize", "lay_out_scales", "launch"),
        *("grouped_matmul", "grouped_matmul_out", "group_sums", "group_totals", "moe"),
        *("attention", "varlen_attention", "paged_attention"),
        *("attention_backward", "varlen_attention_backward"),
    }
