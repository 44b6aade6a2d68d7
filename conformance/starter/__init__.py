"""`conformance init URL` probes a target, and writes a target file from what it finds."""
