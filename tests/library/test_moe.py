"""`rk.moe` against a loop over the choices in float64, and against the models' own code."""

import math

import ml_dtypes
import numpy as np
import pytest

import rocke as rk
from rocke.catalog import ArchTarget
from rocke.dtypes import DType
from rocke.formats.block import block_format
from rocke.jit import variants
from rocke.library.matmul.sizes import TargetDevice
from rocke.library.moe import api
from rocke.library.moe.activations import Gating
from rocke.library.moe.calls import plan_of
from rocke.library.moe.problem import Arrays, Layer
from rocke.runtime.gpu.devices import compute_units
from rocke.runtime.signatures import signatures

# A race between workgroups is only a warning, and the simulator's order could hide its effect.
pytestmark = pytest.mark.filterwarnings("error:workgroups of .* race")

BF16 = ml_dtypes.bfloat16
erf = np.vectorize(math.erf, otypes=[float])

GATES = {
    "silu": lambda gate, up: gate / (1 + np.exp(-gate)) * up,
    "gelu": lambda gate, up: gate / 2 * (1 + erf(gate / math.sqrt(2))) * up,
    "gelu_tanh": lambda gate, up: (
        gate / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))) * up
    ),
}


def values(array):
    plain = array.dequantize() if isinstance(array, rk.ScaledTensor) else array
    return plain.astype(np.float64)


def layer(tokens, choices, count, hidden, inner, format=None, dtype=BF16):
    """x, gate_up, down, experts and weights. Experts repeat within a token."""
    rng = np.random.default_rng(tokens + hidden)

    def weight(*shape):
        sizes = np.exp2(rng.integers(-1, 2, (*shape[:-1], 1))) / math.sqrt(shape[-1] or 1)
        plain = rng.normal(size=shape) * sizes
        return rk.quantize(plain, format) if format else plain.astype(dtype)

    return [
        rng.normal(size=(tokens, hidden)).astype(dtype),
        weight(count, 2 * inner, hidden),
        weight(count, hidden, inner),
        rng.integers(0, count, (tokens, choices)),
        rng.uniform(0.1, 1, (tokens, choices)).astype(np.float32),
    ]


def reference(
    x,
    gate_up,
    down,
    experts,
    weights,
    activation="silu",
    quantize=None,
    interleaved=False,
    gate_up_bias=None,
    down_bias=None,
):
    def as_input(rows):
        rows = rows.astype(x.dtype)
        return values(rk.quantize(rows, quantize) if quantize else rows)

    gate_up, down, out = values(gate_up), values(down), np.zeros(x.shape)
    for expert in np.unique(experts):
        tokens, choices = np.nonzero(experts == expert)
        both = as_input(x[tokens]) @ gate_up[expert].T
        if gate_up_bias is not None:
            both += values(gate_up_bias[expert])
        gate, up = (both[:, ::2], both[:, 1::2]) if interleaved else np.split(both, 2, 1)
        result = as_input(GATES[activation](gate, up)) @ down[expert].T
        if down_bias is not None:
            result += values(down_bias[expert])
        np.add.at(out, tokens, result * values(weights)[tokens, choices, None])
    return out


def assert_close(found, wanted, tolerance):
    assert found.shape == wanted.shape
    errors = np.linalg.norm(values(found) - wanted, axis=1)
    assert (errors <= tolerance * np.linalg.norm(wanted, axis=1)).all()


def check(arrays, target, device, tolerance=6e-3, **options):
    out = rk.moe(*arrays, **options, target=target, device=device)
    assert out.dtype == arrays[0].dtype
    assert_close(out, reference(*arrays, **options), tolerance)
    return out


