import typer

from a2a_gateway.cli.options import home_of
from a2a_gateway.server import serve


def command(context: typer.Context) -> None:
    """SIGHUP applies the policy files. SIGTERM and Ctrl-C let calls finish, then stop it."""
    serve(home_of(context))
