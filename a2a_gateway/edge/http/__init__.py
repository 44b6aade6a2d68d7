"""The HTTP bindings, which turn a wire request into a call."""
