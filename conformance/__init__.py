"""The conformance suite checks any A2A deployment from the outside. It imports nothing from the gateway."""
