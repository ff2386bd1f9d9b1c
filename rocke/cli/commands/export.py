"""`rocke export`: the catalog for other languages."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rocke.cli.catalog_options import Catalogs, Targets, chosen_targets, exporter
from rocke.files import write_atomically


class Language(StrEnum):
    C = "c"
    JSON = "json"


def export(
    language: Annotated[Language, typer.Argument(case_sensitive=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: standard output.")
    ] = None,
    target: Targets = None,
    catalog: Catalogs = None,
) -> None:
    """Write the catalog as a C99 header with its queries, or as JSON."""
    targets = chosen_targets(target, catalog)
    if language is Language.C:
        text = exporter().c_header(targets)
    else:
        text = json.dumps(exporter().catalog_facts(targets)) + "\n"
    if output is None:
        print(text, end="")
    else:
        write_atomically(output, text)


def register(app: typer.Typer) -> None:
    app.command()(export)
