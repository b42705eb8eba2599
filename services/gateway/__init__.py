"""Who is calling, may they, and what became of each call. MCP and REST in, bus calls out."""
