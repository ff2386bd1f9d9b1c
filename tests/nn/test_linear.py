"""rk.nn.Linear against float64 products of dequantised operands."""

import copy
import io
import pickle

import numpy as np
import pytest
from system_tools import python_package

import rocke as rk

N, K = 24, 100
FORMATS = (
    "u4_fp16_32_zp",
    *("mxfp8", "mxbf8", "mxfp6", "mxbf6", "mxfp4", "nvfp4", "fp8", "i8"),
    *("fp8_fp32_16x32", "i4_bf16_32", "bf16_fp32_32", f"i8_fp32_{K}"),
)


@pytest.fixture
def torch():
    torch = python_package("torch")
    torch.manual_seed(0)
    return torch


def weight_of(format, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(N, K)) * np.exp2(rng.integers(-2, 2, (N, K // 25))).repeat(25, 1)
    return rk.quantize(values.astype(np.float32) * (1 + seed), format)


def place_of(device):
    return "cpu" if device == "sim" else "cuda"


def assert_near(found, expected, tolerance=1e-5):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    error = np.abs(found.detach().cpu().double().numpy() - expected).max(initial=0)
    assert error <= tolerance * np.abs(expected).max(initial=0)


def product(x, weight, bias=None):
    result = x.detach().cpu().double().numpy() @ weight.dequantize("fp64").T
    return result if bias is None else result + bias.detach().cpu().double().numpy()


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_survives_casts(torch, format, target, device):
    weight = weight_of(format)
    layer = rk.nn.Linear(weight, torch.randn(N), target=target).to(place_of(device))
    layer.half().double().type(torch.float16).to(torch.bfloat16)
    x = torch.randn(3, K, dtype=torch.bfloat16, device=place_of(device))
    out = layer(x)
    assert out.dtype == layer.bias.dtype == torch.bfloat16
    assert_near(out, product(x, weight, layer.bias), 2**-8)
    assert np.array_equal(layer.weight.to("cpu").dequantize(), weight.dequantize())


@pytest.mark.targets("gfx942", "gfx950", "gfx1201", "gfx1250", "sm_90")
def test_quantized_activations(torch, target, device):
    weight = weight_of("mxfp4")
    layer = rk.nn.Linear(weight, activations="mxfp8", target=target).to(place_of(device))
    x = torch.randn(2, 3, K)
    expected = rk.quantize(x.numpy(), "mxfp8").dequantize("fp64") @ weight.dequantize("fp64").T
    assert_near(layer(x.to(place_of(device))), expected, 1e-3 if target == "sm_90" else 1e-5)
    liked = {"gfx950": "gfx950_shuffled", "gfx1250": "gfx1250_k_tiled"}.get(target, "compact")
    assert layer.weight.scale_layout == liked


@pytest.mark.targets("gfx950")
def test_ranks_dtypes_and_autocast(torch, target, device):
    weight, place = weight_of("mxfp8"), place_of(device)
    layer = rk.nn.Linear(weight, torch.randn(N), target=target).to(place)
    for shape in (K,), (0, K), (2, 0, K), (2, 1, 3, K):
        x = torch.randn(shape, device=place)
        assert_near(layer(x), product(x, weight, layer.bias))
    x = torch.randn(K, 2, 3, device=place).permute(2, 1, 0)
    assert_near(layer(x), product(x, weight, layer.bias))
    with torch.autocast(place, torch.float16):
        out = layer(x)
    assert out.dtype == torch.float16
    assert_near(out, product(x.half(), weight, layer.bias), 2**-10)


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize("activations", [None, "mxfp8", "nvfp4"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_gradients(torch, activations, is_compiled, target, device):
    weight, place = weight_of("nvfp4" if activations == "nvfp4" else "mxfp4"), place_of(device)
    torch.compiler.reset()
    bias = torch.randn(N, requires_grad=True)
    layer = rk.nn.Linear(weight, bias, activations=activations, target=target).to(place)
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if is_compiled else layer
    for rows in 3, 5:
        x = torch.randn(2, rows, K, device=place, requires_grad=True)
        upstream = torch.randn(2, rows, N, device=place)
        out = run(x)
        with torch.no_grad():
            assert torch.equal(out, layer(x))
        of_x, of_bias = torch.autograd.grad(out, (x, layer.bias), upstream)
        assert_near(of_x, upstream.cpu().double().numpy() @ weight.dequantize("fp64"))
        assert_near(of_bias, upstream.sum((0, 1)).cpu())


@pytest.mark.targets("gfx950")
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "fp8", "i4_bf16_32_zp"])
def test_state_crosses_targets(torch, format, target, device):
    weight, place = weight_of(format, seed=1), place_of(device)
    x = torch.randn(3, K, dtype=torch.bfloat16, device=place)
    file = io.BytesIO()
    source = rk.nn.Linear(weight, activations="mxfp8", target="gfx1250")
    torch.save(source.state_dict(), file)
    layer = rk.nn.Linear(weight_of(format), target=target).to(place)
    layer(x)
    addresses = [buffer.data_ptr() for buffer in layer.buffers()]
    layer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert [buffer.data_ptr() for buffer in layer.buffers()] == addresses
    assert_near(layer(x), product(x, weight), 2**-8)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(twin(x), layer(x))
        for array in twin.quantized.buffers():
            array.zero_()
        assert not twin(x).any() and layer(x).any()


def test_an_earlier_state_dict_follows_its_layer(torch):
    layer, source, other = (rk.nn.Linear(weight_of("nvfp4", seed)) for seed in range(3))
    earlier = layer.state_dict()
    layer.load_state_dict(source.state_dict())
    other.load_state_dict(earlier)
    assert np.array_equal(other.weight.dequantize(), source.weight.dequantize())


def test_a_state_with_other_padding_loads_in_place(torch):
    for multiples in (None, 96), (96, None):
        layer, source = (
            rk.nn.Linear(weight_of("mxfp4", n).with_scale_layout("gfx950_shuffled", row_multiple=m))
            for n, m in enumerate(multiples)
        )
        before = layer.weight
        layer.load_state_dict(source.state_dict())
        assert np.array_equal(before.dequantize(), weight_of("mxfp4", 1).dequantize())


def test_a_weight_without_blocks_may_be_transposed(torch):
    weight = rk.quantize(torch.randn(K, N), "fp8").T
    x = torch.randn(3, K, dtype=torch.bfloat16)
    assert_near(rk.nn.Linear(weight, target="gfx950")(x), product(x, weight), 2**-8)


def test_the_operator_is_well_formed(torch):
    from rocke.nn.product import PRODUCT

    arguments = {
        "a": torch.randn(6, K, requires_grad=True),
        "b": rk.nn.Linear(weight_of("mxfp4"), target="gfx950").weight.T,
        "bias": torch.randn(N, requires_grad=True),
        "activations": "mxfp8",
        "scale_layout": "gfx950_shuffled",
        "target": "gfx950",
    }
    checks = torch.library.opcheck(torch.ops.rocke.linear, tuple(PRODUCT._flattened(arguments)))
    assert set(checks.values()) == {"SUCCESS"}


def test_buffers_may_be_swapped(torch):
    layer, other = (rk.nn.Linear(weight_of("mxfp4", n), target="gfx950") for n in range(2))
    x = torch.randn(3, K, dtype=torch.bfloat16)
    own = layer(x)
    assert torch.equal(torch.func.functional_call(layer, dict(other.named_buffers()), x), other(x))
    assert torch.equal(layer(x), own)
    cut = {"quantized.scales": layer.weight.scales[:1]}
    with pytest.raises(rk.ContractError, match="scales"):
        torch.func.functional_call(layer, cut, x.requires_grad_())


def test_a_tracer_leaves_the_layer_as_it_was(torch):
    from torch._subclasses import FakeTensorMode

    weight = weight_of("mxfp4")
    layer, x = rk.nn.Linear(weight, target="gfx950"), torch.randn(3, K, dtype=torch.bfloat16)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert layer(torch.empty(3, K)).shape == (3, N)
    assert_near(layer(x), product(x, weight), 2**-8)


def test_a_tangent_of_the_scales_is_refused(torch):
    from torch.autograd import forward_ad

    layer = rk.nn.Linear(weight_of("i4_bf16_32"), target="gfx950")
    x, scales = torch.randn(3, K, dtype=torch.bfloat16), layer.weight.scales
    layer(x)
    with forward_ad.dual_level(), pytest.raises(rk.ContractError, match="forward-mode"):
        dual = forward_ad.make_dual(scales, scales.clone())
        torch.func.functional_call(layer, {"quantized.scales": dual}, x)


def test_loading_a_state_changes_no_other_tensor(torch):
    weight = weight_of("mxfp4")
    source, layer = (rk.nn.Linear(weight, target="gfx950") for _ in range(2))
    empty = rk.nn.Linear(weight).to("meta")
    empty.load_state_dict(source.state_dict())
    for each in layer, empty:
        each.load_state_dict(rk.nn.Linear(weight_of("mxfp4", seed=1)).state_dict())
    for each in weight, source.weight:
        assert np.array_equal(each.dequantize(), weight_of("mxfp4").dequantize())


def test_another_state_is_refused(torch):
    weight = weight_of("mxfp8")
    layer = rk.nn.Linear(weight)
    state = rk.nn.Linear(weight_of("mxfp8", seed=1)).state_dict()
    header = bytes(state["quantized.header"].tolist())

    def with_header(text):
        return state | {"quantized.header": torch.tensor(list(text), dtype=torch.uint8)}

    cases = {
        "holds mxbf8 .* the layer mxfp8": rk.nn.Linear(weight_of("mxbf8")).state_dict(),
        r"shape \[8, 100\]": rk.nn.Linear(weight[:8]).state_dict(),
        "version 2": with_header(header.replace(b'"version": 1', b'"version": 2')),
        "not JSON": with_header(header.rstrip()[:-5]),
        "header is missing": {k: v for k, v in state.items() if "header" not in k},
        "scales are missing": {k: v for k, v in state.items() if "scales" not in k},
        "array is fp16": state | {"quantized.scales": state["quantized.scales"].half()},
    }
    for message, other in cases.items():
        with pytest.raises(rk.InputError, match=message):
            layer.load_state_dict(other, strict=False)
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*quantized\.codes.*Unexpected.*weight"):
        layer.load_state_dict(torch.nn.Linear(K, N, bias=False).state_dict())
    assert np.array_equal(layer.weight.dequantize(), weight_of("mxfp8").dequantize())


def test_bad_arguments(torch):
    weight = weight_of("mxfp4")
    layer = rk.nn.Linear(weight, target="gfx950")
    cases = {
        "not a ScaledTensor": lambda: rk.nn.Linear(torch.ones(N, K)),
        "along axis 0": lambda: rk.nn.Linear(weight.T),
        "24 floats": lambda: rk.nn.Linear(weight, torch.ones(K)),
        "unknown format": lambda: rk.nn.Linear(weight, activations="mxfp9"),
        "gfx9500": lambda: rk.nn.Linear(weight, target="gfx9500"),
        "takes 100 features": lambda: layer(torch.ones(K, 2)),
        "is a ndarray": lambda: layer(np.ones((2, K))),
        "torch.int64": lambda: layer(torch.ones(2, K, dtype=torch.int64)),
        "no target": lambda: rk.nn.Linear(weight)(torch.ones(2, K)),
    }
    for message, call in cases.items():
        with pytest.raises(rk.RockeError, match=message):
            call()


@pytest.mark.gpu
@pytest.mark.parametrize("activations", [None, "mxfp8"])
def test_a_captured_graph_sees_new_inputs_and_weights(torch, activations):
    layer, other = (
        rk.nn.Linear(weight_of("mxfp4", seed), activations=activations, target="gfx950").cuda()
        for seed in range(2)
    )
    x, graph = torch.randn(3, K, dtype=torch.bfloat16, device="cuda"), torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        out = layer(x)
    x.normal_()
    layer.load_state_dict(other.state_dict())
    graph.replay()
    assert torch.equal(out, other(x))
    assert np.array_equal(layer.cpu().weight.dequantize(), weight_of("mxfp4", 1).dequantize())
