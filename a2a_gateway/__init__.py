"""A zero-trust gateway for AI agents.

The public Python API is what `a2a_gateway.cards` exports. Every other module is internal.
"""

__version__ = "0.1.0"
