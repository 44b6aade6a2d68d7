"""The precondition of the tasks that open the store themselves."""

from a2a_gateway.config.home import Home
from a2a_gateway.errors import GatewayError
from a2a_gateway.store.folder import DataFolder


def require_stopped(home: Home) -> None:
    if DataFolder(home.data).is_in_use():
        raise GatewayError("the gateway is running; stop it first")
