"""Benchmarks of a large store. They need Linux's /proc."""
