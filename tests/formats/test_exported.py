"""Files from the real exporters, against those tools' own values."""

import json
import shutil

import numpy as np
import pytest
from formats.witnesses import EXPORTED, read_safetensors, write_safetensors

from rocke.checkpoints.checkpoint import load_checkpoint
from rocke.cli.main import main
from rocke.errors import InputError

LAYER = "model.layers.0.mlp.down_proj"
WEIGHT = f"{LAYER}.weight"
FOLDERS = sorted(path.name for path in EXPORTED.iterdir() if path.is_dir())
REFUSED = {
    "gptqmodel-actorder": "g_idx .* makes them.*act-order",
    "llmcompressor-fp8-asym": "zero points that are floats",
    "llmcompressor-spinquant": "'R4' rotates the layer's input",
    "modelopt-smoothquant": "pre_quant_scale .* multiplies the layer's input",
    "quark-amdfp4-global": "saves those as wrapped integers",
    "quark-direct-int4": 'direct_quantize_checkpoint.*set the pack_method to "order"',
    "quark-float-zero-points": "zero points that are floats",
    "quark-rotation": "input_rotation .* rotates",
    "quark-svdquant": "correction.l1.weight .* adds a low-rank product",
    "torchao-int8-prescale": "act_pre_scale .* multiplies",
}


def assert_loads(checkpoint, name):
    with np.load(EXPORTED / name / "expected.npz") as expected:
        assert expected.files
        for key, wanted in expected.items():
            # The tools round to bf16, up to twice.
            found = checkpoint[key].dequantize()[..., ::5, :]
            np.testing.assert_allclose(found, wanted, rtol=2**-7, strict=True, err_msg=key)


def assert_refused(path, message, name=WEIGHT, **options):
    checkpoint = load_checkpoint(path, **options)
    with pytest.raises(InputError, match=f"(?s){name}: .*{message}"):
        checkpoint[name]


class Copy:
    """An exported folder, to be changed and then saved."""

    def __init__(self, name, folder):
        self.folder = shutil.copytree(EXPORTED / name, folder / name)
        self.tensors, self.metadata = read_safetensors(self.folder / "model.safetensors")
        file = self.folder / "config.json"
        self.document = json.loads(file.read_text()) if file.exists() else {}
        self.config = self.document.get("quantization_config")

    def save(self):
        write_safetensors(self.folder / "model.safetensors", self.tensors, self.metadata)
        (self.folder / "config.json").write_text(json.dumps(self.document))
        return self.folder


@pytest.fixture
def copy(tmp_path):
    return lambda name: Copy(name, tmp_path)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_weight_is_the_tools_own_or_is_refused(name):
    if name in REFUSED:
        key = f"{LAYER}.layer.weight" if name == "quark-svdquant" else WEIGHT
        assert_refused(EXPORTED / name, REFUSED[name], key)
    if name not in REFUSED or name == "llmcompressor-spinquant":
        assert_loads(load_checkpoint(EXPORTED / name), name)


@pytest.mark.parametrize("name", FOLDERS)
def test_none_is_quantised_again(name, tmp_path, capsys):
    assert main(["quantize", str(EXPORTED / name), str(tmp_path / "out"), "--format", "fp8"]) == 1
    assert "is quantised already" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("autoawq-gemm", "u4_fp16_32_zp"),
        ("gptqmodel-dynamic", "i8_fp16_32"),
        ("llmcompressor-int3", "i4_bf16_16"),
        ("modelopt-fp8-channel", "fp8_fp32_64"),
        ("quark-amdfp4", "fp4_e5m3_32"),
        ("quark-awq-int4", "i4_fp16_32"),
        ("quark-mx-fp4", "mxfp4"),
        ("transformers-fp4-experts", "mxfp4"),
    ],
)
def test_formats_keep_their_scales_and_lose_constant_zero_points(name, format):
    weight = load_checkpoint(EXPORTED / name)[WEIGHT]
    assert (weight.format, weight.shape, weight.axis) == (format, (32, 64), 1)
    assert weight.data.flags.c_contiguous and weight.scales.flags.c_contiguous


