"""The tile IR, its text form, and the per-lane IR that emitters spell. Private."""
