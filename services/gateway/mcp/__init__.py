"""The parts of the MCP endpoint, which `services.gateway.mcp_server` puts together."""
