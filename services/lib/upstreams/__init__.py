"""Keeps MCP servers running and calls them. No Redis here: the proxy and joined machines share it."""
