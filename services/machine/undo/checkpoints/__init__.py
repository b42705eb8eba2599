"""Keeps a copy of each root, so that what a command destroys can be put back."""
