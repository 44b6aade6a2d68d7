"""An agent transport carries one call to an agent in the agent's binding. This module has what the transports share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from a2a_gateway.errors import Refusal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import JsonDialect
from a2a_gateway.protocol.legacy_proto import AmbiguousBase64
from a2a_gateway.protocol.operations import LEGACY_VERSION, A2aOperation
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.errors import NotSent, invalid_reply, unavailable

EXTENSIONS_HEADERS = ("A2A-Extensions", "X-A2A-Extensions")  # The second is A2A 0.3's name.


@dataclass
class A2aExtensions:
    """A2A extensions are the URIs that a caller requested for one call, and those that the agent activated."""

    requested: frozenset[str] = frozenset()
    activated: set[str] = field(default_factory=set)
    """The client fills this in once the agent has responded."""


def listed_extensions(header_values: Iterable[str]) -> frozenset[str]:
    listed = ",".join(header_values)
    return frozenset([uri for uri in map(str.strip, listed.split(",")) if uri and uri.isascii()] if listed else ())


class OutboundAgentCall:
    """An outbound agent call is one request to an agent, with the headers that every binding sends beside it."""

    __slots__ = ("declared", "extensions", "minted_token", "operation", "request", "request_id", "secrets", "target")

    def __init__(
        self,
        target: AgentTarget,
        operation: A2aOperation,
        request: model.Request,
        request_id: str,
        minted_token: str,
        extensions: A2aExtensions,
        secrets: list[str],
    ) -> None:
        self.target, self.operation, self.request = target, operation, request
        self.request_id, self.minted_token, self.extensions = request_id, minted_token, extensions
        self.secrets = secrets
        """The credentials that have been sent, which an error of the agent's may quote."""
        self.declared = extensions.requested and extensions.requested.intersection(target.route.extensions)
        """The requested extensions that the agent declares."""

    def not_sent(self, message: str, cause: str) -> Refusal:
        """Return the refusal for a request that the agent never got. Only for a send does that make a retry safe."""
        return (NotSent if isinstance(self.request, model.SendMessageRequest) else unavailable)(message, cause)

    def service_headers(self) -> dict[str, str]:
        """Return the version, and those requested extensions that the agent declares."""
        version = self.target.route.wire.version
        headers = {"A2A-Version": version}
        if self.declared:
            listed = ",".join(sorted(self.declared))
            headers |= dict.fromkeys(EXTENSIONS_HEADERS[: 2 if version == LEGACY_VERSION else 1], listed)
        return headers

    async def auth_headers(self) -> dict[str, str]:
        """Return the entry's own credentials, or else the minted token. Raises CredentialError."""
        if not self.target.credentials.has_own:
            self.secrets.append(self.minted_token)
            return {"Authorization": f"Bearer {self.minted_token}"}
        auth = await self.target.credentials.headers()
        self.secrets += [value.split()[-1] for value in auth.values()]
        return auth

    def note_activated(self, header_values: Iterable[str]) -> None:
        if self.declared:
            self.extensions.activated |= self.declared & listed_extensions(header_values)


class AgentTransport(Protocol):
    """An agent transport sends one call. Building it encodes the request, and raises Refusal if that is impossible."""

    async def next(self, observation: UpstreamObservation) -> model.Reply | None:
        """Return the reply, or a stream's next event, or None after the last. The first use sends the request.

        Raises Refusal, UpstreamRpcError or CredentialError. After an error or a cancellation, only `close` is left.
        """

    def take_repeats(self) -> list[str]:
        """Consume the events that have arrived and repeat the latest chunk but for its text, and return their texts."""

    def is_ready(self) -> bool:
        """Return whether `next` is sure not to wait for the agent."""

    def is_idle(self) -> bool:
        """Return whether `next` is waiting for an event of which no part has arrived."""

    def close(self) -> None:
        """Free the connection and the byte budget. It may be called more than once."""


def read_reply(dialect: JsonDialect, operation: A2aOperation, result: Any) -> model.Reply:
    """Convert the JSON of an agent's reply or event to the model. Raises Refusal."""
    try:
        return dialect.read_reply(operation, result)
    except AmbiguousBase64:
        raise invalid_reply("it has a file that can be read in two ways until its entry sets legacy_rest") from None
    except MalformedMessage as error:
        raise invalid_reply(f"it is not a valid {operation.reply_type.__name__}: {error.fault}") from None


def broke_off() -> Refusal:
    return unavailable("The agent broke off its stream.", "the stream ended early")


def over_message_bytes(limit: int) -> Refusal:
    return invalid_reply(f"it is over the limit message_bytes ({limit})")
