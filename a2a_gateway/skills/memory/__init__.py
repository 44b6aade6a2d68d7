"""The memory.* skills: working notes, daily logs, long-term knowledge and lessons, shared within a project."""
