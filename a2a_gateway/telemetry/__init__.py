"""Metrics, logs and traces. They are derived from audit records, and decide nothing."""
