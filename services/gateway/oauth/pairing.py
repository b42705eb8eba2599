"""Pairing codes: how the owner says yes on a consent page that anybody can open."""

import secrets
import time

from bus_schema.oauth import ClientInvited, InviteClient
from services.gateway.calls.context import Gateway
from services.gateway.calls.public_addresses import is_temporary, local_url, public_url
from services.lib.bus import Bus, Delivery
from services.lib.secrets.tokens import hash_secret

PAIRING_SEC = 600
# 80 bits can't be guessed at any rate, so a right code may always pass, and wrong ones never lock the owner out.
_GROUPS = 4
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_LOOKALIKES = str.maketrans("OIL", "011")


def new_code() -> str:
    return "-".join("".join(secrets.choice(_ALPHABET) for _ in range(4)) for _ in range(_GROUPS))


def pairing_redis_key(bus: Bus, typed: str) -> str:
    """Names the Redis key that holds the id of this code's key, however the code was typed."""
    code = "".join(filter(str.isalnum, typed.upper())).translate(_LOOKALIKES)
    return bus.key("pairing", hash_secret(code))


async def is_pairing(bus: Bus) -> bool:
    """Whether the owner made a code lately. Limits on keyless callers then give way, as one may be the owner."""
    return bool(await bus.read("EXISTS", bus.key("pairing")))


def install(gateway: Gateway) -> None:
    async def invite(request: InviteClient, call: Delivery) -> ClientInvited:
        if request.key.parent:
            await gateway.keys.load(request.key.parent)
        made = gateway.keys.create(request.key, call.caller, call.step)
        invited = ClientInvited(made.key, made.secret, local_url(gateway), public_url(gateway), is_temporary(gateway))
        if request.public and invited.public_url:
            gateway.usage.note_address(made.key.id, invited.public_url, call.step)
        if request.pairing:
            invited.pairing_code = new_code()
            invited.pairing_expires = time.time() + PAIRING_SEC
            call.step.write("SET", pairing_redis_key(gateway.bus, invited.pairing_code), made.key.id, "EX", PAIRING_SEC)
            call.step.write("SET", gateway.bus.key("pairing"), 1, "EX", PAIRING_SEC)
        return invited

    gateway.toolbox.on(InviteClient, invite)
