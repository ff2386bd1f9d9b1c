"""The methods of Transformers itself: DeepSeek's FP8 with its FP4 experts, and gpt-oss's MXFP4."""

from rocke.checkpoints.description import Description, block_of
from rocke.checkpoints.packing import read_typed
from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import PER_ROW, PER_TENSOR, Arrays, Scheme
from rocke.checkpoints.weights import Role, Weight
from rocke.dtypes import DType

_MX_BLOCK = 1, 32
_DEFAULT_BLOCK = 128, 128


class Fp8(Description):
    """Layers that were left out are plain floats, so their list is not needed."""

    tool = "Transformers"

    def schemes(self, weight: Weight) -> list[Scheme]:
        data = weight.data
        if weight.data_suffix or data.type == "U8":
            return []
        is_fp8_method = self.config.table.get("quant_method") == "fp8"
        if data.type == "F4" or (data.type == "I8" and is_fp8_method):
            return [Scheme(DType.FP4, _MX_BLOCK, DType.E8M0)]
        element = DType.I8 if data.type == "I8" else DType.FP8
        return [Scheme(element, block, DType.E8M0) for block in self._blocks(weight)]

    def _blocks(self, weight: Weight) -> list[tuple[int, int]]:
        """The stated block, and those that some models mix in without saying so."""
        sizes = self.config.table.get("weight_block_size")
        blocks = [] if sizes is None else [block_of(sizes, "weight_block_size")]
        scale = next(iter(weight.parts.values()), weight.data)
        if scale.type in ("U8", "F8_E8M0"):
            blocks.append(_MX_BLOCK)
        if sizes is None and "_scale_inv" in weight.parts and len(scale.shape) > 1:
            return [*blocks, PER_ROW, _DEFAULT_BLOCK, PER_TENSOR]
        if sizes is None or "_scale" in weight.parts:
            return [*blocks, PER_TENSOR, PER_ROW]
        return blocks

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        if scheme.element is not DType.FP4:
            return super().unpack(weight, scheme)
        scales = read_array(weight.by_role(Role.SCALES)[Role.SCALES])
        return Arrays(read_typed(weight.data, "I8", "F4").view("u1"), scales)


class Mxfp4(Description):
    """It states nothing that the names `X_blocks` and `X_scales` do not."""

    tool = "Transformers"
