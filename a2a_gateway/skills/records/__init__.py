"""The records.* skills: versioned JSON records, kept apart by project."""
