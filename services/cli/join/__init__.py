"""Holds the entry point of a joined daemon, at the path that supervisors know."""
