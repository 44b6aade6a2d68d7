"""The policy engine: Cedar rules in, decisions out. No I/O; the time is an argument."""
