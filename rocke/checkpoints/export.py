"""Quantises a model's folder into one in the convention of compressed-tensors."""

import json
import math
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rocke.checkpoints import layer_kinds
from rocke.checkpoints.convert import Conversion
from rocke.checkpoints.safetensors_file import PlannedTensor, Writer
from rocke.checkpoints.scheme import flip_top_bits
from rocke.checkpoints.stored import StoredTensor, read_json
from rocke.checkpoints.tools.choice import read_description
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.files import atomic_folder
from rocke.formats.block import BlockFormat, compact_scale_shape, element_of, has_zero_points
from rocke.formats.codec import Array, pack
from rocke.formats.tensor import ScaledTensor
from rocke.integers import ceil_div

_VERSION = "0.21.0"
"""The release of compressed-tensors whose convention this is."""
_WORDS = "pack-quantized"
_MICROSCALED = {
    "mxfp4": "mxfp4-pack-quantized",
    "mxfp6": "mxfp6-pack-quantized",
    "mxfp8": "mxfp8-quantized",
    "nvfp4": "nvfp4-pack-quantized",
}
_CHOICES = (
    "choose mxfp4, mxfp6, mxfp8, nvfp4 or fp8; or fp8, i4, i8, u4 or u8 with fp16, bf16 or fp32"
    " scales, as in fp8_bf16_row, fp8_bf16_128x128, i4_bf16_128 and u4_bf16_128_zp;"
    " rocke's own file holds any format"
)
# Their layers are Conv1D, which is stored transposed and which compressed-tensors leaves alone.
_WITHOUT_LINEAR = ("gpt2", "openai-gpt", "imagegpt", "clvp", "decision_transformer")
# A head that is tied to the embedding is not among the tensors. Most are named lm_head.
_TIED_HEADS = (
    "cls.predictions.decoder",
    "lm_head.decoder",
    "output_projection",
    "proj_out",
    "vocab_projector",
)
# Inference engines fuse these into one matrix, which has one tensor scale.
_FUSED = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("w1", "w3"))
_WEIGHT_FILES = {
    ".safetensors",
    ".bin",
    ".pt",
    ".pth",
    ".ckpt",
    ".h5",
    ".msgpack",
    ".gguf",
    ".onnx",
}


def is_model_folder(path: Path) -> bool:
    return os.path.isfile(path / "config.json")


