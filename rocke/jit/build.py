"""From a module to a code object: chooses the options left out, and keeps results on disk."""

from __future__ import annotations

import json
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from math import prod
from typing import TYPE_CHECKING, Any, Protocol, cast

import rocke
from rocke.cache import DiskCache
from rocke.catalog import ArchTarget
from rocke.errors import CompileError
from rocke.ir.assumptions import Assumption, Assumptions
from rocke.ir.lane import GLOBAL, LaneKernel, TensorMap
from rocke.ir.module import Module
from rocke.ir.names import identifier
from rocke.ir.nodes import Function
from rocke.ir.printer import print_module
from rocke.jit.verification import VerificationError, verified_code
from rocke.machine_code.findings import Insertion
from rocke.machine_code.waits import COPY_RULE
from rocke.passes.context import Context, LdsOverflowError, Options
from rocke.runtime.compiled import Build
from rocke.toolchain import Toolchain
from rocke.toolchain.code_object import ArgumentInfo, KernelInfo, read_code_object

if TYPE_CHECKING:
    from rocke.codegen.compile import Dump, Lowered

MAX_THREADS = 1024
MAX_STAGES = 8
EMITTERS = ("llvm", "hip")
_USUAL_WAVES = 4
_MOST_ARGUMENT_ALIGNMENT_BYTES = 64


class Emitter(Protocol):
    def emit(self, kernel: LaneKernel, llvm_version: int) -> str: ...


def emitter(name: str) -> Emitter:
    return cast(Emitter, import_module(f"rocke.emitters.{name}"))


def lower(
    module: Module,
    target: ArchTarget,
    llvm_version: int,
    options: Options,
    dump: Dump | None = None,
) -> Lowered:
    from rocke.codegen.compile import run_passes

    return run_passes(
        module.function, Context(target, llvm_version, options, Assumptions(module.assumed)), dump
    )


