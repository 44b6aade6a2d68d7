"""The handlers for MCP servers' prompts and instructions, and for the completion of arguments."""
