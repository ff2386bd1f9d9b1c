"""PyTorch layers with quantised weights. Only the names in `__all__` are public."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError("rocke.nn needs PyTorch\n  run pip install torch", name="torch")

from rocke.nn.linear import Linear
from rocke.nn.loading import load_quantized
from rocke.nn.quantizing import quantize_model

__all__ = ["Linear", "load_quantized", "quantize_model"]
