"""The mock account server is a tool server that wants each person's own OAuth token, with its authorization server."""

from urllib.parse import urlencode

from conformance.markers import unique
from conformance.mocks.listener import MockReply, ReceivedRequest
from conformance.mocks.tools import MockToolServer, definition
from conformance.protocol.jose import s256, without_none
from conformance.redaction import KnownSecrets


class MockAccountServer(MockToolServer):
    """A mock account server serves only the tokens that it has issued. A check can replace its metadata."""

    def __init__(self, name: str, url: str, calls: list[ReceivedRequest], secrets: KnownSecrets) -> None:
        self.issuer, self._secrets = f"{url}/oauth", secrets
        self.authorization_endpoint = f"{self.issuer}/authorize"
        self.tokens: list[str] = []
        self._challenges: dict[str, str] = {}
        super().__init__(name, url, [definition("echo")], calls)

    def reset(self) -> None:
        super().reset()
        self.resource_metadata = MockReply({"resource": self.url, "authorization_servers": [self.issuer]})
        endpoints = {"authorization_endpoint": self.authorization_endpoint, "token_endpoint": f"{self.issuer}/token"}
        offers = {"code_challenge_methods_supported": ["S256"], "authorization_response_iss_parameter_supported": True}
        self.issuer_metadata = MockReply({"issuer": self.issuer} | endpoints | offers)

    def authorize(self, asked: dict[str, str], **changes: str | None) -> str:
        """Issue a code for an authorization request, and return the callback URL that the browser is sent to."""
        self._challenges[code := self._secrets.keep(unique("code"))] = asked.get("code_challenge", "")
        members = without_none({"code": code, "state": asked.get("state"), "iss": self.issuer} | changes)
        return f"{asked.get('redirect_uri')}?{urlencode(members)}"

    def serve(self, request: ReceivedRequest) -> MockReply:
        if request.path.endswith("/metadata"):
            return self.resource_metadata
        if "/.well-known/" in request.path:
            return self.issuer_metadata
        if request.path.endswith("/token"):
            if self._challenges.pop(request.form.get("code", ""), None) != s256(request.form.get("code_verifier", "")):
                return MockReply({"error": "invalid_grant"}, 400)
            self.tokens.append(self._secrets.keep(unique("account")))
            return MockReply({"access_token": self.tokens[-1], "token_type": "Bearer"})
        if request.token not in self.tokens:
            return MockReply(
                status=401, headers={"WWW-Authenticate": f'Bearer resource_metadata="{self.url}/metadata"'}
            )
        return super().serve(request)
