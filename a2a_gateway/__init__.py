"""A zero-trust gateway for AI agents.

The public Python API is what `cards`, `client`, `guard` and `middleware` export. Every other module is internal.
"""

__version__ = "0.1.0"
