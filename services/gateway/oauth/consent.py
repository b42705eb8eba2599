"""The authorization endpoint. Nothing is stored until a right pairing code is entered.

A faulty request ends on a page. Anybody can register a client, so sending it back would be an open redirect.
"""

import re
import secrets
import time
from urllib.parse import urlsplit

from mcp.server.auth.errors import stringify_pydantic_error
from mcp.server.auth.handlers.authorize import AuthorizationRequest
from mcp.server.auth.provider import AuthorizationCode, construct_redirect_uri
from pydantic import AnyUrl, ValidationError
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from services.gateway.access.login_limits import ATTEMPTS_PER_MINUTE, FailedLogins
from services.gateway.calls.context import Gateway
from services.gateway.oauth import clients
from services.gateway.oauth.documents import Documents
from services.gateway.oauth.page import consent_page, problem_page
from services.gateway.oauth.pairing import pairing_redis_key
from services.gateway.oauth.provider import CODE_SEC, code_redis_key
from services.lib.bus import Conflict
from services.lib.net.rate_limit import TokenBucket
from services.lib.tools import Failed, Invalid, Refused

_CHALLENGE = re.compile(r"[\w-]{43}", re.ASCII)
_WRONG_CODE = "That code is wrong, used or too old. `hawser connect` makes a new one."


class Consent:
    def __init__(self, gateway: Gateway, failed: FailedLogins) -> None:
        self._gateway = gateway
        self._failed = failed
        self._documents = Documents(gateway)
        self._guesses = TokenBucket.per_minute(ATTEMPTS_PER_MINUTE)

    async def handle(self, request: Request) -> Response:
        try:
            asked = _read(request)
            client = await self._client(asked.client_id)
            redirect = clients.choose_redirect(client, str(asked.redirect_uri) if asked.redirect_uri else None)
        except Failed as error:
            return problem_page(str(error), 503 if error.code == "not_started" else 400)
        publisher = urlsplit(asked.client_id).netloc if clients.is_document(asked.client_id) else ""
        shown = client.shown_name, publisher, clients.destination(redirect)
        if request.method != "POST":
            return consent_page(*shown)
        form = await request.form()
        try:
            if form.get("deny"):
                answer = {"error": "access_denied"}
            else:
                typed = str(form.get("pairing_code", ""))
                answer = {"code": await self._trade(typed, asked, redirect, client, request)}
        except Refused as refusal:
            await self._failed.record(f"Pairing failed: {refusal}", request.scope["origin"].address)
            if self._guesses.take():
                return consent_page(*shown, str(refusal), 403)
            return consent_page(*shown, f"There have been too many wrong codes. {refusal}", 429)
        location = construct_redirect_uri(redirect, **answer, state=asked.state, iss=request.scope["base_url"])
        return RedirectResponse(location, 303, {"cache-control": "no-store"})

    async def _client(self, client_id: str) -> clients.Client:
        if clients.is_document(client_id):
            return await self._documents.client(client_id)
        if client := clients.from_id(client_id):
            return client
        raise Invalid("This client is not registered here. Remove the connector and add it again.")

    async def _trade(
        self, typed: str, asked: AuthorizationRequest, redirect: str, client: clients.Client, request: Request
    ) -> str:
        """Spends a pairing code on an authorization code."""
        bus = self._gateway.bus
        pairing = pairing_redis_key(bus, typed)
        id = await bus.read("GET", pairing)
        if not id:
            raise Refused(_WRONG_CODE)
        key = await self._gateway.keys.by_id(id.decode())
        code = secrets.token_urlsafe(32)
        record = AuthorizationCode(
            code="",
            scopes=[],
            expires_at=time.time() + CODE_SEC,
            client_id=asked.client_id,
            code_challenge=asked.code_challenge,
            redirect_uri=AnyUrl(redirect),
            redirect_uri_provided_explicitly=asked.redirect_uri is not None,
            resource=request.scope["base_url"],
            subject=key.id,
        )
        step = bus.step()
        step.expect(id, "GET", pairing)
        step.write("DEL", pairing)
        step.write("HSET", code_redis_key(bus, code), "asked", record.model_dump_json())
        step.write("EXPIRE", code_redis_key(bus, code), CODE_SEC)
        detail = f"{client.shown_name}, redirected to {clients.destination(redirect)}"
        data = {"address": request.scope["origin"].address}
        step.record("oauth", key.caller, outcome="paired", detail=detail, data=data)
        try:
            await bus.commit(step)
        except Conflict:
            raise Refused(_WRONG_CODE) from None
        return code


def _read(request: Request) -> AuthorizationRequest:
    try:
        asked = AuthorizationRequest.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise Invalid(f"The client's request is not OAuth 2.1 with PKCE: {stringify_pydantic_error(error)}") from None
    if not _CHALLENGE.fullmatch(asked.code_challenge):
        raise Invalid("The client's code_challenge is not an S256 one.")
    if not clients.names_this_bridge(asked.resource, request.scope["base_url"]):
        raise Invalid(f"The client asks for another resource than {request.scope['base_url']}/mcp.")
    return asked
