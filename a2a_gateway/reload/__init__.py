"""Reloading: the active policy, a shadow draft and the signing keys."""
