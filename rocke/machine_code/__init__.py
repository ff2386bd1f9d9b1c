"""Reads and verifies AMD machine code. It shares no code with the passes that it checks."""
