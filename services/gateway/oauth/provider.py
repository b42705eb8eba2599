"""What the SDK's handlers for registration, tokens and revocation ask of the bridge."""

import hmac
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, RegistrationError, TokenError
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from bus_schema.keys import Key
from services.gateway.calls.context import Gateway
from services.gateway.oauth import clients
from services.gateway.oauth.grants import ACCESS_PREFIX, ACCESS_SEC, REFRESH_PREFIX, Grants, key_id
from services.lib.bus import Bus, Conflict
from services.lib.secrets.tokens import hash_secret
from services.lib.tools import Invalid, Refused

type ClientInfo = OAuthClientInformationFull

CODE_SEC = 300
GRANT_TYPES = ["authorization_code", "refresh_token"]


def code_redis_key(bus: Bus, code: str) -> str:
    """Names a Redis hash: `asked` is the `AuthorizationCode` without its code, and `grant` the key that it bought."""
    return bus.key("code", hash_secret(code))


@dataclass
class Provider:
    """Serves one request, which came by `base_url` with this form."""

    gateway: Gateway
    grants: Grants
    base_url: str
    form: Mapping[str, Any]
    _client_id: str = ""

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        uris = list(map(str, client_info.redirect_uris or ()))
        method = client_info.token_endpoint_auth_method or "none"
        try:
            client_info.client_id = clients.new_id(client_info.client_name or "", uris, method)
        except Invalid as error:
            raise RegistrationError("invalid_redirect_uri", str(error)) from None
        client_info.client_secret = await self._secret_of(client_info.client_id, method)
        client_info.grant_types = GRANT_TYPES

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        # A document was read at consent. From then on its client is a public one, known by that address.
        client = clients.Client("", []) if clients.is_document(client_id) else clients.from_id(client_id)
        if not client:
            return None
        self._client_id = client_id
        return OAuthClientInformationFull(
            client_id=client_id,
            client_secret=await self._secret_of(client_id, client.auth_method),
            token_endpoint_auth_method=client.auth_method,
            grant_types=GRANT_TYPES,
        )

    async def _secret_of(self, client_id: str, auth_method: str) -> str | None:
        """The secret is derived, not stored. It opens nothing without a code or a refresh token."""
        if auth_method == "none":
            return None
        redis_key = self.gateway.bus.key("client-salt")
        while not (salt := await self.gateway.bus.read("GET", redis_key)):
            step = self.gateway.bus.step()
            step.write("SET", redis_key, secrets.token_hex(32), "NX")
            await self.gateway.bus.commit(step)
        return hmac.new(salt, client_id.encode(), "sha256").hexdigest()

    async def load_authorization_code(self, client: ClientInfo, code: str) -> AuthorizationCode | None:
        stored = await self.gateway.bus.read("HGET", code_redis_key(self.gateway.bus, code), "asked")
        if not stored:
            return None
        found = AuthorizationCode.model_validate(msgspec.json.decode(stored) | {"code": code})
        return found if found.resource == self.base_url else None

    async def exchange_authorization_code(self, client: ClientInfo, code: AuthorizationCode) -> OAuthToken:
        redis_key = code_redis_key(self.gateway.bus, code.code)
        self._check_resource()
        while not (earlier := await self.gateway.bus.read("HGET", redis_key, "grant")):
            step = self.gateway.bus.step()
            try:
                parent = await self.gateway.keys.by_id(code.subject or "")
                key, access, refresh = self.grants.begin(parent, client.client_id, self.base_url, step)
            except Refused as refusal:
                raise TokenError("invalid_grant", str(refusal)) from None
            step.expect(None, "HGET", redis_key, "grant")
            step.write("HSET", redis_key, "grant", key.id)
            step.write("EXPIRE", redis_key, CODE_SEC)
            with suppress(Conflict):
                await self.gateway.bus.commit(step)
                return _tokens(key, access, refresh)
        await self.grants.end(earlier.decode())  # One of the two who had the code stole it.
        raise TokenError("invalid_grant", "This code was used before, so its tokens are revoked. Log in again.")

    async def _belongs_to(self, token: str, client_id: str) -> bool:
        found = await self.grants.find(token)
        return bool(found and (found[0].client, found[0].base_url) == (hash_secret(client_id), self.base_url))

    async def load_refresh_token(self, client: ClientInfo, token: str) -> RefreshToken | None:
        if not token.startswith(REFRESH_PREFIX) or not await self._belongs_to(token, client.client_id):
            return None
        # The pairing code fixed the grants, so whatever scope a client asks for changes nothing.
        return RefreshToken(token=token, client_id=client.client_id, scopes=str(self.form.get("scope", "")).split())

    async def exchange_refresh_token(self, client: ClientInfo, token: RefreshToken, scopes: list[str]) -> OAuthToken:
        self._check_resource()
        try:
            return _tokens(*await self.grants.refresh(token.token))
        except Refused as refusal:
            raise TokenError("invalid_grant", str(refusal)) from None

    async def load_access_token(self, token: str) -> AccessToken | None:
        """This serves only revocation, by the client that `get_client` just found."""
        if not token.startswith(ACCESS_PREFIX) or not await self._belongs_to(token, self._client_id):
            return None
        return AccessToken(token=token, client_id=self._client_id, scopes=[])

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await self.grants.end(key_id(token.token))

    def _check_resource(self) -> None:
        if not clients.names_this_bridge(str(self.form.get("resource", "")), self.base_url):
            raise TokenError("invalid_target", f"The only resource here is {self.base_url}/mcp.")


def _tokens(key: Key, access: str, refresh: str) -> OAuthToken:
    lasts = min(ACCESS_SEC, int(key.expires - time.time()))
    return OAuthToken(access_token=access, refresh_token=refresh, expires_in=lasts, scope=" ".join(key.grants) or None)
