"""Syncs folders of text files into a memory's corpus, for `corpus add`."""
