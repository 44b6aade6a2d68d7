"""One file for each area."""
