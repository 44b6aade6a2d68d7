"""The journal is the store's write-ahead log: checksummed frames in segment files, and a watermark beside them."""
