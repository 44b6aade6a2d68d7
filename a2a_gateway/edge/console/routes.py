"""The console's routes. Only its static files are served outside the gate."""

from collections.abc import Callable
from functools import partial
from importlib import resources

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Send

from a2a_gateway.edge.console.actions import ACTIONS
from a2a_gateway.edge.console.exchange import ConsoleExchange, ConsoleFormExchange, ConsolePageExchange, SignOutExchange
from a2a_gateway.edge.console.pages import PAGES
from a2a_gateway.edge.http.exchange import GatedEndpoint, Services
from a2a_gateway.oauth.signin.console_sessions import CONSOLE_PATH

_STATIC_FILES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def console_routes(services: Services) -> list[Route]:
    exchanges: dict[str, Callable[[Services, Request, Send], ConsoleExchange]] = {
        **{page.path: partial(ConsolePageExchange, page) for page in PAGES},
        **{f"/do/{path}": partial(ConsoleFormExchange, path) for path in ACTIONS},
        "/sign-out": SignOutExchange,
        "/{path:path}": ConsoleExchange,
    }
    gated = (Route(CONSOLE_PATH + path, GatedEndpoint(services, exchange)) for path, exchange in exchanges.items())
    return [*(_static(name, media_type) for name, media_type in _STATIC_FILES.items()), *gated]


def _static(name: str, media_type: str) -> Route:
    content = resources.files(__package__).joinpath("static", name).read_bytes()
    headers = {"Cache-Control": "max-age=300", "X-Content-Type-Options": "nosniff"}

    async def serve(_: Request) -> Response:
        return Response(content, headers=headers, media_type=media_type)

    return Route(f"{CONSOLE_PATH}/static/{name}", serve)
