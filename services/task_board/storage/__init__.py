"""Keeps the board in Redis, and changes it in atomic steps."""
