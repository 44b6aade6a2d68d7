"""This module turns what a probe found into a target file, and into a few lines for the user."""

import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import tomlkit
from pydantic import TypeAdapter, ValidationError

from conformance.client.agent import declared_wire, interfaces_in
from conformance.client.http import origin_of
from conformance.protocol.bindings import CARD_PATH
from conformance.protocol.jose import unverified
from conformance.protocol.json_values import Json, list_at, text_at
from conformance.redaction import KnownSecrets
from conformance.starter.login import BEARER, schemes_in
from conformance.starter.probe import TargetProbe
from conformance.target import Url

KEY_VARIABLES = ("CONFORMANCE_KEY", "CONFORMANCE_SECOND_KEY")
_ORIGIN_LABEL = "urn:a2a-gateway:origin:v1"
_ADMIN_PATHS = ("admin/v1/status", "admin/v1/audit", "admin/v1/locks", "metrics", "console/")
_ENDPOINTS = ("token_endpoint", "authorization_endpoint", "jwks_uri", "revocation_endpoint", "registration_endpoint")
_SCHEMES = {
    "apiKey": "an API key",
    "http": "HTTP authentication",
    "oauth2": "OAuth",
    "openIdConnect": "OpenID Connect",
    "mutualTLS": "a client certificate",
}
_MOST_ORIGINS = 8
_LINE_CHARACTERS = 400


@dataclass(frozen=True)
class ClientKey:
    """A client key is the variable that holds a test client's API key, token or secret, with any OAuth client id."""

    variable: str
    client_id: str = ""

    @property
    def value(self) -> str:
        return os.environ.get(self.variable, "").strip()


def _is_url(url: str) -> bool:
    try:
        return bool(TypeAdapter(Url).validate_python(url)) and len(url) < _LINE_CHARACTERS
    except ValidationError:
        return False


