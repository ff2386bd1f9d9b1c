"""`rk.quantize` on the GPU, against a device copy that moves as many bytes."""

from functools import partial

import torch
from hopper_classes.bandwidth import against_copy
from hopper_classes.harness import Case, Class, Trial

import rocke as rk

SIZE = 8192
CHECKED = 256
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def quantizing(format: str, dtype: torch.dtype, axis: int, small: bool) -> Trial:
    size = 1024 if small else SIZE
    x = torch.randn(size, size, dtype=dtype)
    first = rk.quantize(x, format, axis=axis)

    def error(data: torch.Tensor) -> float:
        """The share of a corner's bytes that are not the host's."""
        wanted = rk.quantize(x[-CHECKED:, -CHECKED:].cpu(), format, axis=axis).to(x.device).data
        rows, columns = wanted.shape
        return float((data[-rows:, -columns:] != wanted).double().mean())

    moved_bytes = x.nbytes + first.data.nbytes + first.scales.nbytes
    return against_copy(lambda: rk.quantize(x, format, axis=axis).data, moved_bytes, error, 1e-9)


CLASSES = {
    "quantize": Class(
        "rk.quantize of 8192x8192",
        "a copy",
        [
            Case(f"{name} to {format}, axis {axis}", partial(quantizing, format, dtype, axis))
            for format in ("mxfp8", "mxfp6", "mxfp4")
            for name, dtype in DTYPES.items()
            for axis in (1, 0)
        ],
    )
}
