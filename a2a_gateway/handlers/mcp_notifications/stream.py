"""The stream on which a caller receives notifications, in any revision."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp_notifications.list_views import ListViews, has_changed
from a2a_gateway.handlers.mcp_notifications.server_relay import RelayPlan, RelayTarget, ServerRelay, is_permitted
from a2a_gateway.handlers.mcp_notifications.sessions import McpSessions, NotificationInterest
from a2a_gateway.handlers.mcp_notifications.waker import StreamWaker
from a2a_gateway.handlers.mcp_resources.catalog import ResourceCatalog, may_have_resources
from a2a_gateway.policy.vocabulary import CALL_TOOL, GET_PROMPT, READ_LOG, READ_RESOURCE, AccessRequest
from a2a_gateway.protocol import mcp
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher
from a2a_gateway.upstream.refresh import BackgroundTasks

_OPENING_SECONDS = 0.3  # A slow server must not delay a stream that has no subscription there.
ACKNOWLEDGMENT_SECONDS = 10


@dataclass(frozen=True)
class StreamParts:
    """The parts of the gateway that every notification stream uses."""

    active_policy: ActivePolicy
    authenticator: Authenticator
    catalog: ResourceCatalog
    views: ListViews
    sessions: McpSessions
    waker: StreamWaker
    limits: Limits


class NotificationStream:
    """A notification stream follows what its caller may see, and has a relay from each server that it may use.

    The gate ends it when its caller is locked or its token expires.
    """

    def __init__(
        self,
        parts: StreamParts,
        request: McpRequest,
        interest: NotificationInterest,
        context: CallContext,
        meta: mcp.Json,
    ) -> None:
        """`meta` goes in the `_meta` of every notification."""
        self._parts, self._request, self._interest, self._context, self._meta = parts, request, interest, context, meta
        self._target = RelayTarget(interest, context, self._current_request, self._send_when_open)
        self._woken, self._is_open, self._sending = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._tasks, self._relays = BackgroundTasks(), dict[str, tuple[ServerRelay, asyncio.Task[None]]]()
        self._reviewed: object = None
        self._usable: list[ToolListWatcher] = []
        self._ends_at = time.monotonic() + 0.98 * parts.limits.stream_seconds  # Before the gate would fail it.

    async def __aenter__(self) -> "NotificationStream":
        self._interest.wake()
        self._interest.stream = self._woken
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._interest.stream is self._woken:
            self._interest.stream = None
        await self._tasks.close()

    async def prepare(self) -> None:
        """Note the lists as they are and begin to listen, so that nothing after the stream's opening is missed."""
        request = self._current_request()
        for kind in self._interest.lists - self._interest.announced.keys():
            self._interest.announced[kind] = await self._parts.views.digests(kind, request)
        await self._review_servers(request)
        self._plan_relays(request)
        with suppress(TimeoutError):
            async with asyncio.timeout(ACKNOWLEDGMENT_SECONDS if self._interest.subscriptions else _OPENING_SECONDS):
                for relay, _ in self._relays.values():
                    if relay.plan.uris or not self._interest.subscriptions:
                        await relay.has_answered.wait()

    async def run(self) -> None:
        """Send notifications until the session ends, another stream replaces this one, or its time is over."""
        self._is_open.set()
        interest, waker = self._interest, self._parts.waker
        with waker.waking(self._request.principal, self._woken):
            while interest.stream is self._woken and not waker.is_stopping and time.monotonic() < self._ends_at:
                self._woken.clear()
                request = self._current_request()
                if (inputs := self._inputs_of(request)) != self._reviewed:
                    self._reviewed = inputs
                    await self._review_servers(request)
                    await self._announce_changes(request)
                self._plan_relays(request)
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._ends_at - time.monotonic()):
                        await self._woken.wait()

    async def send(self, method: str, params: mcp.Json) -> None:
        if meta := params.get("_meta", {}) | self._meta:
            params = params | {"_meta": meta}
        async with self._sending:
            await self._context.emit(mcp.Message("2.0", method=method, params=params or None))
        sent = self._context.details.setdefault("notifications", {})
        sent[method] = sent.get(method, 0) + 1

    async def _send_when_open(self, method: str, params: mcp.Json) -> None:
        await self._is_open.wait()
        await self.send(method, params)

    def _current_request(self) -> McpRequest:
        parts, earlier, revision = self._parts, self._request.principal, self._parts.active_policy.revision
        principal = parts.authenticator.current_principal(earlier.identity, revision, earlier.expires_at)
        principal = parts.catalog.parts.taints.apply_to(principal)
        endpoint = self._request.endpoint.named(self._request.endpoint.name, revision)
        return msgspec.structs.replace(self._request, revision=revision, principal=principal, endpoint=endpoint)

    def _inputs_of(self, request: McpRequest) -> object:
        """Return a value that changes whenever what the caller may see or use may have."""
        principal, lists = request.principal, self._parts.catalog.parts.resources
        caller = principal.request_context, principal.entity.attributes, lists.changes_for(principal.uid)
        return request.revision.id, self._parts.waker.changes, caller

    async def _announce_changes(self, request: McpRequest) -> None:
        for kind in sorted(self._interest.lists):
            before, after = self._interest.announced.get(kind), await self._parts.views.digests(kind, request)
            if before is not None and has_changed(before, after):
                await self.send(f"notifications/{kind}/list_changed", {})
            self._interest.announced[kind] = after

    async def _review_servers(self, request: McpRequest) -> None:
        """Drop the subscriptions that are no longer permitted, and find the servers that the caller may use."""
        catalog, subscriptions = self._parts.catalog, self._interest.subscriptions
        for uri in [uri for uri, each in subscriptions.items() if not is_permitted(request, each)]:
            del subscriptions[uri]
            self._context.details["subscriptions_ended"] = self._context.details.get("subscriptions_ended", 0) + 1
        self._usable = []
        for watcher in filter(catalog.is_unlocked, catalog.watchers(request)):
            entry, name = watcher.server.entry, watcher.server.name
            for action in (CALL_TOOL, *[READ_RESOURCE] * entry.resources, *[GET_PROMPT] * entry.prompts):
                if await catalog.may_use_any(request, name, action):
                    self._usable.append(watcher)
                    break

    def _plan_relays(self, request: McpRequest) -> None:
        """Start and stop relays, so that each server has one that asks for what the caller wants now."""
        plans = {
            plan.watcher.server.name: plan for watcher in self._usable if (plan := self._plan_for(request, watcher))
        }
        for name in self._relays.keys() - plans.keys():
            self._relays.pop(name)[1].cancel()
        for name, plan in plans.items():
            relay, task = self._relays.get(name, (None, None))
            if relay and relay.plan == plan:
                relay.settle()
            else:
                relay = ServerRelay(plan, self._target, self._parts.catalog, self._parts.views)
                self._relays[name] = relay, self._tasks.start(self._replace(task, relay))

    def _plan_for(self, request: McpRequest, watcher: ToolListWatcher) -> RelayPlan | None:
        server, interest = watcher.server, self._interest
        uris = frozenset(
            each.resource.uri for each in interest.subscriptions.values() if each.server_uid == server.entry.uid
        )
        if not uris and (not interest.lists or watcher.client.is_dormant_for(request.principal.uid)):
            return None  # No process is started just to listen to it.
        has_resources = server.entry.resources and may_have_resources(watcher)
        if not (uris or has_resources) and watcher.client.version == mcp.MODERN:
            return None  # It has no sessions, so the gateway's own listener hears all that it has to say.
        # What a shared program logs outside a request may be about any of its callers.
        level = interest.log_level if server.entry.logging and not server.entry.shared else None
        if level and not request.revision.permits(
            request.principal, AccessRequest(READ_LOG, request.revision.served_entity("Log", server.name))
        ):
            level = None
        return RelayPlan(watcher, uris, level)

    async def _replace(self, earlier: asyncio.Task[None] | None, relay: ServerRelay) -> None:
        """Run a relay. The earlier one goes on until the server has answered this one, so that no update is lost."""
        running = self._tasks.start(relay.run())
        try:
            await relay.has_answered.wait()
            if earlier:
                earlier.cancel()
            await running
        finally:
            for task in filter(None, (earlier, running)):
                task.cancel()
