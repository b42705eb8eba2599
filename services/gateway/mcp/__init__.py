"""The parts of the MCP endpoint, which `services.gateway.mcp.endpoint` puts together."""
