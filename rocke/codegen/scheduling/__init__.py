"""Puts the lane IR's instructions in the order in which a wave should issue them."""
