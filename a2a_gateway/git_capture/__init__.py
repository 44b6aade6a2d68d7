"""Reads a git checkout safely and sends its state to the skill work.capture. Start at capture.py."""
