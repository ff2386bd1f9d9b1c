"""Times the matmul kernels on a GPU."""
