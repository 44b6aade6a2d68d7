"""The handlers that proxy MCP calls to upstream tool servers."""
