"""Turns gathers and scatters of whole rows into loads and stores."""
