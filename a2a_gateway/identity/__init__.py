"""Caller identity: credentials and tokens go in, and a Principal comes out.

The package does no I/O, and takes the time as an argument.
"""
