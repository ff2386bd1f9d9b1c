"""rocke: a tile-kernel language and compiler for GPU matrix instructions.

The names in `__init__.pyi` are the whole public interface. Each is imported on first use, so that
a catalog query pays for neither numpy nor LLVM. Every submodule but `nn` is private.
"""

import ast as _ast
import os as _os
from importlib import import_module as _import_module

__version__ = "0.1.0"

_FOLDER = _os.path.dirname(__file__)
_TRITON_NAMES = {"jit": "kernel", "constexpr": "Const"}

# A wheel has `catalogs` and `emitters` inside this package. A checkout has them beside it.
if not _os.path.isdir(_os.path.join(_FOLDER, "emitters")):
    __path__.append(_os.path.dirname(_FOLDER))


def _read_exports() -> dict[str, str]:
    """Map each public name to the module that the stub imports it from."""
    with open(_os.path.join(_FOLDER, "__init__.pyi"), "rb") as stub:
        statements = _ast.parse(stub.read()).body
    return {
        alias.name: statement.module
        for statement in statements
        if isinstance(statement, _ast.ImportFrom) and statement.module != "rocke"
        for alias in statement.names
    }


_HOME_OF = _read_exports()
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name == "nn":  # It needs torch, so `import *` and `dir` leave it out.
        return _import_module("rocke.nn")
    if name not in _HOME_OF:
        advice = f"; write rocke.{_TRITON_NAMES[name]}" if name in _TRITON_NAMES else ""
        raise AttributeError(f"module 'rocke' has no attribute {name!r}{advice}")
    value = getattr(_import_module(_HOME_OF[name]), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
