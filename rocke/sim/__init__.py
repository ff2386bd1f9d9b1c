"""A strict simulator for the LLVM IR of one GPU kernel. See docs/simulator.md."""

from rocke.sim.launcher import STEP_LIMIT, launch
from rocke.sim.llvm.parser import parse
from rocke.sim.llvm.program import Program
from rocke.sim.memory.global_memory import Buffer
from rocke.sim.memory.tensor_map import TensorMap
from rocke.sim.report import LineCounts, Report, Traffic

__all__ = [
    "STEP_LIMIT",
    "Buffer",
    "LineCounts",
    "Program",
    "Report",
    "TensorMap",
    "Traffic",
    "launch",
    "parse",
]
