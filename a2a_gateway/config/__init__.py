"""The home folder and its files, typed and strict."""
