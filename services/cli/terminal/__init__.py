"""Reads what people type, and prints for them."""
