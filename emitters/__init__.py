"""Spells lane IR and the catalog as LLVM IR, HIP and C. Private."""
