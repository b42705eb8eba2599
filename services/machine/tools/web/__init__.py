"""Searching and reading the web from this machine's place in the network."""
