"""The command line's connection to the gateway of its home."""

import os
import secrets
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import httpx
import typer

from a2a_gateway.cli.options import naming_key_file, read_file, read_text_file
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import ADMIN_CLIENT, ADMIN_KEY, read_private_key
from a2a_gateway.config.settings import WILDCARD_HOSTS
from a2a_gateway.config.urls import bracketed, host_of
from a2a_gateway.errors import ConfigError, GatewayError, GatewayUnreachable, Problem
from a2a_gateway.identity.clients import ASSERTION_TYPE
from a2a_gateway.jose.jws import sign_jwt
from a2a_gateway.jose.keys import PrivateKey, load_private_key
from a2a_gateway.store.folder import DataFolder

SECRET_VARIABLE = "A2A_GATEWAY_CLIENT_SECRET"  # noqa: S105
_ASSERTION_SECONDS = 30
_START_UP_SECONDS = 15  # How long to wait for a gateway that holds its store but is not listening yet.

ClientName = Annotated[
    str,
    typer.Option(
        "--client", metavar="NAME", help=f"Log in as this client, by --key, --secret-file or ${SECRET_VARIABLE}."
    ),
]
KeyFile = Annotated[Path | None, typer.Option("--key", metavar="FILE", help="The client's private key.")]
SecretFile = Annotated[
    Path | None, typer.Option("--secret-file", metavar="FILE", help="A file with the client's secret; - for stdin.")
]


@dataclass(frozen=True)
class Login:
    client: str
    credential: PrivateKey | str = field(repr=False)


def login_for(
    home: Home, client: str = ADMIN_CLIENT, key: Path | None = None, secret_file: Path | None = None
) -> Login:
    """A secret is never an argument, where other users and the shell's history would see it."""
    if key and secret_file:
        raise typer.BadParameter("give --key or --secret-file, not both")
    if key:
        with naming_key_file(key):
            return Login(client, load_private_key(read_file(key)))
    if secret_file:
        return Login(client, read_text_file(secret_file).strip())
    if client == ADMIN_CLIENT:
        return Login(client, read_private_key(home.root / ADMIN_KEY))
    if secret := os.environ.get(SECRET_VARIABLE, "").strip():
        return Login(client, secret)
    raise typer.BadParameter(
        f"give its credential with --key, --secret-file or ${SECRET_VARIABLE}", param_hint="--client"
    )


class Session:
    """It connects to the listener, not the public URL, which may lead through a proxy or not resolve here."""

    def __init__(self, home: Home) -> None:
        self._home, self.settings = home, home.read_settings()
        server, tls = self.settings.server, self.settings.tls
        host = bracketed(WILDCARD_HOSTS.get(server.host, server.host))
        self._url = f"{'https' if tls else 'http'}://{host}:{server.port}"
        self._extensions = {"sni_hostname": host_of(self.settings.public_url)}

    @property
    def is_running(self) -> bool:
        return DataFolder(self._home.data).is_in_use()

    @contextmanager
    def request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        # Otherwise the credentials would go to whatever else has taken the port.
        if not self.is_running:
            raise GatewayUnreachable(f"no gateway is running in {self._home.root}; start it with `a2a-gateway serve`")
        timeout = httpx.Timeout(10, read=self.settings.limits.stream_seconds)
        try:
            with httpx.Client(base_url=self._url, verify=self._trust(), timeout=timeout, trust_env=False) as http:
                response = self._send(http, http.build_request(method, path, extensions=self._extensions, **options))
                try:
                    yield response
                finally:
                    response.close()
        except httpx.TransportError as error:
            raise GatewayUnreachable(
                f"the gateway at {self._url} cannot be reached: {error or type(error).__name__}"
            ) from None

    def token(self, login: Login, *, scope: str = "", resource: str = "") -> dict[str, Any]:
        form = {"grant_type": "client_credentials", "client_id": login.client, "scope": scope, "resource": resource}
        if isinstance(login.credential, str):
            form["client_secret"] = login.credential
        else:
            claims = {"iss": login.client, "sub": login.client, "aud": self.settings.public_url}
            lifetime = {"jti": secrets.token_hex(16), "exp": int(time.time()) + _ASSERTION_SECONDS}
            # A PEM key has no id of its own, and the registered key may have any.
            key, has_own_id = login.credential, login.credential.kid != login.credential.public.thumbprint
            assertion = sign_jwt(claims | lifetime, key, "client-authentication+jwt", with_kid=has_own_id)
            form |= {"client_assertion_type": ASSERTION_TYPE, "client_assertion": assertion}
        with self.request("POST", "/oauth/token", data=form) as response:
            answer = json_of(response)
        if response.status_code != 200:
            raise GatewayError(f"{login.client} got no token: {answer.get('error')}: {answer.get('error_description')}")
        return answer

    @contextmanager
    def admin_request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        token = self.token(login_for(self._home), scope="admin")["access_token"]
        headers = {"Authorization": f"Bearer {token}"}
        with self.request(method, f"/admin/v1/{path}", headers=headers, **options) as response:
            if response.status_code != 200:
                raise _admin_error(json_of(response)["error"])
            yield response

    def admin(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        with self.admin_request(method, path, **options) as response:
            return json_of(response)

    def _send(self, http: httpx.Client, request: httpx.Request) -> httpx.Response:
        deadline = time.monotonic() + _START_UP_SECONDS
        while True:
            try:
                return http.send(request, stream=True)
            except httpx.ConnectError as error:
                if "refused" not in str(error) or time.monotonic() > deadline or not self.is_running:
                    raise
                time.sleep(0.1)

    def _trust(self) -> ssl.SSLContext:
        """Exactly the certificate that the gateway was given, whoever issued it."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if tls := self.settings.tls:
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(self._home.root / tls.cert_file)
        return context


def json_of(response: httpx.Response) -> dict[str, Any]:
    try:
        response.read()
        return dict(response.json())
    except (ValueError, TypeError):
        raise GatewayUnreachable(
            f"{response.url} answered HTTP {response.status_code}, and not as a gateway would"
        ) from None


def _admin_error(error: dict[str, Any]) -> GatewayError:
    info, *others = error["details"]
    if others:
        problems = [Problem(**problem) for problem in others[0]["problems"]]
        return ConfigError(*problems, Problem("policy", error["message"]))
    return GatewayError(f"{info['reason']}: {error['message']}")
