"""The public `convert_scales`, which reaches the library as `matmul_entry`'s functions do."""

from __future__ import annotations

from typing import Any

from rocke.formats import ScaledTensor
from rocke.formats.torch_state import is_watched
from rocke.library import convert_scales as api


def convert_scales(
    tensors: Any,
    layout: str,
    *,
    row_multiple: int | None = None,
    target: object = None,
    device: str | None = None,
) -> Any:
    options: dict[str, Any] = {"row_multiple": row_multiple, "target": target, "device": device}
    if isinstance(tensors, (list, tuple)):
        return [convert_scales(tensor, layout, **options) for tensor in tensors]
    if isinstance(tensors, ScaledTensor) and is_watched(tensors):
        return tensors.with_scale_layout(layout, row_multiple=row_multiple)  # the same bytes
    return api.convert_scales(tensors, layout, **options)


convert_scales.__doc__ = api.convert_scales.__doc__
