"""Finds an operation's declaration by its name."""

from importlib import import_module

from rocke.errors import CompileError, did_you_mean
from rocke.ir.nodes import OPERATIONS, Op

# Importing a module registers the operations that it declares.
_MODULES = (
    *("control", "ops", "scan_ops", "debug_ops", "tensor_ops"),
    *("memory_ops", "layout_ops", "ring_ops"),
)
for _module in _MODULES:
    import_module(f"rocke.ir.{_module}")

# What a kernel's source may use. Only passes make the operations whose names have a dot.
SOURCE_OPERATIONS = tuple(name for name in OPERATIONS if "." not in name)


def declaration(name: str) -> type[Op]:
    if name not in OPERATIONS:
        known = OPERATIONS if "." in name else SOURCE_OPERATIONS
        label = name if "." in name else f"tile.{name}"
        raise CompileError(f"unknown operation {label}", fix=did_you_mean(name, known))
    return OPERATIONS[name]
