"""Runs a compiler that is a program: with no shell, and leaving no process or file behind."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rocke.errors import CompileError
from rocke.toolchain.base import compiler_failure, describe_exit


class Result(NamedTuple):
    output: bytes
    log: str
    seconds: float


def run_program(
    what: str,
    command: Sequence[str],
    text: str = "",
    *,
    folder: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> Result:
    """Feed `text` to `command`. A failure is a CompileError that begins with `what`."""
    import signal
    import subprocess

    start = time.perf_counter()
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=folder,
            env={**os.environ, **(environment or {})},
            process_group=0,
        )
    except OSError as error:
        raise CompileError(
            f"cannot run {command[0]}: {error.strerror}",
            fix="check the path; `rocke doctor` lists the toolchains that work",
        ) from None
    with process:
        try:
            output, errors = process.communicate(text.encode(errors="replace"))
        except BaseException:
            with suppress(ProcessLookupError):  # the whole group: drivers start programs too
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
    log = errors.decode(errors="replace")
    if process.returncode:
        raise compiler_failure(f"{what} ({describe_exit(process.returncode)})", log)
    return Result(output, log, time.perf_counter() - start)


@contextmanager
def scratch_folder(what: str) -> Iterator[str]:
    """A folder for a compiler's own files, removed even if the compiler crashes."""
    import tempfile

    try:
        with tempfile.TemporaryDirectory(prefix="rocke-", ignore_cleanup_errors=True) as folder:
            yield folder
    except OSError as error:
        raise CompileError(
            f"{what}: {error}", fix="point TMPDIR at a writable folder with room"
        ) from None


def clang_version(banner: str, path: str) -> tuple[str, int]:
    """The line of `banner` that names clang's version, and the major number in it."""
    found = re.search(r"^.*clang version (\d+).*", banner, re.MULTILINE)
    if not found:
        raise CompileError(
            f"{path} does not report a clang version",
            fix="give the path of a clang, or of a hipcc for AMD GPUs",
        )
    return found[0].partition(" (http")[0].strip(), int(found[1])
