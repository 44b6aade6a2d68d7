"""Search ranks text by words, and optionally by meaning. Its indexes can all be made again from the store."""