@pytest.mark.parametrize("name", sorted(set(FOLDERS) - REFUSED.keys()))
def test_losing_any_one_file_or_tensor_changes_no_value(copy, name):
    def assert_right_or_refused(folder):
        checkpoint = load_checkpoint(folder)
        with np.load(EXPORTED / name / "expected.npz") as expected:
            is_listed = expected.keys() <= checkpoint.keys()
        try:
            if is_listed:
                assert_loads(checkpoint, name)
        except InputError as error:
            assert error.fix

    folder = copy(name)
    whole = folder.tensors
    for lost in (key for key in whole if "down_proj" in key):
        folder.tensors = {key: tensor for key, tensor in whole.items() if key != lost}
        assert_right_or_refused(folder.save())
    folder.tensors, folder.document = whole, {}
    (folder.folder / "hf_quant_config.json").unlink(missing_ok=True)
    assert_right_or_refused(folder.save())


def changed(value):
    """Copies of a JSON value, in each of which one entry is of the wrong kind."""
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        junk = [None, "(", -3, [[]], {"(": 1}]
        for other in [*junk, *(changed(child) if isinstance(child, dict | list) else ())]:
            result = value.copy()
            result[key] = other
            yield result


@pytest.mark.parametrize(
    "name", ["autoround-mixed", "gptqmodel-dynamic", "llmcompressor-fp8-block", "quark-uint2"]
)
def test_a_damaged_config_raises_only_input_errors(copy, name):
    folder, outcomes = copy(name), set()
    for config in changed(folder.config):
        (folder.folder / "config.json").write_text(json.dumps({"quantization_config": config}))
        try:
            outcomes.add(load_checkpoint(folder.folder)[WEIGHT].shape != ())
        except InputError:
            outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("autoawq-gemm", {"group_size": 16}, r"scales of \[32, 4\], not \[32, 2\]"),
        ("autoawq-gemm", {"version": "marlin"}, "packing 'marlin'"),
        ("autoawq-gemm", {"zero_point": False}, "qzeros are not all 8"),
        ("autoawq-gemv", {"group_size": 16}, "are not 4 groups and padding"),
        ("autogptq-4", {"group_size": 32}, "does not divide 64 columns into such groups"),
        ("autogptq-4", {"bits": 8}, "32 values of 8 bits do not take 4 words"),
        ("autogptq-4", {"rotation": "hadamard"}, "the model was rotated"),
        ("gptqmodel-asym", {"meta": None}, "stored as 15"),
        ("gptqmodel-dynamic", {"checkpoint_format": "gptq_v2"}, 'as in the format "gptq"'),
        ("llmcompressor-mxfp8", {"quant_method": "auto-round", "rotation_config": 1}, "rotated"),
        ("llmcompressor-int3", {"ignore": ["re:.*down"]}, "gives it no scheme"),
        ("quark-amdfp4", {"exclude": ["*.mlp.*"]}, "gives it no scheme"),
        ("quark-mx-fp4", {"version": None}, "both orders"),
        ("quark-uint8", {"quant_method": "hqq"}, "the method 'hqq', which rocke does not read"),
        ("transformers-fp8", {"weight_block_size": [32, 16]}, r"\[1, 4\], not \[2, 2\]"),
    ],
)
def test_the_tensors_must_confirm_the_description(copy, name, changes, message):
    folder = copy(name)
    folder.config |= changes
    assert_refused(folder.save(), message)


