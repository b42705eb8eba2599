"""REST routes. Each module has `router(gateway) -> APIRouter`; `services.gateway.rest` has what they share."""
