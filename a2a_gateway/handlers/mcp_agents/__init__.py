"""A2A agents as MCP tools. A call of such a tool is an A2A call, with other arguments and another result."""
