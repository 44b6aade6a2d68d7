"""The MCP calls that list and read the resources of upstream servers."""
