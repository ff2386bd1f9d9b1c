"""Quantising and dequantising by kernels, with the bytes of the host."""
