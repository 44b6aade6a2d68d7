"""Metrics, logs and traces. They are told what the audit log is told, and decide nothing."""
