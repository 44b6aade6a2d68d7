from typing import Annotated

import typer

from a2a_gateway.demo.tour import run_tour


def command(
    keep: Annotated[bool, typer.Option("--keep", help="Leave it running, and print commands to try.")] = False,
) -> None:
    """Each line is the outcome of a real request. Everything is removed at the end."""
    run_tour(keep=keep)
