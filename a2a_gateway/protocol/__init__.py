"""The A2A 1.0 model, and a codec for each binding and version. No I/O."""
