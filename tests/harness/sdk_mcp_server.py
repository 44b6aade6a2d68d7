"""A server of the official MCP SDK, as a target of the conformance suite."""

from contextlib import contextmanager
from dataclasses import dataclass, field

from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from starlette.responses import PlainTextResponse

from a2a_gateway.demo.agents import serving

TOKENS = {"FIRST": "the-first-callers-token", "SECOND": "the-second-callers-token"}
CLIENTS = 'clients.first.token_env = "FIRST"\nclients.second.token_env = "SECOND"\n'


@dataclass
class ListedTokens:
    """The SDK's token verifier for a fixed list of tokens. With `client`, they are all of that one client."""

    client: str = ""

    async def verify_token(self, token):
        if token in TOKENS.values():
            return AccessToken(token=token, client_id=self.client or token, scopes=[])
        return None


@dataclass
class SdkMcpServer:
    """A running server: its URL, the arguments of each call of its tool, and the revisions that it was sent."""

    url: str = ""
    calls: list = field(default_factory=list)
    revisions: set = field(default_factory=set)


@contextmanager
def sdk_mcp_server(verifier=None, revision=None, wrap=lambda app: app, **options):
    """Serve one tool, `greet`. With `revision`, the server speaks only that one, as an older SDK's would."""
    running = SdkMcpServer()

    def make_app(url):
        auth = AuthSettings(issuer_url=url, resource_server_url=f"{url}mcp", validate_token_resource=False)
        server = MCPServer("plain", token_verifier=verifier, auth=auth if verifier else None, log_level="CRITICAL")

        @server.tool()
        def greet(who: str) -> str:
            running.calls.append(who)
            return f"Hello, {who}."

        inner = server.streamable_http_app(**options)

        async def app(scope, receive, send):
            async def receive_older():
                message = await receive()
                return message | {"body": message.get("body", b"").replace(b"2025-11-25", revision.encode())}

            sent = dict(scope.get("headers", [])).get(b"mcp-protocol-version", b"").decode()
            running.revisions.add(sent)
            if revision and sent == "2026-07-28":
                await PlainTextResponse("Unsupported protocol version", 400)(scope, receive, send)
            else:
                await inner(scope, receive_older if revision and scope["type"] == "http" else receive, send)

        return wrap(app)

    with serving(make_app, with_lifespan=True) as url:
        running.url = f"{url}mcp"
        yield running
