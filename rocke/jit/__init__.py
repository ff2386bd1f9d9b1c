"""Kernels, their builds and the cache of them."""
