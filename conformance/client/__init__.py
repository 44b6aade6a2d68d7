"""The clients send HTTP, A2A and OAuth requests to the target."""