@pytest.mark.parametrize(
    ("name", "added", "message"),
    [
        ("modelopt-mxfp4", {"svdquant_lora_a": np.ones((2, 64), np.float32)}, "low-rank"),
        ("modelopt-mxfp4", {"weight_zero_point": np.ones(1, np.int32)}, "no place for"),
        ("llmcompressor-fp8-tensor", {"weight_scale": np.ones(3, np.float32)}, "fused layers"),
        ("llmcompressor-fp8-tensor", {"weight_scale": np.ones(32, np.float32)}, r"not \[32\]"),
        ("autoawq-gemm", {"weight": np.ones((32, 64), np.float32)}, "stored twice"),
        ("torchao-mxfp6", {"weight": np.ones((32, 64), np.float32)}, "stored twice"),
        ("llmcompressor-fp8-tensor", {"weight": np.ones((32, 64), np.float32)}, "would then be F8"),
        ("llmcompressor-int3", {"weight_zero_point": np.ones((32, 4), np.int64)}, "symmetric"),
        ("llmcompressor-mxfp8", {"weight_global_scale": np.float32([3])}, "no place for"),
        ("llmcompressor-int3", {"weight_g_idx": np.arange(64) % 4}, "act-order"),
        ("llmcompressor-int3", {"weight_packed": np.ones((32, 7), np.int32)}, "10 to a word"),
        ("llmcompressor-int3", {"weight_shape": np.int64([64, 32])}, "does not suit"),
        ("llmcompressor-nvfp4", {"weight_global_scale": np.float32([0])}, "divisor"),
        ("llmcompressor-w4a4", {"weight": ("I8", (32, 64), np.full(2048, 9, "i1"))}, "-8 to 7"),
    ],
)
def test_a_tensor_that_changes_the_weight_is_never_left_out(copy, name, added, message):
    folder = copy(name)
    folder.tensors |= {f"{LAYER}.{key}": tensor for key, tensor in added.items()}
    assert_refused(folder.save(), message)


def test_terms_that_change_nothing_are_no_obstacle(copy):
    folder = copy("llmcompressor-int3")
    folder.tensors[f"{LAYER}.pre_quant_scale"] = np.ones(64, np.float32)
    for indices in (np.arange(64) // 16, np.full(64, -1)):
        folder.tensors[f"{WEIGHT}_g_idx"] = indices
        assert_loads(load_checkpoint(folder.save()), "llmcompressor-int3")


def test_a_part_is_not_listed_and_can_still_be_read():
    checkpoint = load_checkpoint(EXPORTED / "autoawq-gemm")
    assert list(checkpoint) == [WEIGHT]
    assert checkpoint[f"{LAYER}.qzeros"].shape == (2, 4)


def test_experts_without_their_scales_are_refused(copy):
    folder, name = copy("modelopt-nvfp4-experts"), "model.layers.0.mlp.experts.down_proj"
    folder.tensors = {name: folder.tensors[name]}
    assert_refused(folder.save(), "scales are not in this checkpoint", name)


def test_modelopts_blocks_of_square_experts_are_refused(copy):
    folder, name = copy("modelopt-fp8-block"), "experts.down_proj"
    codes = "F8_E4M3", (1, 32, 32), np.zeros(1024, np.uint8)
    folder.tensors = {name: codes, f"{name}_weight_scale": np.ones((1, 2, 1, 2, 1), np.float32)}
    assert_refused(folder.save(), "for the transposed matrices", name)


def test_a_stale_copy_does_not_describe_the_weight(copy):
    folder = copy("torchao-mxfp6")
    stale = {key: text.replace("e2m3", "e3m2") for key, text in folder.metadata.items()}
    write_safetensors(folder.folder / "z.safetensors", folder.tensors | {"z": np.int32([1])}, stale)
    shard_of = dict.fromkeys(folder.tensors, "model.safetensors") | {"z": "z.safetensors"}
    index = folder.folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shard_of}))
    assert_loads(load_checkpoint(index), "torchao-mxfp6")


def test_act_order_needs_its_indices(copy):
    folder = copy("gptqmodel-actorder")
    del folder.tensors[f"{LAYER}.g_idx"]
    assert_refused(folder.save(), "its g_idx is not in this checkpoint")


def test_compressed_tensors_act_order_needs_its_indices(copy):
    folder = copy("llmcompressor-int3")
    folder.config["config_groups"]["group_0"]["weights"]["actorder"] = "group"
    assert_refused(folder.save(), "weight_g_idx is not in this checkpoint")


