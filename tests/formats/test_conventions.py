"""Other tools' checkpoints, written here from the description of each."""

import json

import gguf
import numpy as np
import pytest
from formats.witnesses import FP4_VALUES, from_hex, spread, write_safetensors
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e8m0fnu
from numpy.testing import assert_array_equal

from rocke.checkpoints.checkpoint import load_checkpoint
from rocke.errors import InputError
from rocke.formats import BlockFormat

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 16, (6, 96), np.uint8)
PAIRS = CODES[:, 0::2] | CODES[:, 1::2] << 4
E8M0 = RNG.integers(120, 135, (6, 3), np.uint8)
E4M3 = RNG.uniform(0.1, 400, (6, 6)).astype(float8_e4m3fn)
FP8 = RNG.standard_normal((6, 96)).astype(float8_e4m3fn)
MX_SCALES = np.repeat(2.0 ** (E8M0 - 127.0), 32, axis=1)
MXFP4 = FP4_VALUES[CODES] * MX_SCALES
NVFP4 = FP4_VALUES[CODES] * np.repeat(E4M3.astype(float), 16, axis=1)
PER_ROW = RNG.uniform(1, 2, (6, 1)).astype(np.float16)


@pytest.fixture
def load(tmp_path):
    def write_and_load(tensors, config=None, **options):
        if config:
            (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
        named = {f"m.{name}": tensor for name, tensor in tensors.items()}
        return load_checkpoint(write_safetensors(tmp_path / "a b.safetensors", named), **options)

    return write_and_load


def quark(dtype, **more):
    return {"weight": {"dtype": dtype, "group_size": 32, "scale_format": "e8m0", **more}}


def quark_config(default, **more):
    return {"quant_method": "quark", "global_quant_config": default, **more}


CASES = {
    "gpt-oss": ({"weight_blocks": PAIRS.reshape(6, 3, 16), "weight_scales": E8M0}, MXFP4),
    "gpt-oss original": (
        {"weight.blocks": PAIRS.reshape(2, 3, 3, 16), "weight.scales": E8M0.reshape(2, 3, 3)},
        MXFP4.reshape(2, 3, 96),
    ),
    "compressed-tensors mxfp4": ({"weight_packed": PAIRS, "weight_scale": E8M0}, MXFP4),
    "compressed-tensors nvfp4": (
        {"weight_packed": PAIRS, "weight_scale": E4M3, "weight_global_scale": np.float32([4])},
        NVFP4 / 4,
    ),
    "modelopt": (
        {"weight": PAIRS, "weight_scale": E4M3, "weight_scale_2": np.float32(4)},
        NVFP4 * 4,
    ),
    "pytorch": (
        {"weight": ("F4", (6, 96), PAIRS), "weight_scale": E8M0.view(float8_e8m0fnu)},
        MXFP4,
    ),
    "pytorch, u8 scales": ({"weight": ("F4", (6, 96), PAIRS), "weight_scale": E8M0}, MXFP4),
    "mxfp8": ({"weight": FP8, "weight_scale": E8M0}, FP8.astype(float) * MX_SCALES),
    "fp8 per tensor": ({"weight": FP8, "weight_scale": np.float32(3)}, FP8.astype(float) * 3),
    "fp8 per row": ({"weight": FP8, "weight_scale": PER_ROW}, FP8.astype(float) * PER_ROW),
}


@pytest.mark.parametrize("case", CASES)
def test_conventions_that_names_and_types_settle(load, case):
    tensors, wanted = CASES[case]
    bias = spread((6,)).astype(bfloat16)
    checkpoint = load(tensors | {"bias": bias})
    assert list(checkpoint) == ["m.bias", "m.weight"]
    assert_array_equal(checkpoint["m.weight"].dequantize("fp64"), wanted, strict=True)
    assert_array_equal(checkpoint["m.bias"], bias, strict=True)


@pytest.mark.parametrize(("block", "config"), [((128, 128), None), ((100, 160), [100, 160])])
def test_deepseek_multiplies_by_its_scale_inv(load, block, config):
    weight = spread((200, 300), binades=2).astype(float8_e4m3fn)
    scales = spread((2, -(-300 // block[1])))
    tensors = {"weight": weight, "weight_scale_inv": scales}
    tensor = load(tensors, config and {"weight_block_size": config})["m.weight"]
    assert tensor.format == BlockFormat("fp8", "fp32", block_rows=block[0], block_k=block[1])
    wanted = weight.astype(float) * np.kron(scales, np.ones(block))[:200, :300]
    assert_array_equal(tensor.dequantize("fp64"), wanted)


@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_fp8_without_a_block_size_has_one_scale(load, shape):
    weight = spread((200, 300), binades=2).astype(float8_e4m3fn)
    tensors = {"weight": weight, "weight_scale_inv": np.full(shape, 3, np.float32)}
    tensor = load(tensors, {"quant_method": "fp8", "weight_block_size": None})["m.weight"]
    assert_array_equal(tensor.dequantize("fp64"), weight.astype(float) * 3)


FP6 = {"weight": from_hex("08 1B 7C" * 8)[None], "weight_scale": np.uint8([[128]])}
AS_E2M3, AS_E3M2 = [2, -3, 0.25, 15], [1, -2, 0.125, 56]


def test_quark_takes_the_element_type_from_the_config(load):
    tensor = load({"weight": PAIRS, "weight_scale": E8M0}, quark_config(quark("fp4")))["m.weight"]
    assert_array_equal(tensor.dequantize(), MXFP4)
    for pattern, wanted in (("other*", AS_E2M3), ("*m", AS_E3M2)):
        config = quark_config(quark("fp6_e2m3"), layer_quant_config={pattern: quark("fp6_e3m2")})
        assert load(FP6, config)["m.weight"].dequantize()[0, :4].tolist() == wanted
    config = quark_config(quark("fp6_e2m3"), layer_type_quant_config={"Linear": quark("fp6_e3m2")})
    assert load(FP6, config)["m.weight"].dequantize()[0, :4].tolist() == AS_E3M2


TWO_PATTERNS = {"*": quark("fp6_e2m3"), "m*": quark("fp6_e3m2")}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "more than one way.*format="),
        (quark_config(None, layer_quant_config=TWO_PATTERNS), "can be fp6e2m3 .* or fp6e3m2"),
    ],
)
def test_untyped_bytes_are_asked_about(load, config, message):
    with pytest.raises(InputError, match=rf"(?s)m\.weight .*{message}"):
        load(FP6, config)["m.weight"]
    assert load(FP6, config, format="mxbf6")["m.weight"].dequantize()[0, :4].tolist() == AS_E3M2


def test_quark_mx_fp4_asks_for_the_nibble_order(load):
    tensors = {"weight": from_hex("FF 21 F3" + "00" * 14 + "02 07" + "00" * 15)[None]}
    config = quark_config(quark("mx", mx_element_dtype="fp4"))
    with pytest.raises(InputError, match="both orders"):
        load(tensors, config)["m.weight"]
    for convention, wanted in (
        ("quark-mx", [0.25, 0.5, 0.75, -3, 24, 0]),
        ("quark-mx-high-first", [0.5, 0.25, -3, 0.75, 0, 24]),
    ):
        values = load(tensors, config, convention=convention)["m.weight"].dequantize()
        assert values[0, [0, 1, 2, 3, 32, 33]].tolist() == wanted


def test_quark_mx_fp6_splits_its_codes(load):
    tensors = {"weight": from_hex("01" + "21 8C 1F" * 8)[None]}
    with pytest.raises(InputError, match="do not record their element type"):
        load(tensors, convention="quark-mx")["m.weight"]
    tensor = load(tensors, quark_config(quark("mx", mx_element_dtype="fp6_e2m3")))["m.weight"]
    assert tensor.dequantize()[0].tolist() == AS_E2M3 * 8


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({"weight_packed": PAIRS, "weight_scale": E4M3}, None, "no convention"),
        ({"weight": PAIRS, "weight_scale": E4M3}, None, "more than one way"),
        ({"weight": PAIRS, "weight_scale": E8M0}, None, "more than one way"),
        ({"weight": FP8, "weight_scale": spread((2, 3))}, None, "more than one way"),
        (CASES["mxfp8"][0] | {"weight_zero_point": E8M0}, None, "no convention"),
        (CASES["modelopt"][0] | {"weight_global_scale": np.float32([4])}, None, "no convention"),
        (CASES["modelopt"][0] | {"weight_scale_2": spread((6,))}, None, "not one floating"),
        (
            CASES["compressed-tensors nvfp4"][0] | {"weight_global_scale": np.float32([0])},
            None,
            "divisor",
        ),
        ({"weight_packed": PAIRS.view(np.int32), "weight_scale": PER_ROW}, None, "no convention"),
        ({"weight_packed": PAIRS, "weight_scale": E8M0.T}, None, "look transposed"),
        ({"weight_blocks": PAIRS.reshape(6, 6, 8), "weight_scales": E8M0}, None, "16 bytes"),
        ({"weight_packed": PAIRS}, None, "scales are not in this checkpoint"),
        ({"weight": FP8}, {"quant_method": "fp8"}, "scales are not in this checkpoint"),
        ({"weight": ("F6_E2M3", (4,), from_hex("000000"))}, None, "cannot read m.weight"),
    ],
)
def test_a_weight_is_never_guessed_at_or_parted_from_its_scales(load, tensors, config, message):
    checkpoint = load(tensors | {"bias": np.float32([7])}, config)
    assert "m.weight" in checkpoint and checkpoint["m.bias"] == 7
    with pytest.raises(InputError, match=message):
        checkpoint["m.weight"]


