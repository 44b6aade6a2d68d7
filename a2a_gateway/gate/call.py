"""The gate's two sides: the exchange that a request arrives on, and the call that it asks for."""

from abc import ABC, abstractmethod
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
"""Asks for a right that the call can do without. If it is granted, the decision's record says so."""


class CallContext(msgspec.Struct, frozen=True):
    """What a call is given once its decision is durable."""

    decision_id: str
    principal: Principal
    """With the situation in which it was permitted."""
    changes: Transaction
    """Rows that are made durable before the caller hears the next event, or the reply."""
    emit: Callable[[object], Awaitable[None]]
    """Sends an event of a stream, other than its last."""
    details: dict[str, Any]
    """Facts to add to the result's audit record. Never anything that a caller wrote in a message."""


class Call(Protocol):
    """A parsed request by a known principal. It holds none of the caller's bytes, headers or token."""

    @property
    def access_requests(self) -> Sequence[AccessRequest]:
        """All must be permitted. There is at least one."""

    @property
    def content(self) -> object:
        """What the audit record keeps a digest of, or None."""

    @property
    def streams(self) -> bool: ...

    @property
    def is_read_only(self) -> bool:
        """Such a call is cancelled when its caller leaves, or loses the right to it."""

    async def check(self, also_permits: AlsoPermits) -> None:
        """Refuse what policy cannot see, such as another's task. Nothing may be sent or written yet."""

    async def perform(self, context: CallContext) -> object:
        """The reply. Of a stream, its last event, or None if that was emitted already."""


class InspectedCall(ABC):
    """A call whose content passes the guard before policy is asked."""

    is_read_only = False
    approved_earlier = False
    """It goes on from a call that was approved."""
    extensions: Sequence[str] = ()
    """They can change what its content means, so an approval covers them too."""

    @abstractmethod
    async def inspect(self) -> Sequence[Finding]:
        """It may change the call's content and demands. Raises Refusal."""


StoreEffect = Literal["stores", "deletes"]


class StoringCall:
    """A call that may put its content in the store, or take something out."""

    effect: StoreEffect | None = None
    is_never_repeated = False
    """Its sender will not try again, so it goes on waiting for its turn after the sender has hung up."""


class UpstreamCall(ABC):
    """A call that waits on an agent, and may be cut short. One that writes to the store must not be."""

    changes_agent: str | None = None
    """The name of the agent at which it changes something. Such a call goes on if its caller leaves."""
    is_a_send = False

    @abstractmethod
    def recheck_upstream(self, revision: Revision) -> None:
        """Raise Refusal if its agent is no longer to be called."""

    @abstractmethod
    def access_requests_under(self, revision: Revision) -> Sequence[AccessRequest]: ...


class SecretCredential(Protocol):
    """A credential other than a token: an agent's for one push config, or a browser's for the console."""

    async def owner(self, revision: Revision) -> Principal:
        """The caller who made that config, or who signed in. Raises Refusal."""


class Exchange(Protocol):
    """One request and its answer, in some binding."""

    decision_id: str
    address: str
    """For the record only."""
    via: str | None
    """Likewise."""
    resource: str | None
    """The agent's URL or the MCP endpoint's, if the request is for one."""
    observation: GateObservation

    def credential(self) -> PresentedToken | SecretCredential | None:
        """None only where the resource is read as the anonymous principal. Raises Refusal if it is missing."""

    def rate_bucket(self) -> RateBucket: ...

    def charge_to(self, principal: Principal) -> None:
        """From now on its connection and its large messages count as this caller's."""

    def on_disconnect(self, callback: Callable[[], object] | None) -> None:
        """It is called once, when the caller hangs up, or at once if it has. None takes it back."""

    async def receive(self) -> None:
        """Read and parse the body, within its limits."""

    def as_call(self, principal: Principal, revision: Revision) -> Call: ...

    async def send_event(self, event: object) -> None: ...

    async def send_reply(self, reply: object) -> None: ...

    async def send_refusal(self, refusal: Refusal) -> None: ...
