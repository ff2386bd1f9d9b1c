"""Entry point: gathers the commands, and turns errors into messages and exit codes."""

import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from typing import Annotated

import typer

import rocke
from rocke.cli import commands
from rocke.errors import RockeError
from rocke.files import is_standard_output


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rocke {rocke.__version__}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )

    @app.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, help="Print the version.")
        ] = False,
    ) -> None:
        """A tile-kernel compiler for GPU matrix instructions."""

    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"rocke: warning: {message}", file=sys.stderr)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Make SIGTERM unwind the stack, so that no partial files or workers are left behind."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    received = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            raise SystemExit(128 + signal.SIGTERM)


def _messages_apart_from_data(argv: Sequence[str]) -> AbstractContextManager[object]:
    """If a file is to be written to standard output, send what is printed to standard error."""
    paths = (word.removeprefix("-o").rpartition("=")[2] for word in argv)
    return redirect_stdout(sys.stderr) if any(map(is_standard_output, paths)) else nullcontext()


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 1 refused or nothing found, 2 bad usage, 130 Ctrl-C, 143 SIGTERM."""
    try:
        apart = _messages_apart_from_data(sys.argv[1:] if argv is None else argv)
        with _unwinding_on_sigterm(), warnings.catch_warnings(), apart:
            warnings.showwarning = _print_warning
            warnings.filterwarnings("default", category=DeprecationWarning)
            build_app()(args=argv, prog_name="rocke")
    except RockeError as error:
        print(f"rocke: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:  # before typer, which handles the later ones, has started
        return 128 + signal.SIGINT
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    return 0
