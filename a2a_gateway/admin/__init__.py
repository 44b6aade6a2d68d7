"""What admins can ask of a running gateway. Each operation runs only once the gate has permitted it."""
