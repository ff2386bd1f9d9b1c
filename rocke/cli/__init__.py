"""The `rocke` command. Private: its flags are the interface."""
