"""The checks are grouped by area, and each file's docstring names the ids that it has."""
