"""The intrinsics of AMD's GPUs."""
