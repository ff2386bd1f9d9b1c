"""Global memory, LDS and private memory, with their checks."""
