"""`rocke run`: a kernel on the simulator, with arrays from files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rocke.cli.catalog_options import Catalogs
from rocke.cli.kernel_files import (
    Source,
    Stages,
    Waves,
    WavesPerEu,
    compile_kernel,
    find_kernel,
    targets_of,
)
from rocke.dtypes import DType, normalize_dtype
from rocke.errors import InputError
from rocke.files import atomic_writer, is_stream


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    source: Source,
    grid: Annotated[str, typer.Option(metavar="X[,Y[,Z]]", help="How many workgroups run.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...",
            help="a=a.npy, a=a.npy:mxfp4 to convert it, w=model.safetensors:name, c=fp32:128,64"
            " for zeros, a number, or a constant such as BM=64.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target", "-t", metavar="GFX", help="Default: the .rk file's, or ROCKE_TARGET."
        ),
    ] = None,
    catalog: Catalogs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .npy or .safetensors file for the tensors written. Default: print them.",
        ),
    ] = None,
    waves: Waves = None,
    stages: Stages = None,
    waves_per_eu: WavesPerEu = None,
    emitter: Annotated[str, typer.Option(help="Whose output runs: llvm or hip.")] = "llvm",
    optimize: Annotated[
        bool, typer.Option("--optimize", help="Run the IR as LLVM's optimiser leaves it.")
    ] = False,
) -> None:
    """Simulate a kernel, and report its faults, traffic, bank conflicts and unwritten output."""
    from rocke.cli.kernel_arguments import read_values
    from rocke.jit.internal import definition_of, written_parameters

    if not re.fullmatch(r"[0-9]{1,10}(, ?[0-9]{1,10}){0,2}", grid):
        raise typer.BadParameter("give one to three counts, such as 4,2", param_hint="--grid")
    kernel = find_kernel(source)
    (chosen,) = targets_of([target] if target else None, catalog)
    values = read_values(kernel, arguments or (), allocate=True)
    options = {"waves": waves, "stages": stages, "waves_per_eu": waves_per_eu}
    built = compile_kernel(kernel, values, target=chosen, **options)
    given = definition_of(kernel).bind((), values).arguments
    written = {name: value for name, value in given.items() if name in written_parameters(built)}
    if output:
        _check_output(output, written)
    counts = tuple(map(int, grid.split(",")))
    print(built.simulate(counts, *given.values(), emitter=emitter, optimize=optimize))
    if output:
        _save(output, written)
        print(f"wrote {', '.join(written)} to {output}")
        return
    for name, tensor in written.items():
        print(f"{name} =\n{tensor.dequantize() if _is_scaled(tensor) else tensor}")


def _is_scaled(tensor: Any) -> bool:
    return hasattr(tensor, "dequantize")


def _check_output(path: Path, tensors: Mapping[str, Any]) -> None:
    """Refuse a file that cannot hold the results, before a simulation that may be long."""
    from rocke.checkpoints.safetensors_file import DTYPE_OF

    is_known = path.suffix in (".npy", ".safetensors") or is_stream(path)
    if not is_known or not tensors:
        message = (
            f"{path} is not a .npy or .safetensors file" if tensors else "the kernel writes nothing"
        )
        raise InputError(message, fix="change -o, or leave it out")
    for name, tensor in tensors.items():
        if _is_scaled(tensor):
            fits = path.suffix != ".npy" and tensor.axis == tensor.ndim - 1
        elif path.suffix == ".npy":
            fits = len(tensors) == 1 and tensor.dtype.type.__module__ == "numpy"
        else:
            dtype = normalize_dtype(tensor.dtype)
            fits = dtype.bits >= 8 and dtype in DTYPE_OF.values()
        if not fits:
            raise InputError(
                f"{path} cannot hold {', '.join(tensors) if len(tensors) > 1 else name}",
                fix=".npy holds one array of a numpy dtype; .safetensors holds several, with bf16,"
                " fp8, and scaled tensors whose blocks run along the last axis",
            )


def _save(path: Path, tensors: Mapping[str, Any]) -> None:
    import numpy as np

    from rocke.checkpoints import native
    from rocke.checkpoints.safetensors_file import PlannedTensor, Writer

    if path.suffix == ".npy":
        with atomic_writer(path) as file:
            np.save(file, next(iter(tensors.values())), allow_pickle=False)
        return
    arrays = dict(tensors)
    entries = {}
    for name, tensor in tensors.items():
        if _is_scaled(tensor):
            parts: dict[str, Any] = {"scales": None, "tensor_scale": None}
            if tensor.scales is not None:
                parts["scales"] = tensor.with_scale_layout("compact").scales
            if tensor.tensor_scale is not None:
                parts["tensor_scale"] = np.array(tensor.tensor_scale, DType.FP32.numpy)
            parts["zero_points"] = tensor.zero_points
            names = [None if part is None else f"{name}.{key}" for key, part in parts.items()]
            arrays |= {n: part for n, part in zip(names, parts.values(), strict=True) if n}
            arrays[name] = tensor.data
            entries[name] = native.QuantizedEntry(tensor.format, tensor.shape, *names)
    slots = [
        PlannedTensor.for_codes(n, normalize_dtype(a.dtype), a.shape) for n, a in arrays.items()
    ]
    metadata = {native.METADATA_KEY: native.describe(entries, "unknown")} if entries else {}
    with atomic_writer(path) as file:
        writer = Writer(file, slots, metadata)
        for name, array in arrays.items():
            writer.append(name, array)
