"""Chooses layouts, in registers and in LDS."""
