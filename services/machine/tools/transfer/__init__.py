"""Carries files between machines, in pieces."""
