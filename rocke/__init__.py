"""rocke: a tile-kernel language and compiler for GPU matrix instructions.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from importlib import import_module as _import_module

from rocke import _checkout

__version__ = "0.1.0"

_checkout.expose_sibling_packages()

# Names load on first use, so that a catalog query pays for neither numpy nor LLVM.
_HOMES = {
    "rocke.errors": "AmbiguousAtomError CompileError ContractError RockeError SimulationError",
    "rocke.dtypes": "normalize_dtype",
    "rocke.catalog": "ArchTarget MmaOp MmaScaleBlockK MmaScaleDType known_arches",
    "rocke.formats": "BlockFormat ScaledTensor quantize",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> object:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'rocke' has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(_HOME_OF[name]), name)
    return value
