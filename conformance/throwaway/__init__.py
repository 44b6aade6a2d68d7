"""The gateway that `--self` starts, set up through its files and its command alone."""
