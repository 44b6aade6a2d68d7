"""Outbound networking: the HTTP client, its address rules, and the limits on sockets and buffers."""
