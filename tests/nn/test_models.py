"""quantize_model and load_quantized, on a model with ties, biases and buffers."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from system_tools import ROOT, python_package

import rocke as rk

WIDTH, TOKENS = 64, 40


@pytest.fixture
def torch():
    return python_package("torch")


@pytest.fixture
def make(torch):
    nn = torch.nn

    class Model(nn.Module):
        def __init__(self, seed=0):
            super().__init__()
            torch.manual_seed(seed)
            self.embed = nn.Embedding(TOKENS, WIDTH)
            self.block = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(3)))
            self.block[1].weight = self.block[0].weight
            self.again = self.block[2]
            self.lm_head = nn.Linear(WIDTH, TOKENS, bias=False)
            self.lm_head.weight = self.embed.weight
            self.register_buffer("shift", torch.randn(WIDTH))

        def forward(self, tokens=(3, 1, 39)):
            x = self.embed(torch.tensor(tokens, device=self.shift.device))
            return self.lm_head(self.again(self.block(x).tanh() + self.shift))

    return Model


def save(model, path):
    from safetensors.torch import save_model

    save_model(model, path)
    return path


def round_trip(torch, parameter, format):
    values = rk.quantize(parameter.detach().numpy(), format).dequantize()
    parameter.data = torch.from_numpy(values)


def quantized_names(model):
    return [name for name, module in model.named_modules() if isinstance(module, rk.nn.Linear)]


def assert_same_state(torch, model, other):
    state, expected = model.state_dict(), other.state_dict()
    assert state.keys() == expected.keys()
    assert all(torch.equal(state[key], expected[key]) for key in state)


def is_tied(model):
    return model.block[0].weight.data is model.block[1].weight.data


@pytest.mark.targets("gfx950")
def test_quantize_model(torch, make, target, device):
    model, plain, calls = make().to("cpu" if device == "sim" else "cuda"), make(), []
    model.again.register_forward_hook(lambda *_: calls.append(1))
    assert rk.nn.quantize_model(model, "mxfp4", target=target) is model
    assert quantized_names(model) == ["block.0", "block.1", "block.2"]
    for layer in plain.block[1:]:
        round_trip(torch, layer.weight, "mxfp4")
    torch.testing.assert_close(model().cpu(), plain(), rtol=0, atol=1e-4)
    assert len(calls) == 2 and model.lm_head.weight is model.embed.weight
    assert is_tied(copy.deepcopy(model)) and is_tied(model.cpu()) and is_tied(model.to("meta"))


def test_skip(torch, make):
    for skip, names in [
        ((), ["block.0", "block.1", "block.2", "lm_head"]),
        ("block", ["lm_head"]),
        (["again", "lm_*", "0"], ["block.1"]),
    ]:
        model = rk.nn.quantize_model(make(), "mxfp8", skip=skip)
        assert quantized_names(model) == names
        assert torch.equal(model.embed.weight, make().embed.weight)
    with pytest.warns(RuntimeWarning, match="no module's name matches 'head'"):
        rk.nn.quantize_model(make(), "mxfp8", skip=["head"])
    with pytest.warns(rk.PerformanceWarning, match="nothing was quantised"):
        rk.nn.quantize_model(model.block[1], "mxfp4")
    assert isinstance(rk.nn.quantize_model(torch.nn.Linear(32, 8), "fp8"), rk.nn.Linear)


def test_layers_that_do_more_are_left(torch):
    class Doubled(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    class Negated(torch.nn.Linear):
        def __call__(self, x):
            return -super().__call__(x)

    encoder = torch.nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, batch_first=True)
    normed = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(WIDTH, WIDTH))
    model = torch.nn.Sequential(encoder, Doubled(WIDTH, WIDTH), normed, Negated(WIDTH, 8)).eval()
    for layer in encoder.linear1, encoder.linear2:
        round_trip(torch, layer.weight, "mxfp4")
    with torch.no_grad():
        x = torch.randn(1, 3, WIDTH)
        expected = model(x)
        with pytest.warns(rk.PerformanceWarning, match=r"0\.self_attn\.out_proj, 1, 2, 3;"):
            rk.nn.quantize_model(model, "mxfp4", target="gfx950")
        assert quantized_names(model) == ["0.linear1", "0.linear2"]
        torch.testing.assert_close(model(x), expected)


def test_a_failure_leaves_the_model(torch, make):
    model = make()
    model.again.weight.data[5, 5] = torch.inf
    before = copy.deepcopy(model)
    for message, arguments in {
        r"block\.2: ": {"weights": "i8"},
        "unknown format": {"weights": "mxfp4", "activations": "mx"},
        "skip is": {"weights": "mxfp4", "skip": [model.again]},
        "gfx0": {"weights": "mxfp4", "target": "gfx0"},
    }.items():
        with pytest.raises(rk.RockeError, match=message):
            rk.nn.quantize_model(model, **arguments)
        assert_same_state(torch, model, before)


@pytest.mark.parametrize("skip", [("lm_head",), (), ("0",)])
@pytest.mark.parametrize("start", ["plain", "meta", "quantized"])
def test_a_saved_state_loads(torch, make, tmp_path, start, skip):
    source = rk.nn.quantize_model(make(), "mxfp4", "mxfp8", skip=skip, target="gfx950")
    path = save(source, tmp_path / "model.safetensors")
    with torch.device("meta" if start == "meta" else "cpu"):
        model = make(seed=1)
    if start == "quantized":
        rk.nn.quantize_model(model, "nvfp4", skip=skip)
    assert rk.nn.load_quantized(model, path, target="gfx950") is model
    assert_same_state(torch, model, source)
    assert torch.equal(model(), source())
    assert skip == ("0",) or is_tied(model)
    assert (model.lm_head.weight is model.embed.weight) == ("lm_head" in skip)
    stored = rk.load_checkpoint(path)["block.1.weight" if skip == ("0",) else "block.0.weight"]
    assert np.array_equal(stored.dequantize(), source.block[1].weight.dequantize())


@pytest.mark.parametrize("format", ["nvfp4", "fp8_fp32_16x32"])
@pytest.mark.parametrize("assign", [False, True])
def test_a_meta_model_takes_a_state_dict(torch, make, format, assign):
    source = rk.nn.quantize_model(make(), format, skip=())
    with torch.device("meta"):
        model = rk.nn.quantize_model(make(), format, skip=())
    model = model if assign else model.to_empty(device="cpu")
    model.load_state_dict(source.state_dict(), assign=assign)
    assert_same_state(torch, model, source)
    assert is_tied(model)


def test_what_the_command_quantised_loads(torch, make, tmp_path):
    from rocke.cli.main import build_app

    plain, output = make(), tmp_path / "mxfp8.safetensors"
    source = save(plain, tmp_path / "plain.safetensors")
    arguments = ["quantize", str(source), str(output), "--format", "mxfp8"]
    build_app()(arguments, standalone_mode=False)
    with torch.device("meta"):
        model = make()
        model.register_buffer("table", torch.ones(3), persistent=False)
    with pytest.warns(RuntimeWarning, match="stay on the meta device: table"):
        rk.nn.load_quantized(model, output, target="gfx950")
    for layer in plain.embed, *plain.block[1:]:
        round_trip(torch, layer.weight, "mxfp8")
    assert quantized_names(model) == ["block.0", "block.1", "block.2"]
    assert model.lm_head.weight is model.embed.weight
    torch.testing.assert_close(model(), plain(), rtol=0, atol=1e-4)


def test_other_modules_get_dequantised_values(torch, tmp_path):
    from rocke.cli.main import build_app

    def make():
        return torch.nn.Sequential(torch.nn.Conv1d(2, 3, 40), torch.nn.BatchNorm1d(3))

    plain, output = make(), tmp_path / "mxfp8.safetensors"
    plain(torch.randn(4, 2, 50))
    source = save(plain, tmp_path / "plain.safetensors")
    build_app()(["quantize", str(source), str(output), "--format", "mxfp8"], standalone_mode=False)
    with pytest.warns(rk.PerformanceWarning, match=r"dequantised.*: 0\.weight$"):
        model = rk.nn.load_quantized(make(), output)
    round_trip(torch, plain[0].weight, "mxfp8")
    assert_same_state(torch, model, plain)


def test_another_tools_checkpoint_loads(torch, tmp_path):
    from safetensors.torch import save_file

    codes = torch.randn(8, WIDTH).to(torch.float8_e4m3fn)
    scales, path = torch.rand(8, 1), tmp_path / "model.safetensors"
    save_file({"0.weight": codes, "0.weight_scale": scales, "0.input_scale": torch.ones(1)}, path)
    model = torch.nn.Sequential(torch.nn.Linear(WIDTH, 8, bias=False))
    rk.nn.load_quantized(model, rk.load_checkpoint(path))
    assert np.array_equal(model[0].weight.dequantize(), codes.float() * scales)
    save_file({"weight": codes}, path)
    with pytest.raises(rk.InputError, match="without scales"):
        rk.nn.load_quantized(torch.nn.Linear(WIDTH, 8, bias=False), path)


def test_experts_that_the_model_holds_transposed(torch, tmp_path):
    from safetensors.torch import save_file

    blocks, path = torch.zeros(2, 8, 1, 16, dtype=torch.uint8), tmp_path / "model.safetensors"
    save_file({"up_blocks": blocks, "up_scales": blocks[..., 0].clone()}, path)
    with pytest.raises(rk.InputError, match="holds its experts transposed"):
        rk.nn.load_quantized(torch.nn.ParameterDict({"up": torch.ones(2, 32, 8)}), path)


def test_a_checkpoint_that_does_not_fit(torch, make, tmp_path):
    from safetensors.torch import save_file

    state = rk.nn.quantize_model(make(), "mxfp4").state_dict()
    state, path = {key: value.clone() for key, value in state.items()}, tmp_path / "m.safetensors"
    renamed = {key.replace("shift", "offset"): value for key, value in state.items()}
    model = make(seed=1)
    for message, tensors in {
        "missing keys: shift; unexpected keys: offset": renamed,
        r"lm_head\.weight has shape \[2, 2\]": state | {"lm_head.weight": torch.ones(2, 2)},
        "tied in the model, and differ": state | {"lm_head.weight": torch.ones(TOKENS, WIDTH)},
        r"block\.0\.weight, block\.1\.weight are tied": state
        | {"block.1.quantized.scales": state["block.1.quantized.scales"] + 1},
        "has no codes": {k: v for k, v in state.items() if k != "again.quantized.codes"},
    }.items():
        save_file(tensors, path)
        with pytest.raises(rk.InputError, match=message):
            rk.nn.load_quantized(model, path)
        assert_same_state(torch, model, make(seed=1))
    with pytest.raises(rk.InputError, match="plain in the checkpoint"):
        rk.nn.load_quantized(rk.nn.quantize_model(model, "mxfp4"), save(make(), path))


def test_without_torch_it_says_how_to_install_it():
    script = """
import sys
sys.modules["torch"] = None
import rocke as rk
assert "nn" not in rk.__all__
rk.nn
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stderr.endswith("rocke.nn needs PyTorch\n  run pip install torch\n")
