"""Takes scaled values apart into data and scales."""
