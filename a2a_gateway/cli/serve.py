"""`serve`: runs the gateway."""

from typing import Annotated

import typer

from a2a_gateway.cli._shared.options import home_of
from a2a_gateway.config.settings import LogFormat
from a2a_gateway.server import serve


def command(
    context: typer.Context,
    log_format: Annotated[LogFormat | None, typer.Option(help="Overrides the log's format in gateway.toml.")] = None,
) -> None:
    """SIGHUP applies the policy files. SIGTERM and Ctrl-C let calls finish, and then stop the gateway."""
    serve(home_of(context), log_format)
