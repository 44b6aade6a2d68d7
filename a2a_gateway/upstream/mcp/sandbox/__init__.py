"""The sandbox confines a stdio tool server's processes: with Landlock on Linux, and sandbox-exec on macOS."""
