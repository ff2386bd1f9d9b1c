"""Pads tiles to sizes that spread over the threads, and that are multiples of their atoms."""
