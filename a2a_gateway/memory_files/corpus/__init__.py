"""Files that become a memory's corpus."""
