"""The work.*, workers.* and context.compile skills, by which agents claim work items and hand them over."""
