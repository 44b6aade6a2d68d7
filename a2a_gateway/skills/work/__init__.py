"""Coordination: workers, their claims on items and files, and what lets another carry on."""
