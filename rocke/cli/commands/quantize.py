"""`rocke quantize`: a safetensors checkpoint in, a block-scaled one out."""

import os
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rocke.formats import FORMAT_NAMES
from rocke.validation import one_of


def register(app: typer.Typer) -> None:
    app.command()(quantize)


def quantize(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A safetensors file, or a folder of shards.")
    ],
    destination: Annotated[
        str,  # A Path would drop a final slash.
        typer.Argument(
            metavar="OUT",
            help="The safetensors file to write. For a model's folder, a folder that is empty or"
            " ends in / gets a model that other tools load.",
        ),
    ],
    format: Annotated[
        str,
        typer.Option(
            help=f"{', '.join(FORMAT_NAMES)}, or a name such as fp8_fp32_128x128, i8_bf16_row"
            " or u4_bf16_128_zp."
        ),
    ],
    rule: Annotated[
        str, typer.Option(help="How E8M0 scales are chosen: floor, ceil, even or rceil.")
    ] = "floor",
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Copy the matching tensors as they are. May repeat."),
    ] = None,
    convention: Annotated[
        str | None,
        typer.Option(
            help="rocke, for one file; or compressed-tensors, for a folder. By default OUT decides."
        ),
    ] = None,
) -> None:
    """Quantise a checkpoint's matrices along their last axis, and print each one's error."""
    from rich.console import Console
    from rich.filesize import decimal
    from rich.progress import DownloadColumn, Progress

    from rocke.checkpoints.convert import Conversion, QuantizationStats
    from rocke.checkpoints.export import CompressedTensorsExport, is_model_folder

    if convention is None:
        is_export = is_model_folder(source) and _names_folder(destination)
        convention = "compressed-tensors" if is_export else "rocke"
    kinds = {"rocke": Conversion, "compressed-tensors": CompressedTensorsExport}
    conversion = kinds[one_of(convention, kinds, "convention")](source, format, rule, skip or ())
    width = max(len(_printable(name)) for name in ("tensor", *conversion.chosen))
    errors: list[QuantizationStats] = []
    console = Console(stderr=True)
    progress = Progress(
        *Progress.get_default_columns(),
        DownloadColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        # rich would send the table to stderr too, even when stdout is a file.
        redirect_stdout=Console().is_terminal,
    )

    def report(error: QuantizationStats) -> None:
        if not errors:
            _say(f"{'tensor':<{width}}  {'shape':>14}  {'relative rms':>12}  {'max abs':>9}")
        errors.append(error)
        name = _printable(error.name)
        shape = "x".join(map(str, error.shape))
        figures = f"{error.relative_rms:12.3e}  {error.largest:9.3e}"
        _say(f"{name:<{width}}  {shape:>14}  {figures}")
        if error.nan_count:
            message = f"{name} holds NaN or infinity, so {error.nan_count} of its values are NaN"
            warnings.warn(message, stacklevel=1)

    with progress:
        task = progress.add_task("quantising", total=conversion.total_bytes)
        size = conversion.write(Path(destination), partial(progress.advance, task), report)

    worst = max(errors, key=lambda error: error.relative_rms)
    sizes = f"{decimal(conversion.total_bytes)} to {decimal(size)}"
    copied = len(conversion.tensors) - len(errors)
    _say(f"wrote {destination}: {len(errors)} quantised, {copied} copied, {sizes}")
    _say(f"largest relative rms error: {worst.relative_rms:.3e}, in {_printable(worst.name)}")


def _names_folder(path: str) -> bool:
    return os.path.isdir(path) or (path.endswith("/") and not os.path.exists(Path(path)))


def _say(line: str) -> None:
    try:
        print(line, flush=True)
    except BrokenPipeError:
        # The file is what matters, so `| head` ends only the report.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _printable(name: str) -> str:
    """Escape a name from a file, so that it cannot control the terminal."""
    return name if name.isprintable() else ascii(name)
