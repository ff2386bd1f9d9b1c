"""NVIDIA's sm_90: its intrinsics, its inline PTX, and what orders its shared memory."""
