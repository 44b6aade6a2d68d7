"""Admin tasks that a command performs by itself on a home, not through the admin API."""
