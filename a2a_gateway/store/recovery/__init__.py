"""Starting, rebuilding and restoring a store."""
