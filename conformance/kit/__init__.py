"""What the checks use to talk to a target."""
