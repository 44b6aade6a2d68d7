"""Reading a git checkout safely, for `work capture`."""
