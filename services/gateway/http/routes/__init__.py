"""REST routes. Each module has `router(gateway) -> APIRouter`; `services.gateway.http.rest` has what they share."""
