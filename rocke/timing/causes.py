"""What a wave can be doing, or be waiting for."""

from enum import Enum


class Cause(Enum):
    """The value is the name in reports."""

    MATRIX = "matrix instructions"
    MATRIX_BUSY = "waiting for the matrix unit"
    SCALE_FETCH = "fetching scales"
    VECTOR = "vector instructions"
    PACKED = "packed fp32"
    DEPENDENCY = "waiting for a register"
    SCALAR = "scalar instructions"
    NOP = "s_nop"
    LDS_ISSUE = "issuing LDS accesses"
    LDS_QUEUE = "LDS queue full"
    LDS_WAIT = "waiting for LDS"
    MEMORY_ISSUE = "issuing global accesses"
    MEMORY_QUEUE = "global queue full"
    MEMORY_WAIT = "waiting for global memory"
    BARRIER = "barrier"
    NO_WAVE = "SIMD has no wave that multiplies"