class StarterFile:
    """A starter file is a short target file. `given` has the keys that came from the user's options."""

    def __init__(self, probe: TargetProbe, given: Json, keys: list[ClientKey], secrets: KnownSecrets) -> None:
        self._probe, self._login, self._given, self._keys, self._secrets = probe, probe.login, given, keys, secrets
        self._url = probe.url or probe.mcp_url
        self._is_this_gateway = _ORIGIN_LABEL in probe.extensions
        login = self._login
        has_the_grant = not login.metadata or "client_credentials" in list_at(login.metadata, "grant_types_supported")
        self._is_oauth = bool(keys[0].client_id or (login.issuer and has_the_grant and not login.is_accepted))
        self._has_only_a_certificate = bool("certificate" in given and probe.is_open and not keys[0].value)
        self._allowed: list[str] = given.get("origins", [])
        self._foreign = self._other_origins()

    def _other_origins(self) -> list[str]:
        """Return the origins that the user has not named, of the card's interfaces and of the authorization server."""
        login, scheme = self._login, urlsplit(self._url).scheme
        # A card that the user gives may be the agent's own, with addresses that go around the target.
        urls = [] if "card" in self._given else [each["url"] for each in interfaces_in(self._probe.card)]
        urls = [each if "://" in each else f"{scheme}://{each}" for each in urls]  # gRPC's may have no scheme.
        urls += [login.issuer, *(text_at(login.metadata, name) for name in _ENDPOINTS)]
        origins = dict.fromkeys(filter(_is_url, (origin_of(self._line(each)) for each in urls)))
        named = {origin_of(each) for each in (self._url, *self._allowed)}
        return [each for each in origins if each not in named][:_MOST_ORIGINS]

    def _line(self, text: str) -> str:
        """Return text from the target as one line, without secrets or control characters."""
        return " ".join(self._secrets.redact(text, _LINE_CHARACTERS).split())

    @property
    def found(self) -> list[str]:
        probe, login, lines = self._probe, self._login, []
        if probe.card:
            where = f"at {probe.card_url}" if probe.card_url else "in your file"
            name = text_at(probe.card, "name")[:80]
            lines.append(f'the card of "{name}" {where}' + ", behind a login" * probe.card_needs_login)
            wires = dict.fromkeys(str(declared_wire(each)) for each in interfaces_in(probe.card))
            lines.append(f"interfaces: {', '.join(each.removesuffix(' .0') for each in wires)}")
        if schemes := [f"{_SCHEMES[each.kind]} ({each.header})".removesuffix(" ()") for each in schemes_in(probe.card)]:
            lines.append(f"the card asks for: {', '.join(schemes)}")
        if probe.mcp_url:
            lines.append(f"an MCP endpoint at {probe.mcp_url}" + ", and no agent" * (not probe.card))
        if login.issuer:
            lines.append(f"the OAuth issuer {login.issuer}" + ", whose metadata was not read" * (not login.metadata))
        if self._is_this_gateway:
            lines.append("an a2a-gateway, with its memory and admin URLs")
        if probe.is_open:
            held = "only the certificate" if "certificate" in self._given else "no credential"
            lines.append(f"it answers a call that has {held}")
        if login.is_accepted:
            how = f"for the client {self._keys[0].client_id}" if self._keys[0].client_id else f"in {login.headers[0]}"
            lines.append(f"it takes the key from {self._keys[0].variable}, {how}")
        return [*map(self._line, lines)]

    @property
    def login_advice(self) -> str:
        """What to do about the first client's key, if it is missing or was refused."""
        login, key = self._login, self._keys[0]
        if not key.value:
            oauth = ", or to an OAuth client's secret with --client-id" * self._is_oauth
            return f"The target wants a credential: set {key.variable} to an API key or a token{oauth}."
        if login.is_accepted or not login.refusal:
            return ""
        hint = "its client with --client-id" if self._is_oauth else "its header with --header"
        return f"The key in {key.variable} got {login.refusal}. Check the key, or name {hint}."

    @property
    def to_do(self) -> list[str]:
        (first, second), lines = self._keys, []
        if self._foreign:
            listed = ", ".join(self._foreign)
            lines.append(f"The target points to {listed}. Add those that are its own public addresses to `origins`.")
        if self.login_advice and self._probe.is_open is False:
            lines.append(f"{self.login_advice} Then edit [clients], or remove the file and run init again.")
        elif first.value and not second.value:
            lines.append("To check that callers are kept apart, fill in `second` under [clients].")
        if "certificate" not in self._given and any(each.kind == "mutualTLS" for each in schemes_in(self._probe.card)):
            lines.append("Give a client's `certificate` and `certificate_key` under [clients].")
        return [*map(self._line, lines)]

    def text(self, folder: Path) -> str:
        """Return the file. The user's paths are written as seen from `folder`, where it goes."""
        probe = self._probe
        keys: Json = {"url": probe.url} if probe.url else {}
        if probe.card_url and probe.card_url != probe.url.rstrip("/") + CARD_PATH:
            keys["card"] = probe.card_url
        for name, value in self._given.items():
            keys[name] = _path_from(folder.resolve(), value.resolve()) if isinstance(value, Path) else value
        if headers := keys.get("headers"):  # A table with a heading would take in the keys that follow it.
            keys["headers"] = tomlkit.inline_table()
            keys["headers"].update(headers)
        clients = [*map(self._client, ("first", "second"), self._keys)]
        if self._has_only_a_certificate:  # It is then a client's identity, which an anonymous request must lack.
            first = tomlkit.inline_table()
            first.update({name: keys.pop(name) for name in ("certificate", "certificate_key") if name in keys})
            clients = [f"first = {first.as_string()}\n", '# second = {certificate = "second.pem"}\n']
        keys |= {"mcp_url": probe.mcp_url} if probe.mcp_url else {}
        parts = [
            _comment("What the conformance suite is to check. `conformance init FILE` writes an example of every key."),
            *(_comment(f"Found: {each}") for each in self.found),
            f"\n{tomlkit.dumps(keys)}",
        ]
        if self._foreign:
            parts.append(_comment("The target points to other origins. The suite connects only to those you allow."))
            parts.append(f"# {tomlkit.dumps({'origins': self._allowed + self._foreign})}")
        if self._is_this_gateway:
            parts.append(f"\n{tomlkit.dumps(self._gateway_keys())}")
        return "".join([*parts, "\n[clients]\n", *clients])

    def _gateway_keys(self) -> Json:
        base = self._probe.base
        admin_urls = tomlkit.item([f"{base}/{path}" for path in _ADMIN_PATHS]).multiline(multiline=True)
        return {
            "memory_url": f"{base}/agents/store/",
            "admin_urls": admin_urls,
            "approval_url": f"{base}/admin/v1/approvals/grant",
            "origin_label": _ORIGIN_LABEL,
        }

    def _client(self, role: str, key: ClientKey) -> str:
        """Return a client's line, which is a comment until its variable is set."""
        client, header = tomlkit.inline_table(), self._login.headers[0]
        if key.client_id or (self._is_oauth and not key.value):
            client.update({"id": key.client_id or f"conformance-{role}", "secret_env": key.variable})
            client.update({} if self._login.method == "client_secret_basic" else {"method": self._login.method})
        elif header == BEARER and "alg" in unverified(key.value)[0]:
            client["token_env"] = key.variable
        else:
            client.update({"api_key_env": key.variable} | ({} if header == BEARER else {"header": header}))
        return f"{'' if key.value else '# '}{role} = {client.as_string()}\n"


def _path_from(folder: Path, file: Path) -> str:
    return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


def _comment(text: str) -> str:
    return textwrap.fill(text, 120, initial_indent="# ", subsequent_indent="#   ", break_long_words=False) + "\n"
