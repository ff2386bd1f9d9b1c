"""Flash attention: one inner loop, the two kernels that run it, and their planning."""
