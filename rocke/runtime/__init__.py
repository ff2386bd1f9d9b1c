"""Arguments, contracts, builds and launches. Private."""
