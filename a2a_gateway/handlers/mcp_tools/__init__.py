"""The MCP methods that span servers' tools and the store's skills: `tools/list` and `tools/call`."""
