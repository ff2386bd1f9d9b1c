"""Launches on a GPU, through HIP or CUDA."""
