"""Confines commands, on each system in its own way."""
