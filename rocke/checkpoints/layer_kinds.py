"""Tells kinds of layers by their usual names, since a checkpoint does not record their classes."""

import re

_EMBEDDING = re.compile(r"embed\w*|\w*_embed(dings?)?|wte|wpe|shared|relative_attention_bias")
_HEADS = ("lm_head", "embed_out", "output", "head")
_ROUTERS = ("gate", "router", "shared_expert_gate")


def is_embedding(layer: str) -> bool:
    name = layer.rpartition(".")[2]
    return name not in _HEADS and _EMBEDDING.fullmatch(name) is not None


def is_head(layer: str) -> bool:
    return layer in _HEADS or "lm_head" in layer.split(".")


def is_router(layer: str) -> bool:
    *path, name = layer.split(".")
    return name in _ROUTERS or path[-1:] == ["router"]
