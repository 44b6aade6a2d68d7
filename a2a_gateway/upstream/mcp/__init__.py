"""MCP tool servers: calling them, and the life of their tools' definitions."""
