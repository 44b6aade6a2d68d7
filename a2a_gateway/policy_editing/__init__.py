"""The edits that commands make to a home's policy files: validated, saved, and applied to a running gateway."""
