"""rk.matmul: its kernels, and the planner that picks one."""
