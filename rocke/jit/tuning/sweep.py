"""Runs the compiles of a sweep on an executor, and shows its progress."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from rocke.errors import CompileError, InputError

T = TypeVar("T")


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"a {type(executor).__name__} is not a concurrent.futures.Executor",
            fix="for a Dask cluster, pass client.get_executor()",
        )


def run_jobs(
    function: Callable[..., T],
    jobs: Iterable[tuple[Any, ...]],
    executor: Executor | None,
    advance: Callable[[], None],
) -> list[T]:
    """The function's result for each job's arguments. An error or Ctrl-C cancels the rest."""
    with ExitStack() as stack:
        # LLVM runs in worker processes, so threads are enough to keep the cores busy with it.
        pool = executor or stack.enter_context(ThreadPoolExecutor(os.cpu_count()))
        futures = []
        for job in jobs:
            try:
                futures.append(pool.submit(function, *job))
            except RuntimeError as error:
                raise CompileError(
                    f"the executor takes no more jobs: {error}",
                    fix="keep it open for as long as new sizes may come, or leave it out",
                ) from None
            stack.callback(futures[-1].cancel)
        for future in as_completed(futures):
            if isinstance(failure := future.exception(), BrokenExecutor):
                raise CompileError(
                    f"a worker of the sweep ended: {failure}",
                    fix="if memory ran out, use fewer workers",
                )
            future.result()
            advance()
    return [future.result() for future in futures]


@contextmanager
def progress_bar(shown: bool, title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function that counts a step. The bar shows only on a terminal or in a notebook."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (shown and (sys.stderr.isatty() or console.is_jupyter)),
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda: bar.advance(task)
