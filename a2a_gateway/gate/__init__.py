"""The policy enforcement point. Every call passes through `Gate.handle` in gate.py, so start there."""
