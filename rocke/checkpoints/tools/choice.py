"""Finds a checkpoint's description, and the reader for it."""

from typing import Any

from rocke.checkpoints.description import Description
from rocke.checkpoints.shards import Shards
from rocke.checkpoints.stored import read_json
from rocke.checkpoints.tools import torchao
from rocke.checkpoints.tools.awq_gptq import AutoRound, Awq, Gptq
from rocke.checkpoints.tools.compressed_tensors import CompressedTensors
from rocke.checkpoints.tools.modelopt import ModelOpt
from rocke.checkpoints.tools.quark import Quark
from rocke.checkpoints.tools.transformers import Fp8, Mxfp4

_READER_OF: dict[str, type[Description]] = {
    "auto-round": AutoRound,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "fbgemm-fp8": Fp8,
    "fp8": Fp8,
    "gptq": Gptq,
    "modelopt": ModelOpt,
    "mxfp4": Mxfp4,
    "mxfp8": Fp8,
    "sparseml": CompressedTensors,
}
_KEYS = ("quantization_config", "compression_config", "quantization")
# Early AutoGPTQ and AutoAWQ wrote only these, which name no method.
_METHOD_OF_FILE = {"quantize_config.json": "gptq", "quant_config.json": "awq"}


def read_description(shards: Shards, convention: str | None = None) -> Description | None:
    if entries := torchao.entries_in(shards.metadata):
        return torchao.TorchAo("its torchao metadata", entries)

    def document(name: str) -> dict[str, Any]:
        return read_json(shards.folder / name) if (shards.folder / name).is_file() else {}

    # ModelOpt may leave the config.json of the model that it started from.
    config = document("hf_quant_config.json").get("quantization")
    if isinstance(config, dict) and config.get("quant_algo"):
        return ModelOpt("hf_quant_config.json", config)
    if config := _find_config(document("config.json")):
        return _reader("config.json", config, convention)
    for name, method in _METHOD_OF_FILE.items():
        if (config := document(name)).keys() & {"bits", "w_bit"}:
            return _reader(name, {"quant_method": method} | config, convention)
    return None


def _find_config(model_config: dict[str, Any]) -> dict[str, Any] | None:
    """The model's own, or else that of its language model or another of its parts."""
    parts = [model_config.get("text_config"), *model_config.values()]
    tables = [part for part in (model_config, *parts) if isinstance(part, dict)]
    found = (each.get(key) for each in tables for key in _KEYS)
    return next((config for config in found if config and isinstance(config, dict)), None)


def _reader(source: str, config: dict[str, Any], convention: str | None) -> Description:
    method = str(config.get("quant_method")).lower().replace("_", "-")
    if method == "quark":
        return Quark(source, config, convention)
    if method in _READER_OF:
        return _READER_OF[method](source, config)
    if "quant_algo" in config:
        return ModelOpt(source, config)
    if "weight_block_size" in config:
        return Fp8(source, config)
    return Description(source, config)
