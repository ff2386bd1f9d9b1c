"""The designs of AMD's published ladders, written in Gluon for Triton 3.9.0.

They exist to be compiled and modelled, and have never been run. Sizes are multiples of the tile.
"""
