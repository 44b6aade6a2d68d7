"""Edits to a home's policy files."""
