"""The checks of `a2a-gateway doctor`, which read a home and return findings."""
