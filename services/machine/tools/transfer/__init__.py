"""Files between machines, in pieces."""