def test_a_stated_rotation_counts_without_its_matrix(copy):
    folder = copy("quark-rotation")
    del folder.tensors[f"{LAYER}.input_rotation"]
    assert_refused(folder.save(), "input is rotated")


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"quant_algo": "NVFP4_SVD"}, "low-rank"), ({"has_zero_point": True}, "with zero points")],
)
def test_a_term_that_modelopt_states_counts_without_its_tensors(copy, changes, message):
    file = copy("modelopt-mxfp4").folder / "hf_quant_config.json"
    settings = json.loads(file.read_text())["quantization"]
    file.write_text(json.dumps({"quantization": settings | changes}))
    assert_refused(file.parent, message)


def test_quarks_direct_export_loads_as_its_refusal_advises(copy):
    folder = copy("quark-direct-int4")
    folder.config["export"]["pack_method"] = "order"
    assert_loads(load_checkpoint(folder.save()), "quark-direct-int4")


def test_quarks_fp8_and_int4_need_no_symmetric_zero_points(copy):
    folder = copy("quark-int4-fp8")
    del folder.tensors[f"{WEIGHT}_zero_point_2"]
    assert_loads(load_checkpoint(folder.save()), "quark-int4-fp8")


@pytest.mark.parametrize(
    ("name", "message", "options"),
    [
        ("quark-mx-fp4", 'convention="quark-mx"', {"format": "mxfp4", "convention": "quark-mx"}),
        ("quark-mx-fp6", 'convention="quark-mx"', {"format": "mxfp6", "convention": "quark-mx"}),
        ("quark-amdfp4", "format=rk.BlockFormat", {"format": "fp4_e5m3_32"}),
        ("llmcompressor-mxfp6", "quantization_config .* would say", {"format": "mxfp6"}),
    ],
)
def test_arguments_stand_in_for_a_lost_description(copy, name, message, options):
    folder = copy(name)
    folder.document = {}
    assert_refused(folder.save(), message)
    assert_loads(load_checkpoint(folder.folder, **options), name)


def test_no_refusal_misses_scales_that_are_there(copy):
    folder = copy("autoawq-gemm")
    folder.config["quant_method"] = "compressed-tensors"
    assert_refused(folder.save(), "gives it no scheme", f"{LAYER}.qweight")
    folder = copy("torchao-mxfp6")
    folder.metadata, folder.document = {}, {"quantization_config": {"quant_method": "torchao"}}
    assert_refused(folder.save(), "not in this file's metadata", f"{LAYER}._weight_qdata")


def test_fp4_is_not_taken_for_a_ragged_row_of_fp6(copy):
    folder = copy("quark-amdfp4")
    folder.config["global_quant_config"]["weight"]["dtype"] = "fp6_e2m3"
    assert_refused(folder.save(), "32 bytes is not whole fp6e2m3 elements")


def test_sparse_weights_are_refused(copy):
    folder = copy("llmcompressor-fp8-tensor")
    folder.tensors[f"{LAYER}.compressed"] = folder.tensors.pop(WEIGHT)
    folder.tensors[f"{LAYER}.bitmask"] = np.ones((32, 16), np.uint8)
    assert_refused(folder.save(), "sparse weights")


def test_a_transform_that_targets_a_class_spares_embeddings_and_ignored_layers(copy):
    folder = copy("llmcompressor-int3")
    step = {"targets": ["Linear"], "location": "input", "ignore": ["lm_head"]}
    folder.config["transform_config"] = {"config_groups": {"v": {"apply": [step]}}}
    plain = ["lm_head.weight", "model.embed_tokens.weight", "m.v_input.weight", "router.weight"]
    folder.tensors |= dict.fromkeys(plain, np.ones((2, 2), np.float32))
    for name in (WEIGHT, "router.weight"):
        assert_refused(folder.save(), "'v' rotates", name)
    assert all(load_checkpoint(folder.folder)[name].all() for name in plain[:3])


