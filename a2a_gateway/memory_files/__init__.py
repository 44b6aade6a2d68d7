"""Converts memory entries to and from Markdown files, and syncs folders into a memory's corpus.

Start at importing.py or exporting.py. Nothing here prints.
"""
