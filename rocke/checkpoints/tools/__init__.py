"""One reader for each tool's description of its checkpoints."""
