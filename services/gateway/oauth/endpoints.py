"""OAuth's routes. The issuer is the address by which a request came, so each of the bridge's addresses is its own."""

from collections.abc import Mapping
from typing import Any

import msgspec
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.settings import ClientRegistrationOptions
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from services.gateway.access.login_limits import ATTEMPTS_PER_MINUTE, FailedLogins
from services.gateway.calls.context import Gateway
from services.gateway.oauth.consent import Consent
from services.gateway.oauth.grants import Grants
from services.gateway.oauth.pairing import is_pairing
from services.gateway.oauth.provider import GRANT_TYPES, Provider
from services.lib.net.rate_limit import TokenBucket
from services.lib.net.request_bodies import json_flaw, replay
from services.lib.tools import Failed

AUTH_METHODS = ["none", "client_secret_post", "client_secret_basic"]


async def resource_metadata(request: Request) -> Response:
    base = request.scope["base_url"]
    resource = {"resource": f"{base}/mcp", "resource_name": "Hawser"}
    return JSONResponse(resource | {"authorization_servers": [base], "bearer_methods_supported": ["header"]})


async def server_metadata(request: Request) -> Response:
    base = request.scope["base_url"]
    metadata = {
        "issuer": base,
        "authorization_endpoint": f"{base}/oauth/authorize",
        "token_endpoint": f"{base}/oauth/token",
        "registration_endpoint": f"{base}/oauth/register",
        "revocation_endpoint": f"{base}/oauth/revoke",
        "response_types_supported": ["code"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }
    return JSONResponse(metadata)


def _error(status: int, error: str, why: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": error, "error_description": why}, status, headers)


def _later(status: int, why: str) -> Response:
    return _error(status, "temporarily_unavailable", why, {"retry-after": "5"})


def _normalize_registration(body: bytes) -> bytes:
    """Clients write an absent member as null or empty, and scopes as a list."""
    said = None if json_flaw(body) else msgspec.json.decode(body)
    if not isinstance(said, dict):
        return body
    if isinstance(said.get("scope"), list):
        said["scope"] = " ".join(map(str, said["scope"]))
    return msgspec.json.encode({name: value for name, value in said.items() if value not in (None, "", [])})


async def _unavailable(request: Request, error: Exception) -> Response:
    return _later(503, str(error))


async def _not_found(request: Request, error: Exception) -> Response:
    """Some clients read every answer here as JSON."""
    return _error(404, "not_found", "See /.well-known/oauth-authorization-server.")


def build_oauth_app(gateway: Gateway, grants: Grants, failed: FailedLogins) -> Starlette:
    registrations = TokenBucket.per_minute(ATTEMPTS_PER_MINUTE)

    def provider_for(request: Request, form: Mapping[str, Any]) -> Any:
        return Provider(gateway, grants, request.scope["base_url"], form)

    async def register(request: Request) -> Response:
        if not registrations.take() and not await is_pairing(gateway.bus):
            return _later(429, "There are too many registrations. `hawser connect` lifts this limit for ten minutes.")
        normalized = Request(request.scope, replay(_normalize_registration(await request.body()), request.receive))
        return await RegistrationHandler(provider_for(request, {}), ClientRegistrationOptions()).handle(normalized)

    async def token(request: Request) -> Response:
        if "json" in request.headers.get("content-type", ""):
            return _error(400, "invalid_request", "Send a form (application/x-www-form-urlencoded), not JSON.")
        provider = provider_for(request, await request.form())
        response: Response = await TokenHandler(provider, ClientAuthenticator(provider)).handle(request)
        if response.status_code != 200:
            await failed.record("An OAuth token request was refused.", request.scope["origin"].address)
        return response

    async def revoke(request: Request) -> Response:
        provider = provider_for(request, await request.form())
        return await RevocationHandler(provider, ClientAuthenticator(provider)).handle(request)

    routes = [
        Route("/.well-known/oauth-protected-resource", resource_metadata),
        Route("/.well-known/oauth-protected-resource/mcp", resource_metadata),
        Route("/.well-known/oauth-authorization-server", server_metadata),
        Route("/oauth/authorize", Consent(gateway, failed).handle, methods=["GET", "POST"]),
        Route("/oauth/register", register, methods=["POST"]),
        Route("/oauth/token", token, methods=["POST"]),
        Route("/oauth/revoke", revoke, methods=["POST"]),
    ]
    app = Starlette(routes=routes, exception_handlers={Failed: _unavailable, 404: _not_found})
    app.router.redirect_slashes = False
    return app
