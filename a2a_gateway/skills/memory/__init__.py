"""Shared memory: working notes, daily logs, long-term knowledge and lessons."""
