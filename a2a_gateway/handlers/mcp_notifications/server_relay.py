"""A server relay listens to one server as one caller, and passes on what that caller may hear."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.response_filter import ServerResponseFilter
from a2a_gateway.handlers.mcp_notifications.list_views import ListViews
from a2a_gateway.handlers.mcp_notifications.sessions import NotificationInterest, ResourceSubscription
from a2a_gateway.handlers.mcp_resources.catalog import LocatedResource, ResourceCatalog
from a2a_gateway.policy.resource_uris import uri_problem
from a2a_gateway.policy.vocabulary import READ_LOG, READ_RESOURCE, SUBSCRIBE_TO_RESOURCE, AccessRequest, CedarEntity
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_resources import LIST_KINDS, NotificationFilter, is_part_of
from a2a_gateway.upstream.mcp.change_listener import MAX_PAUSE_SECONDS
from a2a_gateway.upstream.mcp.client import LogMessage
from a2a_gateway.upstream.mcp.listener import ACKNOWLEDGED
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher
from a2a_gateway.upstream.refresh import RETRY_SECONDS


class RelayPlan(NamedTuple):
    """What a relay asks its server for. A change of plan needs a new relay."""

    watcher: ToolListWatcher
    uris: frozenset[str]
    log_level: str | None


@dataclass(frozen=True)
class RelayTarget:
    """The stream that relays send to."""

    interest: NotificationInterest
    context: CallContext
    current_request: Callable[[], McpRequest]
    """Returns the stream's request with its caller and the revision as they are now."""
    send: Callable[[str, mcp.Json], Awaitable[None]]


@dataclass
class ServerRelay:
    """The relay from one server to one stream. It listens again, after a growing pause, whenever the server is lost."""

    plan: RelayPlan
    _target: RelayTarget
    _catalog: ResourceCatalog
    _views: ListViews
    has_answered: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the server has acknowledged the first attempt, or failed it."""
    _accepted: frozenset[str] | None = None
    _is_silent: bool = False
    """Whether the server has said that it sends nothing of what was asked."""

    async def run(self) -> None:
        watcher, uris, level = self.plan
        pause = RETRY_SECONDS
        while True:
            with suppress(Refusal):
                request = self._target.current_request()
                caller = msgspec.structs.replace(self._catalog.caller_at(request, watcher.server), log_level=level)
                if uris or not watcher.client.is_dormant_for(caller.uid):
                    async with aclosing(watcher.client.listen(caller, LIST_KINDS, sorted(uris))) as messages:
                        async for message in messages:
                            with suppress(Refusal, msgspec.ValidationError):  # A blocked message ends no stream.
                                await self._relay(message.method or "", message.params or {})
                            pause = pause if message.method == ACKNOWLEDGED else RETRY_SECONDS
            self.has_answered.set()
            self.settle()
            if self._is_silent:
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)

    def settle(self) -> None:
        """Give the server's answer to the subscriptions that wait for it. A server that is down has declined none."""
        for each in self._subscriptions() if self.has_answered.is_set() else ():
            if each.resource.uri in self.plan.uris and not each.settled.is_set():
                each.is_declined = self._accepted is not None and each.resource.uri not in self._accepted
                each.settled.set()

    async def _relay(self, method: str, params: mcp.Json) -> None:
        watcher = self.plan.watcher
        if method == ACKNOWLEDGED:
            granted = msgspec.convert(params.get("notifications"), NotificationFilter)
            self._accepted = self.plan.uris.intersection(granted.resource_subscriptions)
            self._is_silent = not (granted.lists or self._accepted or self.plan.log_level)
            self.has_answered.set()
            self.settle()
            if cached := self._catalog.parts.resources.find(self._target.context.principal.uid, watcher):
                cached.refresher.begin_soon()  # Nobody was listening until now.
        elif method == "notifications/resources/list_changed":
            await self._refresh_resources()
        elif method == "notifications/resources/updated":
            await self._relay_update(params["uri"])
        elif method == "notifications/message":
            request = self._target.current_request()
            log = request.revision.served_entity("Log", watcher.server.name)
            if self._is_in_service(request) and request.revision.permits(
                request.principal, AccessRequest(READ_LOG, log)
            ):
                message = await self._filter_for(log).log_message(msgspec.convert(params, LogMessage))
                if message and message.params:
                    await self._target.send(method, message.params)
        else:  # A server of an earlier revision tells only the session that changed its tools or prompts.
            watcher.refresh_soon()

    async def _refresh_resources(self) -> None:
        request, watcher, catalog = self._target.current_request(), self.plan.watcher, self._catalog
        if watcher not in await catalog.serving(request):
            return
        cached = catalog.parts.resources.list_for(catalog.caller_at(request, watcher.server), watcher)
        if cached.listed is not None or cached.failure:
            cached.refresher.begin_soon()  # The stream then compares what its caller may see.
            return
        # With no earlier list to compare with, the change is announced only if it cannot be a hidden one.
        cached.refresher.begin()
        await cached.refresher.settle()
        if "resources" in self._target.interest.lists and await self._views.shows_everything(request, cached):
            await self._target.send("notifications/resources/list_changed", {})

    async def _relay_update(self, uri: str) -> None:
        """Pass on an update, once for each form of URI under which the caller has subscribed to it."""
        request, server = self._target.current_request(), self.plan.watcher.server.name
        updated, matching = LocatedResource(server, uri), {}
        for each in self._subscriptions():
            if (
                is_part_of(uri, each.resource.uri)
                and is_permitted(request, each)
                and is_permitted(request, each, updated)
            ):
                matching[each.resource.prefix] = each
        if not matching or uri_problem(uri) or not self._is_in_service(request):
            return
        responses = self._filter_for(updated.request(READ_RESOURCE, request.revision).resource)
        if uri not in self.plan.uris:  # The rest of this URI is the server's own text.
            await responses.inspect(uri, lambda inspection: inspection.check_ids([uri], "/uri"))
        for prefix in matching:
            await self._target.send("notifications/resources/updated", {"uri": prefix + uri, "_meta": responses.label})

    def _is_in_service(self, request: McpRequest) -> bool:
        return self.plan.watcher in self._catalog.watchers(request) and self._catalog.is_unlocked(self.plan.watcher)

    def _subscriptions(self) -> list[ResourceSubscription]:
        uid = self.plan.watcher.server.entry.uid
        return [each for each in self._target.interest.subscriptions.values() if each.server_uid == uid]

    def _filter_for(self, source: CedarEntity) -> ServerResponseFilter:
        watcher, parts = self.plan.watcher, self._catalog.parts
        inspection = ContentInspection.of_reply(watcher.server.checks, parts.marker_tag, watcher.client.hosts)
        return ServerResponseFilter(watcher.server, source, frozenset(), inspection, parts.taints, self._target.context)


def is_permitted(request: McpRequest, subscription: ResourceSubscription, part: LocatedResource | None = None) -> bool:
    """Return whether the caller may still have the subscription or, given a part of its resource, read that part."""
    revision, principal = request.revision, replace(request.principal, request_context=subscription.request_context)
    if part:
        return revision.permits(principal, part.request(READ_RESOURCE, revision))
    server = revision.tool_servers.get(subscription.resource.server)
    is_served = server is not None and server.entry.uid == subscription.server_uid and server.entry.resources
    requests = (subscription.resource.request(each, revision) for each in (SUBSCRIBE_TO_RESOURCE, READ_RESOURCE))
    return is_served and all(revision.permits(principal, each) for each in requests)