@pytest.mark.targets("gfx908", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250", "sm_90")
def test_ragged_sizes(target, device):
    arrays = layer(23, 3, 3, 72, 40)
    out = check(arrays, target, device)
    assert rk.moe(*arrays, target=target, device=device).tobytes() == out.tobytes()


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh"])
def test_activations_tell_apart_in_fp16(target, device, activation):
    """The two forms of gelu differ by a tenth for gates near -3.3."""
    arrays = layer(5, 2, 2, 32, 24, dtype=np.float16)
    bias = np.tile(np.repeat([-3.3, 0.5], 24), (2, 1)).astype(np.float32)
    arrays[1][:, :24] /= 8
    check(arrays, target, device, 2e-3, activation=activation, gate_up_bias=bias)


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize(
    ("format", "interleaved"),
    [
        ("mxfp4", False),
        ("mxfp4", True),
        ("nvfp4", True),
        ("fp8", False),
        ("fp8_fp32_128x128", False),
    ],
)
def test_scaled_weights(target, device, format, interleaved):
    check(layer(6, 2, 2, 160, 96, format), target, device, interleaved=interleaved)


@pytest.mark.targets("gfx950", "sm_90")
def test_one_scale_for_each_row(target, device):
    check(layer(6, 2, 2, 96, 96, rk.BlockFormat("i8", "fp32", 96)), target, device)


@pytest.mark.parametrize(
    ("target", "layout"), [("gfx950", "gfx950_shuffled"), ("gfx1250", "gfx1250_k_tiled")]
)
def test_mx_times_mx_is_native(target, device, layout):
    arrays = layer(9, 2, 2, 256, 160, "mxfp4")
    out = check(arrays, target, device, 2e-2, quantize="mxfp8")
    assert [product.config.method for product in plan_for(arrays, target, "mxfp8")] == [
        "native"
    ] * 2
    arrays[1:3] = (weight.with_scale_layout(layout) for weight in arrays[1:3])
    found = rk.moe(*arrays, quantize="mxfp8", target=target, device=device)
    assert_close(found, values(out), 2e-2)


@pytest.mark.parametrize(
    ("target", "quantize", "format"),
    [("gfx942", "mxfp8", "mxfp4"), ("sm_90", "fp8_fp32_128", "fp8_fp32_128x128")],
)
def test_quantized_activations(target, device, quantize, format):
    check(layer(5, 2, 2, 256, 128, format), target, device, 2e-2, quantize=quantize)


@pytest.mark.targets("gfx1201")
def test_a_layer_without_a_matrix_instruction_warns_only_of_that(target, device):
    with pytest.warns(RuntimeWarning) as caught:
        check(layer(2, 1, 2, 16, 8, dtype=np.float32), target, device, 1e-5)
    assert all("no matrix instruction" in str(each.message) for each in caught)


@pytest.mark.targets("gfx950", "sm_90")
def test_many_choices_and_an_expert_that_takes_most(target, device):
    arrays = layer(300, 5, 4, 16, 8)
    arrays[3] = np.where(arrays[3] == 1, 3, arrays[3]).astype(np.int32)
    check(arrays, target, device, 2e-2)


@pytest.mark.targets("gfx942")
def test_many_experts_and_many_choices_of_a_token(target, device):
    arrays = layer(1, 17, 131, 16, 8)
    arrays[3][0, :3] = 130, 127, 128
    check(arrays, target, device)


@pytest.mark.targets("gfx950", "sm_90")
def test_views_with_nan_around_them(target, device):
    def spread(array):
        outside = -1 if array.dtype.kind == "i" else np.nan
        wide = np.full([2 * size + 1 for size in array.shape[::-1]], outside, array.dtype).T
        view = wide[(slice(1, None, 2),) * array.ndim]
        view[...] = array
        return view

    arrays = layer(7, 2, 3, 24, 20)
    arrays[3][arrays[3] == 1] = 2
    arrays[1][1] = arrays[2][1] = np.nan  # Nobody chooses this expert.
    bias = np.random.default_rng(1).normal(size=(3, 24)).astype(BF16)
    check(list(map(spread, arrays)), target, device, down_bias=spread(bias))


@pytest.mark.targets("gfx950", "sm_90")
@pytest.mark.parametrize(
    "sizes", [(0, 2, 2, 16, 8), (3, 0, 2, 16, 8), (3, 2, 2, 0, 8), (3, 2, 2, 16, 0)]
)
def test_empty_sizes(target, device, sizes):
    bias = np.arange(2 * sizes[3], dtype=np.float32).reshape(2, -1)
    check(layer(*sizes), target, device, down_bias=bias)


@pytest.mark.targets("gfx950", "sm_90")
def test_an_unknown_expert_is_refused_or_gives_nan(target, device, monkeypatch):
    arrays = layer(6, 2, 3, 32, 16)
    wanted = reference(*arrays)
    arrays[3][[1, 2, 4], [1, 0, 1]] = 3, -1, 2**32
    with pytest.raises(rk.ContractError, match=r"experts\[1, 1\] is 3, and there are only 3"):
        rk.moe(*arrays, target=target, device=device)
    monkeypatch.setattr(api, "_check_experts", lambda *_: None)  # As for arrays on a GPU.
    out = values(rk.moe(*arrays, target=target, device=device))
    assert np.isnan(out[[1, 2, 4]]).all()
    assert_close(out[[0, 3, 5]], wanted[[0, 3, 5]], 6e-3)


@pytest.mark.targets("gfx950", "sm_90")
def test_gpt_oss_as_transformers_computes_it(target, device):
    torch = pytest.importorskip("torch")
    model = pytest.importorskip("transformers.models.gpt_oss.modeling_gpt_oss")
    torch.manual_seed(0)
    config = model.GptOssConfig(hidden_size=64, intermediate_size=32, num_local_experts=3)
    module = model.GptOssExperts(config).requires_grad_(False)
    for parameter in module.parameters():
        parameter.copy_(torch.randn(parameter.shape).half())  # Sums go far beyond the limit.
    x = torch.randn(9, 64).half()
    weights, experts = torch.rand(9, 3).topk(2)
    wanted = module.double()(x.double(), experts, weights.double())
    module.half()
    found = rk.moe(
        x,
        module.gate_up_proj.mT,
        module.down_proj.mT,
        experts,
        weights,
        activation="clamped_swiglu",
        interleaved=True,
        gate_up_bias=module.gate_up_proj_bias,
        down_bias=module.down_proj_bias,
        target=target,
        device=device,
    )
    assert_close(found.numpy(), wanted.numpy(), 1e-3)


def plan_for(arrays, target, quantize=None):
    options = api._Options("silu", quantize, False, 1.702, 7.0, target, None)
    given = Arrays(*arrays, None, None)
    return api._new_call(given, options, signatures(given)).plan


@pytest.mark.parametrize(
    ("target", "format", "quantize"),
    [("sm_90", "bf16", None), ("gfx1250", "bf16", None), ("gfx950", "mxfp4", "mxfp8")],
)
def test_a_large_layer_takes_no_slow_path(target, format, quantize):
    layer = Layer(DType.BF16, 8192, 8, 128, 2048, 768, quantize and block_format(quantize))
    x = rk.spec("bf16", (8192, 2048))
    weights = rk.spec(format, (128, 1536, 2048)), rk.spec(format, (128, 2048, 768))
    card = ArchTarget.from_gfx(target)
    machine = TargetDevice(card, compute_units(card))
    gating = Gating("silu", False, 0, 0)
    for product in plan_of(layer, Arrays(x, *weights, *[None] * 4), gating, machine):
        assert product.built.remarks == ()
        assert min(product.config.bm, product.config.bn) >= 128


def test_experts_in_short_groups_of_integers_keep_their_loader_waves():
    layer, x = Layer(DType.BF16, 256, 4, 16, 4096, 1536, None), rk.spec("bf16", (256, 4096))
    weights = (rk.spec("u4_fp16_64_zp", shape) for shape in ((16, 3072, 4096), (16, 4096, 1536)))
    card = ArchTarget.from_gfx("sm_90")
    machine, gating = TargetDevice(card, compute_units(card)), Gating("silu", False, 0, 0)
    for product in plan_of(layer, Arrays(x, *weights, *[None] * 4), gating, machine):
        assert product.built.manifest["workgroup_size"][0] == product.config.waves * 32 + 128


def test_token_counts_of_a_class_share_their_builds(monkeypatch):
    check(layer(17, 2, 2, 32, 16), "gfx950", None)
    monkeypatch.setattr(variants, "build", lambda *_: pytest.fail("it compiled again"))
    for tokens in (19, 24, 32):
        check(layer(tokens, 2, 2, 32, 16), "gfx950", None, 1e-2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: np.zeros((1, 4, 32), BF16)}, r"x has shape \[1, 4, 32\], and must be \[tokens, H\]"),
        ({0: np.zeros((4, 32))}, "x is fp64"),
        ({1: np.zeros((3, 32, 64), BF16)}, r"must be \[E=3, 2I=64, H=32\]"),
        ({2: rk.quantize(np.ones((3, 32, 32)), "mxfp4", axis=1)}, "blocks run along axis 1"),
        ({2: None}, "down is None"),
        ({3: np.zeros((4, 2), np.float32)}, "experts is fp32"),
        ({4: np.zeros((4, 3), np.float32)}, r"must be \[tokens=4, k=2\]"),
        ({"down_bias": np.zeros(32, BF16)}, "down_bias has shape"),
        ({"activation": "gellu"}, "unknown activation"),
        ({"activation": ["silu"]}, "activation is"),
        ({"swiglu_limit": 5}, "silu has no swiglu_alpha or swiglu_limit"),
        ({"activation": "clamped_swiglu", "swiglu_limit": math.nan}, "swiglu_limit is nan"),
        ({"quantize": "nvfp4"}, "one scale for all tokens"),
        ({"quantize": "fp8_fp32_128x128"}, "span several tokens"),
    ],
)
def test_refusals(change, message):
    arrays = [change.get(index, array) for index, array in enumerate(layer(4, 2, 3, 32, 32))]
    options = {name: value for name, value in change.items() if isinstance(name, str)}
    with pytest.raises(rk.RockeError, match=message):
        rk.moe(*arrays, **options, target="gfx950")
