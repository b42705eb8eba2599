"""Decides which files are secrets, and makes the masked copies that agents see in their place."""
