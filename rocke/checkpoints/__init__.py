"""Reads and writes the files that hold quantised models."""
