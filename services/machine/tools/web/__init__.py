"""Searches and reads the web from this machine's place in the network."""
