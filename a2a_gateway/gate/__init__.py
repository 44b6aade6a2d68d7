"""The enforcement point. Start with `Gate.handle` in gate.py: every call passes through it."""
