"""Exits with 0 if the gateway of $A2A_GATEWAY_HOME is ready, and otherwise with 1. It needs no credential."""

import os
import sys
from pathlib import Path

from a2a_gateway.admin_client import AdminClient
from a2a_gateway.config.home import Home
from a2a_gateway.errors import GatewayError

try:
    client = AdminClient(Home(Path(os.environ["A2A_GATEWAY_HOME"])), timeout_seconds=5)
    with client.request("GET", "/readyz") as answer:
        sys.exit(0 if answer.is_success else f"/readyz answered HTTP {answer.status_code}")
except GatewayError as error:
    sys.exit(str(error))
