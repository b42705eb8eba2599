"""Runs commands: the sandbox, their processes and their output."""
