"""The HTTP side of the gateway: the middleware and the REST routes."""
