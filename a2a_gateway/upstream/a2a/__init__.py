"""Upstream A2A agents: verifying their cards and calling them."""
