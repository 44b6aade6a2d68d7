"""Policy analysis: what a revision would decide, for whom, and why. Nothing in this package decides a real call."""
