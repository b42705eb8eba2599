"""The file tools, and the store that lets changes be undone."""
