"""The operations that scan, sort and join tiles."""
