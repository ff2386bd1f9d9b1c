"""Kernels that come with rocke, and the code that chooses among them."""
