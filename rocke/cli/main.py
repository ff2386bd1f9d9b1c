"""Entry point: gathers the commands, and turns errors into messages and exit codes."""

import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import rocke
from rocke.cli import commands
from rocke.errors import RockeError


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


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 1 refused or nothing found, 2 bad usage, 130 interrupted."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            warnings.filterwarnings("default", category=DeprecationWarning)
            build_app()(args=argv, prog_name="rocke")
    except RockeError as error:
        print(f"rocke: {error}", file=sys.stderr)
        return 1
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    return 0
