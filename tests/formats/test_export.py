"""`rocke quantize --convention compressed-tensors`, against that library and Transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
from formats.witnesses import spread, write_safetensors
from numpy.testing import assert_allclose
from system_tools import python_package

from rocke.checkpoints import convert
from rocke.checkpoints.checkpoint import load_checkpoint
from rocke.cli.main import main
from rocke.formats import ScaledTensor, quantize

FORMATS = ["mxfp4", "mxfp6", "mxfp8", "nvfp4", "fp8", "fp8_bf16_row", "fp8_bf16_24x40"]
FORMATS += ["i4_bf16_32", "u4_bf16_16_zp", "i4_bf16_row_zp", "i8_bf16_32", "u8_bf16_32_zp"]
PLAIN = ["embed_tokens.weight", "lm_head.weight", "mlp.gate.weight", "mlp.skipped.weight"]
LINEAR = ["mlp.gate_proj.weight", "mlp.up_proj.weight", "mlp.down_proj.weight"]
TENSORS = {name: spread((20, 64), seed, binades=2) for seed, name in enumerate(PLAIN + LINEAR)}


def export(source, format, *options, out="out"):
    folder = source.parent / out
    convention = ["--convention", "compressed-tensors"]
    return main(["quantize", str(source), str(folder), "--format", format, *convention, *options])


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    write_safetensors(folder / "old.safetensors", TENSORS)
    for name in ("config.json", "tokenizer.json", "pytorch_model.bin"):
        (folder / name).write_text('{"model_type": "llama"}')
    return folder


@pytest.mark.parametrize("format", FORMATS)
def test_rocke_reads_back_what_it_quantised(source, format, monkeypatch):
    monkeypatch.setattr(convert, "_PIECE_ELEMS", 64)
    assert export(source, format, "--skip", "*skipped*") == 0
    checkpoint = load_checkpoint(source.with_name("out"))
    assert {n for n in TENSORS if isinstance(checkpoint[n], ScaledTensor)} == set(LINEAR)
    wanted = quantize(TENSORS[LINEAR[2]], format.replace("row", "64")).dequantize()
    assert_allclose(checkpoint[LINEAR[2]].dequantize(), wanted, rtol=2**-22)
    assert checkpoint[LINEAR[0]].tensor_scale == checkpoint[LINEAR[1]].tensor_scale


def test_the_folder_has_the_models_other_files(source):
    out = source.with_name("out")
    out.mkdir()
    assert export(source, "mxfp4", "--skip", "*skipped*") == 0
    assert {p.name for p in out.iterdir()} == {"config.json", "tokenizer.json", "model.safetensors"}
    config = json.loads((out / "config.json").read_text())
    assert config["model_type"] == "llama"
    assert config["quantization_config"]["ignore"] == ["lm_head", "mlp.gate", "mlp.skipped"]


def test_the_output_says_whether_a_folder_is_wanted(source, monkeypatch):
    def run(given, out, *options):
        assert main(["quantize", str(given), out, "--format", "mxfp4", *options]) == 0
        return Path(out)

    (source.parent / "empty").mkdir()
    monkeypatch.chdir(source.parent / "empty")
    assert (run(source, ".") / "config.json").is_file()
    assert (run(source, "new/model/") / "config.json").is_file()
    assert run(source, "plain").is_file() and run(source, "plain/").is_file()
    assert run(source, "asked/", "--convention", "rocke").is_file()
    assert run(source / "old.safetensors", "of-a-file/").is_file()


def test_transformers_finds_the_floats_of_a_model_whose_layers_it_renames(tmp_path):
    transformers = python_package("transformers")
    python_package("compressed_tensors")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    vision = transformers.CLIPVisionConfig(num_hidden_layers=1, image_size=4, patch_size=2, **sizes)
    text = transformers.LlamaConfig(num_hidden_layers=1, vocab_size=16, **sizes)
    config = transformers.LlavaConfig(vision_config=vision, text_config=text)
    model = transformers.LlavaForConditionalGeneration
    model(config).bfloat16().save_pretrained(tmp_path / "in")
    assert export(tmp_path / "in", "i8_bf16_32", "--skip", "*vision*", "--skip", "*o_proj*") == 0
    _, faults = model.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(faults.values())


def test_a_tied_head_of_another_name_is_ignored(source):
    write_safetensors(source / "old.safetensors", {name: TENSORS[name] for name in LINEAR})
    assert export(source, "mxfp4") == 0
    config = json.loads((source.with_name("out") / "config.json").read_text())
    assert {"lm_head", "proj_out"} <= set(config["quantization_config"]["ignore"])


@pytest.mark.parametrize("format", FORMATS)
def test_transformers_loads_the_same_weights(tmp_path, format):
    torch, transformers = python_package("torch"), python_package("transformers")
    python_package("compressed_tensors")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "vocab_size": 16}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path / "in")
    assert export(tmp_path / "in", format) == 0
    model, faults = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(faults.values())
    model(torch.tensor([[1, 2]]))  # The first call expands the weights.
    state, checkpoint = model.state_dict(), load_checkpoint(tmp_path / "out")
    quantized = {name: w for name, w in checkpoint.items() if isinstance(w, ScaledTensor)}
    assert len(quantized) == 7
    for name, weight in quantized.items():
        assert_allclose(state[name].float(), weight.dequantize(), rtol=2**-7, err_msg=name)


@pytest.mark.parametrize(
    ("format", "config", "out", "message"),
    [
        ("mxbf8", {}, "out", "compressed-tensors cannot hold mxbf8"),
        ("i4_bf16_8x8", {}, "out", "cannot hold i4_bf16_8x8"),
        ("i4_bf16_48", {}, "out", "not a multiple of 48"),
        ("mxfp4", {}, "in", "exists"),
        ("mxfp4", {}, "out/../in/config.json", "exists"),
        ("mxfp4", None, "out", "not a folder with a config.json"),
        ("mxfp4", {"model_type": "gpt2"}, "out", "Conv1D"),
        ("mxfp4", {"quantization_config": {"quant_method": "fp8"}}, "out", "has a description"),
    ],
)
def test_refusals(source, capsys, format, config, out, message):
    (source / "config.json").write_text(json.dumps(config))
    if config is None:
        (source / "config.json").unlink()
    destination = str(source.parent / out)
    options = ["--format", format, "--convention", "compressed-tensors"]
    assert main(["quantize", str(source), destination, *options]) == 1
    assert message in capsys.readouterr().err
    assert list(source.parent.iterdir()) == [source]


def test_an_interrupt_leaves_no_folder(source, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(convert, "quantize", interrupt)
    assert export(source, "mxfp4", out="new/out") == 130
    assert list(source.parent.iterdir()) == [source]
    source.with_name("out").mkdir()
    assert export(source, "mxfp4") == 130
    assert not any(source.with_name("out").iterdir())


def test_experts_in_one_tensor_are_copied_with_a_warning(source, capsys):
    write_safetensors(source / "more.safetensors", {"experts.up_proj": spread((2, 4, 32))})
    assert export(source, "mxfp4") == 0
    assert "such as experts.up_proj, are not quantised" in capsys.readouterr().err
    assert isinstance(load_checkpoint(source.with_name("out"))["experts.up_proj"], np.ndarray)
