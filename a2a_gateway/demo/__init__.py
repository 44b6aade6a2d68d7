"""The tour of `a2a-gateway demo`. It uses the gateway only from outside, by its command line and over HTTP."""
