"""The upstream package has all that the gateway calls: agents, tool servers, identity providers and webhooks.

`upstreams.py` builds and owns their registries. `a2a/`, `mcp/`, `push/` and `identity_providers.py` do not import each
other. The other files are shared by them.
"""
