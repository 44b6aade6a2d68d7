"""Conversion between memory entries and Markdown files."""
