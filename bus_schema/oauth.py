"""Connecting a client: a key, the addresses to give it, and a pairing code for OAuth. The gateway serves this."""

from typing import ClassVar

from bus_schema.base import Request
from bus_schema.keys import CreateKey, Key, Secret


class ClientInvited(Secret):
    key: Key
    secret: str
    local_url: str
    public_url: str = ""  # empty where the bridge has none
    temporary: bool = False  # `public_url` is a quick tunnel's
    pairing_code: str = ""  # passes the consent page once; the tokens become a child of `key`
    pairing_expires: float = 0

    def summary(self) -> str:
        return self.key.id


class InviteClient(Request[ClientInvited]):
    sealed_reply: ClassVar[bool] = True

    key: CreateKey
    pairing: bool = False
    public: bool = False  # the client will use the public address
