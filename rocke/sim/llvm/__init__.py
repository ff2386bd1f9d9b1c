"""Parses LLVM IR."""
