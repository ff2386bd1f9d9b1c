"""Targets and their matrix instructions, loaded from the TOML in `rocke.catalogs`."""

from rocke.catalog.op import MmaOp
from rocke.catalog.query import AtomQuery, MmaCatalog
from rocke.catalog.scales import (
    ANY_SCALES,
    UNSCALED,
    MmaScaleBlockK,
    MmaScaleDType,
    normalize_scale_dtype,
)
from rocke.catalog.target import ArchTarget, known_arches

__all__ = [
    "ANY_SCALES",
    "UNSCALED",
    "ArchTarget",
    "AtomQuery",
    "MmaCatalog",
    "MmaOp",
    "MmaScaleBlockK",
    "MmaScaleDType",
    "known_arches",
    "normalize_scale_dtype",
]
