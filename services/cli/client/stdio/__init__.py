"""`hawser stdio`: carries MCP between a client's pipes and the gateway."""
