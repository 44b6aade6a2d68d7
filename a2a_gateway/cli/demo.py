"""`demo`: runs the tour, and prints its steps."""

from typing import Annotated

import typer
from rich.console import Console

from a2a_gateway._lib.extras import require_extra


def command(
    keep: Annotated[bool, typer.Option("--keep", help="Leave it running, and print commands to try.")] = False,
) -> None:
    """Each line is the outcome of a real request. Everything is removed at the end."""
    require_extra("demo", "the demo")
    from a2a_gateway.demo.tour import run_tour  # Imported here, so that --help does not load the SDK.

    run_tour(Console(highlight=False, soft_wrap=True).print, keep=keep)
