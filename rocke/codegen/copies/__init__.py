"""The copy engines: one class for each way to move a tile from global memory to LDS."""

from rocke.catalog.memory import MemoryOp
from rocke.codegen.copies.direct import DirectCopy
from rocke.codegen.copies.engine import AsyncEngine
from rocke.codegen.copies.lanes import LaneCopy
from rocke.codegen.copies.registers import RegisterCopy
from rocke.codegen.copies.tensor import TensorCopy
from rocke.codegen.copies.tma import TmaCopy

REGISTERS = RegisterCopy()
_ASYNC_ENGINES = {
    engine.kind: engine for engine in (TmaCopy(), LaneCopy(), TensorCopy(), DirectCopy())
}
ENGINES = (*_ASYNC_ENGINES.values(), REGISTERS)  # Best first.


def engine_of(instruction: MemoryOp) -> AsyncEngine:
    return _ASYNC_ENGINES[instruction.kind]
