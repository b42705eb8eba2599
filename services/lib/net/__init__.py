"""HTTP and WebSocket parts: servers, clients and their limits."""
