"""Keeps secrets out of records and out of Redis."""
