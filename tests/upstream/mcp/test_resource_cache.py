"""Each caller's share of the cache of resource lists."""

from types import SimpleNamespace

from a2a_gateway.config.limits import KIB, Limits
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.resource_cache import ResourceCache
from a2a_gateway.upstream.refresh import BackgroundTasks


def test_the_caller_with_the_most_loses_its_least_recently_used_list():
    cache = ResourceCache(Limits(), BackgroundTasks(), max_bytes=16 * KIB)
    watchers = [SimpleNamespace(server=SimpleNamespace(name=f"s{number}")) for number in range(10)]
    modest = cache.list_for(ToolCaller("modest", str), watchers[0])
    for watcher in watchers:
        cache.list_for(ToolCaller("greedy", str), watcher)
        cache.list_for(ToolCaller("greedy", str), watchers[0])
    assert cache.find("modest", watchers[0]) is modest
    assert [each.server.name for each in watchers if cache.find("greedy", each)] == ["s0", "s8", "s9"]
