"""This package calls upstream MCP tool servers, and pins the definitions of their tools.

`registry.py` has a tool watcher for each server. `client.py` sends requests in the sessions of `connection.py`, over
`http_transport.py`, `sse_transport.py` or `stdio_transport.py`. A stdio server runs in processes from
`process_pool.py`, which `sandbox/` confines.
"""
