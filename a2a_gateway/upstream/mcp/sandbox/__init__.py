"""The sandbox that a stdio tool server runs in: Landlock on Linux, and sandbox-exec on macOS."""
