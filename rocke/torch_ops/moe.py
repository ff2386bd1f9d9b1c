"""`moe` as an operator. It has no gradients."""

from rocke.library.moe import api
from rocke.torch_ops.operands import BOOL, FLOAT, FORMAT, OPERAND, TARGET, TENSOR, TEXT
from rocke.torch_ops.operator import Operator

MOE = Operator(
    "moe",
    api.moe,
    {
        "x": OPERAND,
        "gate_up": OPERAND,
        "down": OPERAND,
        "experts": TENSOR,
        "weights": TENSOR,
        "activation": TEXT,
        "quantize": FORMAT,
        "interleaved": BOOL,
        "gate_up_bias": TENSOR,
        "down_bias": TENSOR,
        "swiglu_alpha": FLOAT,
        "swiglu_limit": FLOAT,
        "target": TARGET,
        "device": TEXT,
    },
    lambda call: call.x.new_empty(call.x.shape),
)
