"""The probe learns what a target is, with requests that change nothing in it."""

import re
from contextlib import suppress
from copy import copy
from functools import partial
from urllib.parse import urljoin, urlsplit

import httpx

from conformance.client.agent import declared_wire, interfaces_in
from conformance.client.http import Headers, HttpClient, build_request, origin_of
from conformance.client.oauth import RESOURCE_METADATA, metadata_url_in, well_known
from conformance.client.response import Response
from conformance.errors import CheckFailed, SetupError
from conformance.markers import unique
from conformance.protocol import mcp
from conformance.protocol.bindings import CARD_PATH, WireFormat
from conformance.protocol.json_values import Json, list_at, object_at, text_at
from conformance.starter.login import ProbeLogin, is_refusal, schemes_in

_CARD_PATHS = (CARD_PATH, "/.well-known/agent.json")
_MOST_REDIRECTS = 3


class LoginNeeded(SetupError):
    """The card cannot be read, and the target asks for a credential."""


class TargetProbe:
    """A target probe finds the card, the way to log in and any MCP endpoint. It sends the agent no message."""

    def __init__(self, http: HttpClient, url: str, login: ProbeLogin, *, knows_header: bool) -> None:
        self._http, self.login, self._knows_header = http, login, knows_header
        self.url, self.card_url, self.mcp_url = url, "", ""
        self.card: Json = {}
        self.card_needs_login = self._is_anonymous = False
        self.is_open: bool | None = None
        """Whether a call without a credential is answered. It is None if no call has shown that."""

    def look(self, card: Json, card_url: str) -> None:
        """Probe the target, whose card or card's URL the user may have given. Raises SetupError if nothing is there."""
        self.card = card
        missing = None if card else self._find_card([card_url] if card_url else self._card_places())
        if missing and (card_url or not self._find_mcp([self.url, *self._mcp_at_root()], is_named=True)):
            raise _no_card(missing)
        if missing:
            self.url = ""
            return
        if not self._knows_header:
            declared = [each.header for each in schemes_in(self.card) if each.header]
            kept = self.login.headers
            self.login.headers = kept if self.login.is_accepted else list(dict.fromkeys(declared + kept))
        self.login.discover(None, self.card)
        self._call(is_given=bool(card or card_url))
        # Whether the MCP endpoint takes the key says nothing about the agent.
        login, self.login = self.login, copy(self.login)
        self._find_mcp([f"{self.base}/mcp"], is_named=False)
        self.login = login

    @property
    def base(self) -> str:
        """The URL below which the target serves everything: its resource's, if that is above the agent's."""
        resource = text_at(self.login.resource, "resource").rstrip("/")
        is_above = origin_of(resource) == origin_of(self.url) and self.url.startswith(f"{resource}/")
        return resource if is_above and resource != self.url.rstrip("/") else origin_of(self.url)

    def _card_places(self) -> list[str]:
        if self.url.endswith(".json"):
            return [self.url]
        bases = (self.url.rstrip("/"), origin_of(self.url))
        return list(dict.fromkeys([*(base + path for base in bases for path in _CARD_PATHS), self.url]))

    def _find_card(self, places: list[str]) -> Response | None:
        """Read the card from the first place that has one. If none has, return the first place's answer."""
        first = None
        for place in places:
            response = self._get(place)
            first = first or _reached(response)
            urls = [each["url"] for each in interfaces_in(response.json)] if response.ok else []
            # The card at the root of a host may be another agent's.
            is_ours = place.startswith(self.url.rstrip("/")) or len(places) == 1
            if urls and (is_ours or any(url.rstrip("/") == self.url.rstrip("/") for url in urls)):
                self.card, self.card_url = response.json, str(response.request.url)
                self.card_needs_login = self.login.is_accepted and not self._http.get(self.card_url).ok
                if place == self.url and place.endswith(".json"):
                    self.url = self._agent_url(urls)
                return None
        return first

    def _get(self, url: str) -> Response:
        """Read a document. Redirects are followed to the origins that the user has named, and without a query."""
        for _ in range(_MOST_REDIRECTS + 1):
            response = self.login.send(partial(build_request, "GET", url))
            location = response.headers.get("location", "") if httpx.codes.is_redirect(response.status) else ""
            if not (location and origin_of(location)) or "?" in location:
                break
            if origin_of(url := urljoin(url, location)) not in self._http.origins:
                break
        return response

    def _agent_url(self, interfaces: list[str]) -> str:
        """Return the URL of the agent whose card's URL was given."""
        folder, is_well_known, _ = self.url.partition("/.well-known/")
        own = (url for url in interfaces if origin_of(url) == origin_of(self.url))
        return f"{folder}/" if is_well_known else next(own, f"{origin_of(self.url)}/")

    def _call(self, *, is_given: bool) -> None:
        """Ask for a task that does not exist, which shows whether the agent wants a credential, and takes the key."""
        for interface in interfaces_in(self.card):
            declared, is_own = declared_wire(interface), origin_of(interface["url"]) == origin_of(self.url)
            if declared.binding in ("JSONRPC", "HTTP+JSON") and (is_own or is_given):
                wire = declared if declared.version == "1.0" else WireFormat(declared.binding, "0.3")
                params = {"id": unique("task")} | (
                    {"tenant": tenant} if (tenant := text_at(interface, "tenant")) else {}
                )
                method, url, body = wire.write(interface["url"] if is_own else self.url, "GetTask", params)
                with suppress(CheckFailed):
                    self._note_openness(_reached(self._send(method, url, {"A2A-Version": wire.version}, body)))
                return

    def _send(self, method: str, url: str, own: Headers, body: Json | None) -> Response:
        def build(credential: Headers) -> httpx.Request:
            self._is_anonymous = not credential
            return build_request(method, url, {**own, **credential}, json=body)

        return self.login.send(build)

    def _note_openness(self, response: Response) -> None:
        if is_refusal(response):
            self.login.is_accepted = False  # The key may be good for the card alone.
        if is_refusal(response) or not self._is_anonymous:
            self.is_open = False
        elif response.ok or "not found" in response.summary.lower():
            self.is_open = True

    def _mcp_at_root(self) -> list[str]:
        return [] if urlsplit(self.url).path.strip("/") else [f"{origin_of(self.url)}/mcp"]

    def _find_mcp(self, places: list[str], *, is_named: bool) -> bool:
        """Note the first place that serves MCP. If the user has named it, a refusal at a path with `mcp` is enough."""
        for place in places:
            response = self._send("POST", place, mcp.ACCEPT, mcp.INITIALIZE)
            if response.status == httpx.codes.TEMPORARY_REDIRECT and not place.endswith("/"):
                response = self._send("POST", place := f"{place}/", mcp.ACCEPT, mcp.INITIALIZE)
            if response.error and not is_refusal(response):  # The current revision has no handshake.
                response = self._send("POST", place, *mcp.write_request(mcp.CURRENT, "server/discover", {}))
            is_mcp = response.ok and "capabilities" in response.result
            if is_refusal(response):
                metadata = self.login.read(metadata_url_in(response) or well_known(place, RESOURCE_METADATA))
                is_described = text_at(metadata, "resource").rstrip("/") == place.rstrip("/")
                has_the_name = "mcp" in re.split(r"[/._-]", place.lower())
                is_mcp = has_the_name and (is_described or (is_named and place.rstrip("/") == self.url.rstrip("/")))
            if is_mcp:
                self.mcp_url = place
                if is_named:
                    self._note_openness(response)
                return True
        return False

    @property
    def extensions(self) -> list[str]:
        return [text_at(each, "uri") for each in list_at(object_at(self.card, "capabilities"), "extensions")]


def _reached(response: Response) -> Response:
    """Return the response, or raise SetupError if there was none."""
    if response.status:
        return response
    fix = "check the URL, and that the target is running"
    if "CERTIFICATE_VERIFY_FAILED" in response.problem:
        fix = "if its certificate is from your own authority, give --ca-file"
    elif response.request.url.scheme == "https" and "refused" not in response.problem:
        fix += "; if it wants a client certificate, give --certificate"
    raise SetupError(f"{origin_of(str(response.request.url))} gives {response.summary}: {fix}")


def _no_card(response: Response) -> SetupError:
    problem = f"there is no MCP server, and no Agent Card at {response.request.url} ({response.summary})."
    if location := response.headers.get("location"):
        return SetupError(f"{problem} It redirects to {location}: if that is yours, give it as the URL or as --card.")
    if is_refusal(response):
        return LoginNeeded(f"the Agent Card at {response.request.url} cannot be read ({response.summary}).")
    return SetupError(f"{problem} If the target serves no card, give one with --card FILE or --card URL.")
