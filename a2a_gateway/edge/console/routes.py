"""The console's part of the route table."""

from functools import partial
from importlib import resources

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from a2a_gateway.edge.console.actions import ACTIONS
from a2a_gateway.edge.console.exchange import ActionExchange, ConsoleExchange, PageExchange, SignOutExchange
from a2a_gateway.edge.console.pages import PAGES
from a2a_gateway.edge.http.exchange import GatedEndpoint, Services
from a2a_gateway.oauth.signin.console_sessions import CONSOLE_PATH

_STATIC_FILES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def console_routes(services: Services) -> list[Route]:
    return [
        *(_static(name, media_type) for name, media_type in _STATIC_FILES.items()),
        *(Route(CONSOLE_PATH + page.path, GatedEndpoint(services, partial(PageExchange, page))) for page in PAGES),
        *(
            Route(f"{CONSOLE_PATH}/do/{path}", GatedEndpoint(services, partial(ActionExchange, path)))
            for path in ACTIONS
        ),
        Route(f"{CONSOLE_PATH}/sign-out", GatedEndpoint(services, SignOutExchange)),
        Route(CONSOLE_PATH + "/{path:path}", GatedEndpoint(services, ConsoleExchange)),
    ]


def _static(name: str, media_type: str) -> Route:
    content = resources.files(__package__).joinpath("static", name).read_bytes()
    headers = {"Cache-Control": "max-age=300", "X-Content-Type-Options": "nosniff"}

    async def serve(_: Request) -> Response:
        return Response(content, headers=headers, media_type=media_type)

    return Route(f"{CONSOLE_PATH}/static/{name}", serve)