@pytest.mark.parametrize(
    ("name", "file", "nest"),
    [
        ("quark-uint4-order", "config.json", lambda c: {"text_config": {"quantization_config": c}}),
        ("llmcompressor-int3", "config.json", lambda c: {"compression_config": c}),
        ("autogptq-4", "quantize_config.json", lambda c: {"bits": 4, "group_size": 16}),
        ("autoawq-gemm", "quant_config.json", lambda c: {"w_bit": 4, "q_group_size": 32}),
    ],
)
def test_other_places_for_a_description(copy, name, file, nest):
    folder = copy(name)
    folder.document = {}
    (folder.save() / file).write_text(json.dumps(nest(folder.config)))
    assert_loads(load_checkpoint(folder.folder), name)


@pytest.mark.parametrize("file", ["config.json", "hf_quant_config.json"])
def test_either_of_modelopts_files_will_do(copy, file):
    folder = copy("modelopt-mixed").folder
    (folder / file).unlink()
    assert_loads(load_checkpoint(folder), "modelopt-mixed")


def test_deepseeks_fp4_experts_need_no_config(copy):
    folder = copy("transformers-fp4-experts")
    described = load_checkpoint(folder.folder)[WEIGHT].dequantize()
    folder.document = {}
    assert np.array_equal(load_checkpoint(folder.save())[WEIGHT].dequantize(), described)


@pytest.mark.parametrize("name", ["quark-amdfp4", "quark-mx-fp4", "modelopt-mixed", "quark-mixed"])
def test_a_format_cannot_change_what_stated_scales_mean(name):
    assert_loads(load_checkpoint(EXPORTED / name, format="mxfp4"), name)


@pytest.mark.parametrize(
    "tensors",
    [
        {"weight": np.ones((8, 1), np.uint8), "weight.absmax": np.float32([1])},
        {"weight": np.ones((4, 1), np.float16), "weight.absmax": np.float32([1])},
        {"weight": np.ones((4, 1), np.int32), "scales": np.ones((4, 1), np.float16)},
        {"W_q": np.ones((4, 4), np.uint8), "scale": np.ones((4, 1), np.float16)},
    ],
)
def test_the_codes_of_an_unknown_tool_are_refused(tmp_path, tensors):
    named = {f"m.{name}": tensor for name, tensor in tensors.items()}
    write_safetensors(tmp_path / "model.safetensors", named | {"norm.weight": np.float32([2])})
    config = {"quantization_config": {"quant_method": "bitsandbytes"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_refused(tmp_path, "'bitsandbytes', which rocke does not read", next(iter(named)))
    assert load_checkpoint(tmp_path)["norm.weight"] == 2


def test_a_damaged_config_matters_only_to_codes(copy):
    folder = copy("autoawq-gemm").folder
    (folder / "config.json").write_text("{")
    with pytest.raises(InputError, match=r"config\.json is corrupt"):
        load_checkpoint(folder)
    write_safetensors(folder / "model.safetensors", {"weight": np.float32([2])})
    assert load_checkpoint(folder)["weight"] == 2


@pytest.mark.parametrize("indexed", [False, True])
def test_one_shard_knows_what_the_others_hold(copy, indexed):
    folder = copy("modelopt-smoothquant")
    (folder.folder / "model.safetensors").unlink()
    names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    shard_of = {name: names["pre_quant" in name] for name in folder.tensors}
    for shard in names[: 1 if indexed else 2]:
        held = {name: t for name, t in folder.tensors.items() if shard_of[name] == shard}
        write_safetensors(folder.folder / shard, held)
    if indexed:
        index = folder.folder / "model.safetensors.index.json"
        index.write_text(json.dumps({"weight_map": shard_of}))
    assert_refused(folder.folder / names[0], f"pre_quant_scale, which is in the shard {names[1]}")
    assert load_checkpoint(folder.folder / names[0])[f"{LAYER}.input_scale"] > 0
