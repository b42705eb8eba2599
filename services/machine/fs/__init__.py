"""Finds, reads and writes files under the path rules."""
