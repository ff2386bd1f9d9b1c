"""The methods of Transformers itself: DeepSeek's FP8 with its FP4 experts, and gpt-oss's MXFP4."""

from rocke.checkpoints.description import Description, block_of
from rocke.checkpoints.packing import read_typed
from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.scheme import PER_ROW, PER_TENSOR, Arrays, Scheme
from rocke.checkpoints.weights import Role, Weight
from rocke.dtypes import DType

_MX_BLOCK = 1, 32


class Fp8(Description):
    """Layers that were left out are plain floats, so their list is not needed."""

    tool = "Transformers"

    def schemes(self, weight: Weight) -> list[Scheme]:
        sizes = self.config.table.get("weight_block_size")
        stated = [] if sizes is None else [block_of(sizes, "weight_block_size")]
        method = self.config.table.get("quant_method")
        if weight.data_suffix or weight.data.type == "U8":
            return []
        if weight.data.type == "F4" or (weight.data.type == "I8" and method == "fp8"):
            return [Scheme(DType.FP4, _MX_BLOCK, DType.E8M0)]
        element = DType.I8 if weight.data.type == "I8" else DType.FP8
        if not stated:
            return self._unblocked(weight, element)
        blocked = Scheme(element, stated[0], DType.E8M0)
        if "_scale" in weight.parts:
            # Embeddings have one scale, and some models mix MXFP8 in.
            return [blocked, *self._unblocked(weight, element)]
        return [blocked]

    def _unblocked(self, weight: Weight, element: DType) -> list[Scheme]:
        scale = next(iter(weight.parts.values()), None)
        if scale is None or scale.type in ("U8", "F8_E8M0"):
            return [Scheme(element, _MX_BLOCK, DType.E8M0)]
        if "_scale_inv" in weight.parts and len(scale.shape) == len(weight.data.shape):
            # Transformers' default block.
            blocks = [PER_ROW, (128, 128), PER_TENSOR]
        else:
            blocks = [PER_TENSOR, PER_ROW]
        return [Scheme(element, block) for block in blocks]

    def unpack(self, weight: Weight, scheme: Scheme) -> Arrays:
        if scheme.element is not DType.FP4:
            return super().unpack(weight, scheme)
        scales = read_array(weight.by_role(Role.SCALES)[Role.SCALES])
        return Arrays(read_typed(weight.data, "I8", "F4").view("u1"), scales)


class Mxfp4(Description):
    """It states nothing that the names `X_blocks` and `X_scales` do not."""

    tool = "Transformers"
