"""A mixture of experts: `rk.moe`."""
