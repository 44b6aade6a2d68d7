"""The command line: one file for each noun. It reaches a running gateway as any other client does."""
