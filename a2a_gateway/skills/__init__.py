"""What the store agent offers."""
