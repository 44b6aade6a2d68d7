"""Ranking text. It knows nothing of what the text is, and all that it keeps on disk can be made again."""
