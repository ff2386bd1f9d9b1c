"""NVIDIA ModelOpt, by its hf_quant_config.json or the same keys in config.json."""

from dataclasses import replace
from fnmatch import fnmatchcase

from rocke.checkpoints import terms
from rocke.checkpoints.description import Description, group_block, strings, table
from rocke.checkpoints.packing import read_typed
from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import PER_COLUMN, PER_ROW, PER_TENSOR, Arrays, Scheme, unsupported
from rocke.checkpoints.weights import Role, Weight
from rocke.dtypes import DType
from rocke.errors import InputError
from rocke.formats.codec import pack, unpack
from rocke.validation import Table

_NVFP4 = Scheme(DType.FP4, (1, 16), DType.FP8, has_tensor_scale=True)
_MXFP4 = Scheme(DType.FP4, (1, 32), DType.E8M0)
_FP8_BLOCKS = Scheme(DType.FP8, (128, 128))
_INT8 = Scheme(DType.I8, PER_ROW)
_ROW_PAIRS = "two rows to a byte"
_INT4 = Scheme(DType.I4, (1, 128), packing=_ROW_PAIRS)
_SCHEME_OF = {
    "FP8": Scheme(DType.FP8, PER_TENSOR),
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme(DType.FP8, PER_ROW),
    "MXFP8": Scheme(DType.FP8, (1, 32), DType.E8M0),
    **dict.fromkeys(["FP8_PB_WO", "FP8_PB_REAL", "FP8_BLOCK_SCALES"], _FP8_BLOCKS),
    **dict.fromkeys(["W8A16", "W8A8_SQ_PER_CHANNEL"], _INT8),
    **dict.fromkeys(["W4A16_AWQ", "W4A8_AWQ"], _INT4),
    **dict.fromkeys(["MXFP4", "W4A16_MXFP4", "W4A8_MXFP4_FP8"], _MXFP4),
    **dict.fromkeys(["NVFP4", "W4A16_NVFP4", "W4A8_NVFP4_FP8", "NVFP4_AWQ"], _NVFP4),
}


class ModelOpt(Description):
    tool = "ModelOpt"

    def schemes(self, weight: Weight) -> list[Scheme]:
        settings = self._layer_settings(weight.layer)
        algorithm = settings.optional("quant_algo", str)
        if algorithm is None:
            return []
        if algorithm.upper() == "NVFP4_SVD":
            raise terms.incomplete("SVDQuant adds a low-rank product to it")
        if settings.table.get("has_zero_point"):
            raise unsupported("ModelOpt's weights with zero points")
        scheme = _SCHEME_OF.get(algorithm.upper())
        if scheme is None:
            raise unsupported(f"ModelOpt's {algorithm!r}")
        if scheme.block not in (PER_TENSOR, PER_ROW):
            _, size = group_block(_with_group_size(settings), scheme.block[1])
            scheme = replace(scheme, block=(1 if scheme.block[0] == 1 else size, size))
        if len(weight.data.shape) != 3:
            return [scheme]
        if scheme.block[0] > 1 and "_weight_scale" in weight.parts:
            raise InputError(
                "it is a stack of experts in 2-D blocks, whose scales ModelOpt 0.49 saves for the"
                " transposed matrices",
                fix="export the experts as FP8 by tensor, MXFP8 or NVFP4",
            )
        # Fused experts may be [expert, in, out], and their "channels" may be the experts.
        if scheme.block == PER_ROW:
            return [replace(scheme, block=block) for block in (PER_ROW, PER_COLUMN, PER_TENSOR)]
        if scheme.has_tensor_scale:
            return [scheme, replace(scheme, is_transposed=True)]
        return [scheme]

    def _layer_settings(self, layer: str) -> Table:
        excluded = strings(self.config, "exclude_modules") + strings(self.config, "ignore")
        if any(fnmatchcase(layer, pattern) for pattern in excluded):
            return Table({})
        if self.config.optional("quant_algo", str) != "MIXED_PRECISION":
            return self.config
        # Experts that were one module are saved as layers inside it.
        layers = table(self.config, "quantized_layers")
        while layer and layer not in layers:
            layer = layer.rpartition(".")[0]
        return table(layers, layer)

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        if scheme.packing == _ROW_PAIRS:
            return _int4(weight)
        arrays = super().unpack(weight, scheme)
        match arrays.scales.shape:
            case *batch, rows, 1, columns, 1 if scheme.block[0] > 1:
                return arrays._replace(scales=arrays.scales.reshape(*batch, rows, columns))
        return arrays


def _with_group_size(settings: Table) -> Table:
    """Some versions' config.json has it only in the groups that imitate compressed-tensors."""
    groups = table(settings, "config_groups")
    if settings.table.get("group_size"):
        return settings
    if not groups.table:
        return Table({})
    return table(table(groups, min(groups.table)), "weights")


def _int4(weight: Weight) -> Arrays:
    # W4A8's second scale only fits the values to FP8 inside a kernel, and cancels there.
    parts = weight.by_role(Role.SCALES, optional=[Role.SCALES_2])
    pairs = read_typed(weight.data, "U8", "I8", rank=max(len(weight.data.shape), 2)).view("u1")
    codes = unpack(pairs, 4, 2 * pairs.shape[-2], axis=-2)
    return Arrays(pack(codes, 4), read_array(parts[Role.SCALES]), columns=codes.shape[-1])
