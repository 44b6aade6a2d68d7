"""The guard's checks, one to a file."""
