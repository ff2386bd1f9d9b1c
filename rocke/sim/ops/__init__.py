"""The operations that every target has."""
