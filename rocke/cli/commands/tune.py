"""`rocke tune`: finds the best kernel for a matrix product, and tables it."""

from pathlib import Path
from typing import Annotated

import typer

from rocke.cli import matmul_options as options
from rocke.cli.catalog_options import target_option_advice


def register(app: typer.Typer) -> None:
    app.command()(tune)


def tune(
    m: options.M,
    n: options.N,
    k: options.K,
    a: options.A = "bf16",
    b: options.B = None,
    out_dtype: options.OutDtype = None,
    target: options.Target = None,
    form: options.Form = "nt",
    batch: options.Batch = None,
    groups: options.Groups = None,
    bias: options.Bias = False,
    a_layout: options.ALayout = "compact",
    b_layout: options.BLayout = "compact",
    split_k: options.SplitK = None,
    native: options.Native = False,
    candidates: Annotated[int, typer.Option(min=1, help="How many kernels to try.")] = 24,
    kernel: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Try just these. May repeat.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Processes. Default: one a core.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="hip, cuda or sim. Default: a GPU of the target, if any.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the one that rk.matmul reads.")
    ] = None,
) -> None:
    """Build, check and time the likeliest kernels for a matrix product, and table the best."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from rocke.library.tuning.autotune import autotune

    call = options.described(
        (m, n, k), (a, b), (a_layout, b_layout), form, batch, groups, bias, split_k
    )
    call |= {"out_dtype": out_dtype, "native": native, "target": target, "device": device}
    # A forked child would inherit a GPU driver that it cannot use.
    with target_option_advice(), ProcessPoolExecutor(jobs, get_context("spawn")) as executor:
        print(autotune(**call, candidates=kernel or candidates, executor=executor, table=table))
