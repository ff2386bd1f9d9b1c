"""Tuning of any kernel: `kernel.tuned`, `measure`, and what `autotune` shares with them."""
