"""The A2A 1.0 model and its JSON-RPC binding. No I/O."""
