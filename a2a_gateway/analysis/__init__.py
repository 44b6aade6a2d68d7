"""Questions about a revision: what it would decide, for whom, and why. Nothing here decides a call."""
