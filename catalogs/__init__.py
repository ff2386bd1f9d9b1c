"""Targets, lane layouts, intrinsic signatures and matrix instructions, as TOML. Private."""
