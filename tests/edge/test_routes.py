"""The router's table chooses the route that Starlette's router would."""

import asyncio
import itertools
import re
from types import SimpleNamespace

from starlette.routing import Route, Router

from a2a_gateway.app import open_gateway
from a2a_gateway.config.home import Home
from a2a_gateway.edge.routes import GatewayRouter


class Noting:
    def __init__(self, name):
        self.name = name

    async def __call__(self, scope, receive, send):
        await send({"status": (self.name, scope.get("path_params", {}))})


async def chosen(router, method, path):
    async def send(message):
        sent.append(message)

    sent = []
    await router({"type": "http", "method": method, "path": path, "headers": []}, None, send)
    return sent


def test_each_path_and_method_leads_to_the_first_route_that_matches(stopped):
    async def compare():
        async with open_gateway(Home(stopped.home), Home(stopped.home).read_settings()) as opened:
            real = opened.app.routes
        routes = [Route(each.path, Noting(number), methods=each.methods) for number, each in enumerate(real)]
        table = GatewayRouter(None, SimpleNamespace(public_url="http://x", cors_origins=()), {}, routes)
        table.default = Noting("default")
        plain = Router(routes, redirect_slashes=False, default=table.default)
        table.routes[-1].app = routes[-1].app  # The router adds the last route itself.
        paths = {re.sub(r"\{.*?\}", value, each.path) for each in real for value in ("x", "", "a/b")}
        for method, path, end in itertools.product(("GET", "PUT"), paths | {"", "*", "/"}, ("", "/")):
            assert await chosen(table, method, path + end) == await chosen(plain, method, path + end), path + end

    asyncio.run(compare())
