"""The handlers that proxy A2A operations to upstream agents."""
