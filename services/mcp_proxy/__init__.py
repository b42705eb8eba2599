"""Serves the MCP servers of the bridge's own config."""
