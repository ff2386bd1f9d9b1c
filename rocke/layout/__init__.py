"""Layouts: where the elements of a tile are, in lanes, threads and LDS."""