class CompressedTensorsExport(Conversion):
    """It quantises the weights of linear layers, but for the head and the routers."""

    def __init__(self, source: Path, format: str, rule: str, skip: Sequence[str] = ()) -> None:
        if not is_model_folder(source):
            raise InputError(
                f"{source} is not a folder with a config.json",
                fix="give a model's folder, as save_pretrained writes it",
            )
        self._config = read_json(source / "config.json")
        if (model_type := self._config.get("model_type")) in _WITHOUT_LINEAR:
            raise InputError(
                f"a {model_type} model has Conv1D layers, and compressed-tensors takes only Linear",
                fix="name a file as the output, and no --convention, for rocke's own format",
            )
        self._magnitudes: dict[str, float] = {}
        super().__init__(source, format, rule, skip)
        if description := read_description(self.shards):
            raise InputError(
                f"{source} has a description of its quantisation in {description.source}",
                fix="start from the original weights; or, if these are dequantised, remove it",
            )
        stacks = [
            name for name, t in self.tensors.items() if len(t.shape) == 3 and "expert" in name
        ]
        if stacks:
            message = f"experts that are one tensor, such as {stacks[0]}, are not quantised"
            warnings.warn(f"{message}: compressed-tensors takes only Linear layers", stacklevel=2)

    def _takes(self, tensor: StoredTensor) -> bool:
        layer = _layer_of(tensor)
        if layer is None or not super()._takes(tensor):
            return False
        kinds = layer_kinds.is_embedding, layer_kinds.is_head, layer_kinds.is_router
        return not any(is_kind(layer) for is_kind in kinds)

    def _wanted(self) -> str:
        return "give a model with linear layers in fp16, bf16 or fp32"

    def _compressor(self) -> str:
        """compressed-tensors' name for how this format is stored."""
        format = self.format
        if format is DType.FP8:
            return "float-quantized"
        if str(format) in _MICROSCALED:
            return _MICROSCALED[str(format)]
        if isinstance(format, BlockFormat) and format.scale.bits > 8:
            if format.element is DType.FP8:
                return "float-quantized"
            if format.element.is_integer and format.block_rows == 1:
                return _WORDS
        raise InputError(f"compressed-tensors cannot hold {format}", fix=_CHOICES)

    def _plan(self, tensor: StoredTensor) -> list[PlannedTensor]:
        compressor, format = self._compressor(), self._format_of(tensor)
        name, element = tensor.name, element_of(format)
        rows, columns = tensor.shape
        planned = PlannedTensor.for_codes
        if not isinstance(format, BlockFormat):
            return [
                planned(name, element, tensor.shape),
                planned(f"{name}_scale", DType.FP32, (1,)),
            ]
        if format.block_rows == 1 and columns % format.block_k:
            raise InputError(
                f"compressed-tensors needs whole groups, and the rows of {tensor} are not"
                f" a multiple of {format.block_k}",
                fix="choose a block that divides them, or leave such weights out with --skip",
            )
        grid = compact_scale_shape(tensor.shape, format, 1)
        scale = DType.U8 if format.scale is DType.E8M0 else format.scale
        plan = [planned(f"{name}_scale", scale, grid)]
        if compressor == _WORDS:
            per_word = 32 // element.bits
            plan.append(planned(f"{name}_packed", DType.I32, (rows, ceil_div(columns, per_word))))
            plan.append(planned(f"{name}_shape", DType.I64, (2,)))
            if format.zero_point:
                words = ceil_div(rows, per_word), grid[1]
                plan.append(planned(f"{name}_zero_point", DType.I32, words))
        elif element.bits < 8:
            plan.append(planned(f"{name}_packed", DType.U8, (rows, columns * element.bits // 8)))
        else:
            plan.append(planned(name, element, tensor.shape))
        if format == "nvfp4":
            plan.append(planned(f"{name}_global_scale", DType.FP32, (1,)))
        return plan

    def _rows_together(self) -> int:
        # Zero points are packed down the rows, up to eight in a word.
        return math.lcm(super()._rows_together(), 8)

    def _largest_magnitude(self, tensor: StoredTensor) -> float:
        parent, _, own = tensor.name.removesuffix(".weight").rpartition(".")
        fused = next((layers for layers in _FUSED if own in layers), ())
        names = {tensor.name, *(f"{parent}.{layer}.weight" for layer in fused)} & self._plans.keys()
        for name in names - self._magnitudes.keys():
            self._magnitudes[name] = super()._largest_magnitude(self.tensors[name])
        return max(self._magnitudes[name] for name in names)

    def _write_once(self, writer: Writer, tensor: StoredTensor, tensor_scale: float | None) -> None:
        if self._compressor() == _WORDS:
            writer.append(f"{tensor.name}_shape", np.array(tensor.shape, np.int64))
        elif tensor_scale and self.format == "nvfp4":
            writer.append(f"{tensor.name}_global_scale", np.array(1 / tensor_scale, np.float32))
        elif tensor_scale:
            writer.append(f"{tensor.name}_scale", np.array(tensor_scale, np.float32))

    def _write_rows(self, writer: Writer, tensor: StoredTensor, rows: ScaledTensor) -> None:
        name, element = tensor.name, element_of(rows.format)
        if rows.scales is not None:
            writer.append(f"{name}_scale", rows.scales)
        if element.is_float:
            writer.append(f"{name}_packed" if element.bits < 8 else name, rows.data)
            return
        writer.append(f"{name}_packed", _as_words(rows.data, element))
        if rows.zero_points is not None:
            codes = rows.zero_points.view(np.uint8).T & (2**element.bits - 1)
            writer.append(f"{name}_zero_point", _as_words(pack(codes, element.bits), element).T)

    def _metadata(self) -> dict[str, str]:
        return self.shards.metadata | {"format": "pt"}

    @contextmanager
    def _opened(self, destination: Path) -> Iterator[BinaryIO]:
        others = list(filter(_belongs_beside_weights, self.shards.folder.iterdir()))
        with atomic_folder(destination) as folder:
            for path in others:
                shutil.copyfile(path, folder / path.name)
            templates = self.shards.folder / "additional_chat_templates"
            if templates.is_dir():
                shutil.copytree(templates, folder / templates.name)
            config = self._config | {"quantization_config": self._quantization_config()}
            (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
            with open(folder / "model.safetensors", "wb") as file:
                yield file

    def _quantization_config(self) -> dict[str, Any]:
        group = {"targets": ["Linear"], "weights": self._weights(), "format": self._compressor()}
        return {
            "quant_method": "compressed-tensors",
            "version": _VERSION,
            "format": self._compressor(),
            "quantization_status": "compressed",
            "config_groups": {"group_0": group},
            "ignore": sorted(self._ignored()),
        }

    def _ignored(self) -> set[str]:
        """The linear layers that keep their floats. A loader would make up codes for any other."""
        layers = (_layer_of(t) for name, t in self.tensors.items() if name not in self._plans)
        stored = {layer for layer in layers if layer and not layer_kinds.is_embedding(layer)}
        quantized = {name.removesuffix(".weight") for name in self._plans}
        ignored = {*stored, "lm_head"}
        if "lm_head" not in stored and self._config.get("tie_word_embeddings") is not False:
            ignored |= set(_TIED_HEADS) - quantized
        if self._config.keys() & {"text_config", "vision_config"}:
            # Transformers moves the parts of such a model as it loads them, so only ends match.
            endings = (_own_ending(layer, quantized) for layer in stored)
            ignored |= {f"re:.*{re.escape(ending)}$" for ending in endings if ending}
        return ignored

    def _weights(self) -> dict[str, Any]:
        format, element = self.format, element_of(self.format)
        settings: dict[str, Any] = {
            "type": "float" if element.is_float else "int",
            "num_bits": element.bits,
            "symmetric": not has_zero_points(format),
            "dynamic": False,
        }
        if not isinstance(format, BlockFormat):
            return settings | {"strategy": "tensor"}
        if self.is_per_row:
            return settings | {"strategy": "channel"}
        if format.block_rows > 1:
            block = [format.block_rows, format.block_k]
            return settings | {"strategy": "block", "block_structure": block}
        settings |= {"strategy": "group", "group_size": format.block_k}
        if format == "nvfp4":
            return settings | {"strategy": "tensor_group", "scale_dtype": "torch.float8_e4m3fn"}
        return settings | ({"scale_dtype": "torch.uint8"} if format.scale is DType.E8M0 else {})


def _layer_of(tensor: StoredTensor) -> str | None:
    """The layer whose matrix this is."""
    layer, _, attribute = tensor.name.rpartition(".")
    return layer if attribute == "weight" and len(tensor.shape) == 2 else None


def _own_ending(layer: str, others: set[str]) -> str | None:
    """The shortest end of a name that none of the others has. It keeps the layer's number."""
    words = layer.split(".")
    first_number = next((at for at, word in enumerate(words) if word.isdecimal()), len(words) - 1)
    endings = (".".join(words[start:]) for start in range(first_number, -1, -1))
    return next((end for end in endings if not any(o.endswith(end) for o in others)), None)


def _as_words(data: Array, element: DType) -> Array:
    """Packed rows as int32 words, in whose fields each value has half of its range added."""
    if element.kind == "int":
        data = flip_top_bits(data, element)
    padded = np.pad(data, [(0, 0), (0, -data.shape[1] % 4)])
    return np.ascontiguousarray(padded).view(np.int32)


def _belongs_beside_weights(path: Path) -> bool:
    """The tokenizer, the model's code and its licence; but no copy of the old weights."""
    holds_weights = path.suffix in _WEIGHT_FILES or path.name.endswith(".index.json")
    return path.is_file() and not holds_weights and not path.name.startswith(".")
