"""From a module to a code object, by way of the cache on disk."""

from __future__ import annotations

import gc
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import rocke
from rocke.cache import DiskCache
from rocke.catalog import ArchTarget
from rocke.errors import Location
from rocke.ir.assumptions import Assumption
from rocke.ir.lane import TensorMap
from rocke.ir.module import Module
from rocke.ir.printer import print_module
from rocke.machine_code.findings import Insertion
from rocke.passes.options import Options, check_options
from rocke.passes.remarks import Remark
from rocke.passes.strip_debug import as_shipped
from rocke.runtime.compiled import Build
from rocke.toolchain import Toolchain
from rocke.toolchain.code_object import ArgumentInfo, KernelInfo

if TYPE_CHECKING:
    from rocke.codegen.compile import Dump, Lowered


def lower(
    module: Module,
    target: ArchTarget,
    llvm_version: int,
    options: Options,
    dump: Dump | None = None,
) -> Lowered:
    from rocke.codegen.compile import compile_module, new_context

    module = as_shipped(module)
    return compile_module(module, new_context(module, target, llvm_version, options), dump)


def build(module: Module, target: ArchTarget, toolchain: Toolchain) -> Build:
    """`module.assumed` is what may be assumed; the result says what was."""
    check_options(module.options, target)
    module = as_shipped(module)
    disk = DiskCache.default()
    key = "\n".join([_own_identity(), toolchain.identity, print_module(module, locations=False)])
    # The key has no source positions, so a stored remark refers to its own by number.
    places = [None, module.function.at, *(op.at for op in module.function.body.walk())]
    if module.options.get("line_tables"):
        key += ascii([at and (os.path.abspath(at.file), at.line) for at in places])
    if (parts := disk.get(key)) is not None:
        return _restored(parts["binary"], json.loads(parts["summary"]), places)
    toolchain.prepare(target)
    with _no_garbage_collection():
        from rocke.jit.search import search  # After `prepare`, so that LLVM loads meanwhile.

        result = search(module, target, toolchain)
    if module.options.get("line_tables"):
        from rocke.jit.source_lines import with_line_table

        result = with_line_table(result, module, toolchain)
    disk.put(key, {"binary": result.binary, "summary": _summary(result, places).encode()})
    return result


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A build makes many objects that all stay alive, and each collection would walk them again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _summary(result: Build, places: list[Location | None]) -> str:
    remarks = [(places.index(at), *rest) for at, *rest in result.remarks]
    stored = ("options", "assumed", "atom_ids", "resources", "tensor_maps", "insertions")
    return json.dumps({name: getattr(result, name) for name in stored} | {"remarks": remarks})


def _restored(binary: bytes, summary: dict[str, Any], places: list[Location | None]) -> Build:
    summary = {name: _tuples(value) for name, value in summary.items()}
    resources = KernelInfo(*summary["resources"])
    return Build(
        binary=binary,
        options=Options(*summary["options"]),
        assumed=tuple(map(Assumption._make, summary["assumed"])),
        atom_ids=summary["atom_ids"],
        resources=resources._replace(arguments=tuple(map(ArgumentInfo._make, resources.arguments))),
        tensor_maps=tuple(map(TensorMap._make, summary["tensor_maps"])),
        insertions=tuple(map(Insertion._make, summary["insertions"])),
        remarks=tuple(Remark(places[number], *rest) for number, *rest in summary["remarks"]),
    )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


@cache
def _own_identity() -> str:
    """rocke's version, and the size and age of its code and catalogs, which a checkout changes."""
    roots = [
        os.path.dirname(rocke.__file__),
        *(import_module(f"rocke.{n}").__path__[0] for n in ("catalogs", "emitters")),
    ]
    total = 0
    while roots:
        for entry in os.scandir(roots.pop()):
            if not entry.is_dir():
                total += entry.stat().st_mtime_ns + entry.stat().st_size
            elif entry.name != "__pycache__":
                roots.append(entry.path)
    return f"rocke {rocke.__version__} {total}"
