"""Keeps MCP servers running and calls them. It uses no Redis, since joined machines run it too."""
