"""The MCP servers of a joined machine's own config."""
