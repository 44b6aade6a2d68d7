"""Who is calling: credentials and tokens in, a Principal out. No I/O; the time is an argument."""
