"""load_quantized, on files from the real exporters."""

import numpy as np
import pytest
from formats.witnesses import EXPORTED
from system_tools import python_package

import rocke as rk

LAYER = "model.layers.0.mlp.down_proj"


@pytest.fixture
def torch():
    return python_package("torch")


@pytest.fixture
def model(torch):
    root = parent = torch.nn.Module()
    *path, last = LAYER.split(".")
    for name in path:
        parent.add_module(name, parent := torch.nn.Module())
    parent.add_module(last, torch.nn.Linear(64, 32, bias=False, dtype=torch.bfloat16))
    return root


def assert_computes_the_tools_product(torch, model, name):
    x = torch.randn(3, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    wanted = x.float().numpy() @ np.load(EXPORTED / name / "expected.npz")[f"{LAYER}.weight"].T
    with torch.no_grad():
        found = model.get_submodule(LAYER)(x).float().numpy()[:, ::5]
    np.testing.assert_allclose(found, wanted, atol=0.01 * np.abs(wanted).max())


@pytest.mark.parametrize("name", ["autoawq-gemm", "llmcompressor-w8a8-asym", "quark-nvfp4"])
def test_a_layer_keeps_its_codes_and_needs_no_scales_of_activations(torch, model, name):
    rk.nn.load_quantized(model, EXPORTED / name, target="gfx950")
    assert isinstance(model.get_submodule(LAYER), rk.nn.Linear)
    assert_computes_the_tools_product(torch, model, name)


def test_scales_for_columns_are_applied_with_a_warning(torch, model):
    with pytest.warns(rk.PerformanceWarning, match="dequantised.*down_proj"):
        rk.nn.load_quantized(model, EXPORTED / "quark-fp8-columns")
    assert_computes_the_tools_product(torch, model, "quark-fp8-columns")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("modelopt-smoothquant", "multiplies the layer's input"),
        ("llmcompressor-spinquant", "rotates the layer's input"),
        ("quark-rotation", "rotates the layer's input"),
    ],
)
def test_a_term_is_refused_for_what_it_is(model, name, message):
    with pytest.raises(rk.InputError, match=message):
        rk.nn.load_quantized(model, EXPORTED / name)
    assert not isinstance(model.get_submodule(LAYER), rk.nn.Linear)
