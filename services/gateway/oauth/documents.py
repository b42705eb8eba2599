"""Client-ID metadata documents."""

from services.gateway.context import Gateway
from services.gateway.oauth.clients import Client
from services.toolkit import Invalid


class Documents:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def client(self, url: str) -> Client:
        raise Invalid("This bridge does not read client-ID metadata documents. The client must register.")
