"""Terms that a layer needs besides its weight, and that a ScaledTensor has no place for."""

from collections.abc import Mapping

from rocke.checkpoints.safetensors_file import read_array
from rocke.checkpoints.weights import RAW, Weight
from rocke.errors import InputError

INPUT_FACTORS = (
    "pre_quant_scale",
    "input_quantizer._pre_quant_scale",
    "_weight_act_pre_scale",
    "input_prescale",
)
_MULTIPLIES = "multiplies the layer's input"
_ROTATES = "rotates the layer's input"
_ADDS = "adds a low-rank product to it (SVDQuant)"
_EFFECT_OF = {
    **dict.fromkeys(INPUT_FACTORS, _MULTIPLIES),
    "svdquant_lora_a": _ADDS,
    "svdquant_lora_b": _ADDS,
    "weight_quantizer._svdquant_lora_a": _ADDS,
    "input_rotation": _ROTATES,
    "forward_hadamard_matrix": _ROTATES,
    "hadamard_matrix": _ROTATES,
}


def incomplete(reason: str) -> InputError:
    return InputError(
        f"the stored weight is not the layer's, since {reason}",
        fix=f"export the model without that step, or apply it yourself: {RAW}",
    )


def _possible_terms(weight: Weight) -> dict[str, str]:
    """The effect of each, by its full name."""
    effects = {weight.in_layer(name): effect for name, effect in _EFFECT_OF.items()}
    if weight.layer.endswith(".layer"):  # Quark's SVDQuant wraps each layer.
        effects[f"{weight.layer.removesuffix('.layer')}.correction.l1.weight"] = _ADDS
    return effects


def check_no_terms(weight: Weight) -> None:
    for name, effect in _possible_terms(weight).items():
        term = weight.stored.get(name)
        if term and not (effect == _MULTIPLIES and (read_array(term) == 1).all()):
            raise incomplete(f"{term} {effect}")


def check_in_one_shard(weight: Weight, elsewhere: Mapping[str, str]) -> None:
    """`elsewhere` has the tensors of the shards that were not opened."""
    names = list(_possible_terms(weight))
    if weight.is_coded:
        names += weight.possible_parts()
    if name := next(filter(elsewhere.__contains__, names), None):
        raise InputError(
            f"it needs {name}, which is in the shard {elsewhere[name]}",
            fix="load the checkpoint by its folder",
        )
