from typing import Annotated

import typer


def command(
    keep: Annotated[bool, typer.Option("--keep", help="Leave it running, and print commands to try.")] = False,
) -> None:
    """Each line is the outcome of a real request. Everything is removed at the end."""
    from a2a_gateway.demo.tour import run_tour  # Late, so that --help does not load the SDK.

    run_tour(keep=keep)
