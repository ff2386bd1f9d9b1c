"""The timing model: runs the main loop of AMD machine code on a model of one compute unit."""
