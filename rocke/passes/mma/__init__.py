"""Chooses an instruction for each mma, and tiles the mma over waves."""
