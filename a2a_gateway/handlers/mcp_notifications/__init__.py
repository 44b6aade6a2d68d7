"""The MCP calls by which a caller hears of changed lists, updated resources and log messages."""
