"""The gate's two interfaces: the exchange, which a binding implements, and the call, which a handler implements."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Protocol

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.gate.authentication import PresentedToken
from a2a_gateway.gate.call_limits import RateBucket
from a2a_gateway.guard.findings import Finding
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import AccessRequest
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.telemetry.observation import GateObservation

AlsoPermits = Callable[[AccessRequest], bool]
"""Asks policy for a permission that the call can do without. The decision record lists each that is granted."""


class EventSender(Protocol):
    """A function that sends any events of a stream but the last. Those given together share one check and one write."""

    def __call__(self, *events: object) -> Awaitable[None]: ...


class CallContext(msgspec.Struct, frozen=True):
    """The context that a permitted call runs with, once its decision record is durable."""

    decision_id: str
    principal: Principal
    """The caller, with the request context in which it was permitted."""
    changes: Transaction
    """Rows that become durable before the caller receives the next event or the response."""
    emit: EventSender
    details: dict[str, Any]
    """Facts for the result's audit record. They must never include text from a caller's message."""
    note_owned_task: Callable[[str], None]
    """Takes the id of the call's new task, once its owner is durable. A disconnect then ends the call."""


class Call(Protocol):
    """A parsed request by a known principal. It holds none of the caller's bytes, headers or token."""

    @property
    def access_requests(self) -> Sequence[AccessRequest]:
        """The requests to put to policy. There is at least one, and all must be permitted."""

    @property
    def content(self) -> object:
        """The content whose digest goes in the audit record, or None."""

    @property
    def streams(self) -> bool: ...

    @property
    def is_read_only(self) -> bool:
        """A read-only call is cancelled when its caller disconnects or loses the permission."""

    async def check(self, also_permits: AlsoPermits) -> None:
        """Refuse what policy cannot see, such as another caller's task. Nothing may be sent or written yet."""

    async def perform(self, context: CallContext) -> object:
        """Run the call and return its response. A stream returns its last event, or None if that was emitted."""


class ReadOnlyCall:
    """The base of a call that has no content, changes nothing and does not stream."""

    content: object = None
    streams = False
    is_read_only = True

    async def check(self, also_permits: AlsoPermits) -> None:
        """Refuse nothing beyond what policy does."""


class InspectedCall:
    """A call whose content the guard inspects before policy is asked."""

    is_read_only = False
    approved_earlier = False
    """Whether the call continues one that an admin approved."""
    extensions: Sequence[str] = ()
    """The requested A2A extensions. They can change what the content means, so an approval covers them too."""

    @abstractmethod
    async def inspect(self) -> Sequence[Finding]:
        """Run the guard, which may change the call's content and access requests. Raises Refusal."""


StoreEffect = Literal["stores", "deletes"]


class StoringCall:
    """A call that may write its content to the store or delete from it, so the write limits apply."""

    effect: StoreEffect | None = None
    is_never_repeated = False
    """Whether the sender will not retry. Such a call keeps waiting for its turn after a disconnect."""


class NotificationCall:
    """A stream that waits for changes. An editor keeps one open all day, so it has a limit of its own."""


class UpstreamCall:
    """A call that waits on an agent or a tool server and may be cancelled. A write to the store must not be one."""

    changes_agent: str | None = None
    """The name of the agent at which the call changes something. Such a call outlives a disconnect."""
    is_a_send = False
    awaits_account = False
    """Whether the call has ended without running, because its person must first connect an account."""

    @abstractmethod
    def recheck_upstream(self, revision: Revision) -> None:
        """Raise Refusal if the agent or the tool may no longer be called."""

    @abstractmethod
    def access_requests_under(self, revision: Revision) -> Sequence[AccessRequest]: ...


class SecretCredential(Protocol):
    """A credential other than an access token: a push config's secret, or a console session's cookie."""

    async def owner(self, revision: Revision) -> Principal:
        """Return the caller who made the push config, or who signed in. Raises Refusal."""


class ForwardableExchange:
    """An exchange whose request may belong on another replica. Only that replica's gate then decides and records it."""

    was_forwarded = False
    """Whether another replica has received the request, and counted it against its caller's rate."""

    @abstractmethod
    async def forward(self, principal: Principal, revision: Revision, on_passed: Callable[[], Awaitable[None]]) -> bool:
        """Send another replica's response and return True, or return False if the call runs here. Raises Refusal."""


class Exchange(Protocol):
    """One request and its response, in any binding."""

    decision_id: str
    address: str
    """The peer's address. Like `via`, it goes in the audit record and is no input to policy."""
    via: str | None
    resource: str | None
    """The agent's URL or the MCP endpoint's, if the request is for one."""
    observation: GateObservation
    joins_events: bool
    """Whether several events are one write. If not, each may wait or fail, and so is authorized and digested alone."""

    def credential(self) -> PresentedToken | SecretCredential | None:
        """Return the credential, or None for a resource that anyone may read. Raises Refusal if it is missing."""

    def rate_bucket(self) -> RateBucket: ...

    def charge_to(self, principal: Principal) -> None:
        """Count the connection and its large messages against this caller from now on."""

    def on_disconnect(self, callback: Callable[[], object] | None) -> None:
        """Call back once when the caller disconnects, or at once if it has. None removes the callback."""

    async def receive(self) -> None:
        """Read and parse the body, within its limits."""

    def as_call(self, principal: Principal, revision: Revision) -> Call: ...

    async def send_events(self, events: Sequence[object]) -> None: ...

    async def prepare_reply(self, reply: object) -> Refusal | None:
        """Return the refusal to send instead of a reply that the binding cannot carry. The call still takes effect."""

    async def send_reply(self, reply: object) -> None: ...

    async def send_refusal(self, refusal: Refusal) -> None: ...
