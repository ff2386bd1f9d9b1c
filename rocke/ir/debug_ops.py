"""The operations that print and check run-time values."""
