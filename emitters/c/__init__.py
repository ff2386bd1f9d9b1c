"""The catalog for programs that are not Python: as plain data, and as a C header."""

from .export import atom_facts, catalog_facts, layout_facts, target_facts
from .header import c_header

__all__ = ["atom_facts", "c_header", "catalog_facts", "layout_facts", "target_facts"]
