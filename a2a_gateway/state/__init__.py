"""The runtime state that a decision reads."""