def test_raw_gives_what_is_stored(load):
    checkpoint = load(CASES["modelopt"][0], convention="raw")
    assert_array_equal(checkpoint["m.weight"], PAIRS)
    assert_array_equal(checkpoint["m.weight_scale"], E4M3, strict=True)
    with pytest.raises(InputError, match="unknown convention 'quark_mx'"):
        load({}, convention="quark_mx")


@pytest.mark.parametrize("indexed", [False, True])
def test_a_scale_may_lie_in_another_shard(tmp_path, indexed):
    write_safetensors(tmp_path / "1.safetensors", {"weight_packed": PAIRS})
    write_safetensors(tmp_path / "2.safetensors", {"weight_scale": E8M0})
    if indexed:
        write_safetensors(tmp_path / "unlisted.safetensors", {"weight_scale": E8M0 + 1})
        shards = {"weight_packed": "1.safetensors", "weight_scale": "2.safetensors"}
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_array_equal(load_checkpoint(tmp_path)["weight"].dequantize(), MXFP4)


def test_names_that_are_missing(load):
    checkpoint = load({"weight": spread((2,))})
    assert checkpoint.get("m.wieght") is None
    with pytest.raises(InputError, match=r"did you mean m\.weight"):
        checkpoint["m.wieght"]


@pytest.mark.parametrize("alignment", [None, 256])
def test_gguf_against_the_gguf_package(tmp_path, alignment):
    types, plain = gguf.GGMLQuantizationType, spread((3, 5))
    blocks = gguf.quantize(spread((2, 3, 64)), types.MXFP4)
    writer = gguf.GGUFWriter(tmp_path / "model.bin", "llama")
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_token_list(["a", "größe"])
    writer.add_token_scores([0.5, 1.5])
    writer.add_tensor("plain", plain)
    writer.add_tensor("bf16", gguf.quantize(plain, types.BF16), raw_dtype=types.BF16)
    writer.add_tensor("q8", gguf.quantize(spread((2, 32)), types.Q8_0), raw_dtype=types.Q8_0)
    writer.add_tensor("experts", blocks, raw_dtype=types.MXFP4)
    writer.add_tensor("fixed", from_hex("7F 01 02" + "00" * 14), raw_dtype=types.MXFP4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    checkpoint = load_checkpoint(tmp_path / "model.bin")
    assert_array_equal(checkpoint["experts"].dequantize(), gguf.dequantize(blocks, types.MXFP4))
    assert checkpoint["fixed"].data.tobytes() == b"\x21" + bytes(15)
    assert_array_equal(checkpoint["plain"], plain, strict=True)
    assert_array_equal(checkpoint["bf16"], plain.astype(bfloat16), strict=True)
    with pytest.raises(InputError, match="Q8_0"):
        checkpoint["q8"]
