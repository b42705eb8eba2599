"""The tools that list, read, search and change files."""
