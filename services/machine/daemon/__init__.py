"""Puts a machine together, connects it to the hub, and runs each call once."""
