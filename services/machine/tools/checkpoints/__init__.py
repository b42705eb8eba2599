"""Starts the checkpoints, and reports on them."""
