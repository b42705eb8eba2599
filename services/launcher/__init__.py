"""Runs Redis and the workers as processes, and keeps them running."""
