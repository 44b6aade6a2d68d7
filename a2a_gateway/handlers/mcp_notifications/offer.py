"""The capabilities that the handshake declares for resources, logging and changed lists."""

from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.mcp.handshake import McpOffer
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp_resources.catalog import ResourceCatalog
from a2a_gateway.policy.vocabulary import READ_LOG, READ_RESOURCE


async def offer_notifications(catalog: ResourceCatalog, offer: McpOffer, request: McpRequest, _: CallContext) -> None:
    """Add the capabilities. A client learns them once, so `/mcp` declares those that a later grant could fill."""
    for kind in offer.capabilities.keys() & {"tools", "prompts"}:
        offer.capabilities[kind]["listChanged"] = True
    await catalog.registry.for_listing(request.endpoint.servers(request.revision), afresh=False)
    for watcher in catalog.watchers(request):
        entry, declared = watcher.server.entry, watcher.client.description.capabilities
        for name, is_served, action in (
            ("resources", entry.resources, READ_RESOURCE),
            ("logging", entry.logging, READ_LOG),
        ):
            if not (is_served and (name in declared or watcher.problem)):
                continue
            if not request.endpoint.server or await catalog.may_use_any(request, watcher.server.name, action):
                capability = offer.capabilities.setdefault(name, {})
                if name == "resources":
                    own = declared.get(name)
                    subscribes = bool(watcher.problem or (isinstance(own, dict) and own.get("subscribe")))
                    capability |= {"listChanged": True, "subscribe": subscribes or capability.get("subscribe", False)}