def check_options(options: Mapping[str, Any], target: ArchTarget) -> None:
    most_waves = MAX_THREADS // target.wave_size
    allowed = {
        "waves": [1 << bit for bit in range(most_waves.bit_length())],
        "stages": list(range(1, MAX_STAGES + 1)),
        "waves_per_eu": list(range(1, target.max_waves_per_simd + 1)),
        "async_copies": [0, 1],
    }
    for name, value in options.items():
        if type(value) is not int or value not in allowed[name]:
            choices = ", ".join(map(str, allowed[name]))
            raise CompileError(
                f"{name}={value!r} is out of range for {target.gfx}", fix=f"choose from {choices}"
            )
    least = -(-options.get("waves", 1) // target.simds_per_cu)
    if options.get("waves_per_eu", least) < least:
        raise CompileError(
            f"{options['waves']} waves put {least} on a SIMD, more than waves_per_eu",
            fix=f"use waves_per_eu={least} or more",
        )


def build(module: Module, target: ArchTarget, toolchain: Toolchain) -> Build:
    """`module.assumed` is what may be assumed; the result says what was."""
    check_options(module.options, target)
    disk = DiskCache.default()
    key = "\n".join([_own_identity(), toolchain.identity, print_module(module, locations=False)])
    if (parts := disk.get(key)) is not None:
        return _restored(parts["binary"], json.loads(parts["summary"]))
    toolchain.prepare(target)
    result = _search(module, target, toolchain)
    summary = [
        result.options,
        result.assumed,
        result.atom_ids,
        result.resources,
        result.tensor_maps,
        result.insertions,
    ]
    disk.put(key, {"binary": result.binary, "summary": json.dumps(summary).encode()})
    return result


def _restored(binary: bytes, summary: list[Any]) -> Build:
    options, assumed, atom_ids, resources, maps, added = _tuples(summary)
    kernel = KernelInfo(*resources)._replace(
        arguments=tuple(ArgumentInfo(*item) for item in resources[2])
    )
    facts, tensor_maps = (
        tuple(Assumption(*fact) for fact in assumed),
        tuple(TensorMap(*m) for m in maps),
    )
    insertions = tuple(Insertion(*insertion) for insertion in added)
    return Build(binary, Options(*options), facts, atom_ids, kernel, tensor_maps, insertions)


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


def _resources(binary: bytes, kernel: LaneKernel) -> KernelInfo:
    if kernel.target.isa != "ptx":
        return read_code_object(binary).kernels[0]
    # Only the driver knows what PTX will need in registers, so those counts stay 0.
    arguments, end = [], 0
    for node in kernel.body.parameters:
        size = node.type.bits // 8
        offset = end + -end % min(size, _MOST_ARGUMENT_ALIGNMENT_BYTES)
        kind = "global_buffer" if node.type == GLOBAL else "by_value"
        arguments.append(ArgumentInfo(node.attr, offset, size, kind))
        end = offset + size
    name, wave_size = identifier(kernel.name), kernel.target.wave_size
    return KernelInfo(
        name,
        name,
        tuple(arguments),
        end,
        0,
        0,
        0,
        kernel.lds_bytes,
        0,
        0,
        0,
        wave_size,
        kernel.threads,
    )


def _default_waves(function: Function, target: ArchTarget) -> int:
    ops = list(function.body.walk())
    products = [op for op in ops if op.name == "mma"]
    named = [op.attrs["atom"] for op in products if "atom" in op.attrs]
    atoms = [atom for atom in target.mma.ops if atom.op_id in named or atom.shape in named]
    spanned = max((atom.a_layout().lanes // target.wave_size for atom in atoms), default=1)
    if pinned := [prod(op.attrs["wave_grid"]) for op in products if "wave_grid" in op.attrs]:
        return min(spanned << (max(pinned) - 1).bit_length(), MAX_THREADS // target.wave_size)
    tiles = (getattr(value.type, "shape", ()) for op in products or ops for value in op.results)
    per_lane = max(map(prod, tiles), default=1) // target.wave_size
    fewest, most = (256 // target.wave_size, max(128, target.vgprs // 4)) if products else (4, 64)
    waves = max(min(per_lane // fewest, _USUAL_WAVES), per_lane // most, spanned)
    return min(1 << waves.bit_length() - 1, MAX_THREADS // target.wave_size)


def _candidates(module: Module, target: ArchTarget) -> Iterator[Options]:
    given, usual = module.options, _default_waves(module.function, target)
    most = min(
        MAX_THREADS // target.wave_size,
        given.get("waves_per_eu", MAX_THREADS) * target.simds_per_cu,
    )
    waves = (
        [given["waves"]]
        if "waves" in given
        else dict.fromkeys(min(n, most) for n in (usual, 2 * usual))
    )
    for stages in [given["stages"]] if "stages" in given else [2, 1]:
        for count in waves:
            yield Options(
                count, stages, given.get("waves_per_eu"), bool(given.get("async_copies", 1))
            )


def _safer(options: Options, error: VerificationError) -> Options:
    """Options that avoid what the verifier refused. If there are none, the refusal stands."""
    if error.rule == COPY_RULE and options.async_copies:
        warnings.warn(
            f"{error.fact}. It is rebuilt without asynchronous copies, which is slower",
            RuntimeWarning,
            stacklevel=2,
        )
        return options._replace(async_copies=False)
    if options.cautious:
        raise error
    return options._replace(cautious=True)


def _search(module: Module, target: ArchTarget, toolchain: Toolchain) -> Build:
    """The first candidate that fits in LDS and does not spill; else the one that spills least."""
    built: dict[str, Build] = {}
    overflow: LdsOverflowError | None = None
    for options in _candidates(module, target):
        while True:
            started = time.perf_counter()
            try:
                lowered = lower(module, target, toolchain.llvm_version, options)
            except LdsOverflowError as error:
                overflow = error
                if not (options.async_copies and options.stages > 1):
                    break
                # Registers can hold one of the stages.
                options = options._replace(async_copies=False)
                continue
            text = emitter(toolchain.source).emit(lowered.kernel, toolchain.llvm_version)
            if text in built:
                break
            emitted = time.perf_counter()
            try:
                binary, insertions = verified_code(text, lowered.kernel, toolchain)
            except VerificationError as error:
                options = _safer(options, error)
                continue
            seconds = {"passes": emitted - started, "llvm": toolchain.llvm_seconds}
            atom_ids = tuple(atom.op_id for atom in lowered.atoms)
            built[text] = Build(
                binary,
                options,
                tuple(lowered.assumed),
                atom_ids,
                _resources(binary, lowered.kernel),
                lowered.kernel.tensor_maps,
                insertions,
                lowered,
                seconds,
            )
            if not built[text].resources.scratch_bytes:
                return built[text]
            if options.use_agprs or not target.agprs:
                break
            options = options._replace(use_agprs=True)
    if not built:
        assert overflow
        raise overflow
    return min(built.values(), key=lambda result: result.resources.scratch_bytes)
