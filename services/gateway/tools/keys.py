"""Making, listing and revoking keys: for the owner by typed request, and for a key with the `keys` grant by tool."""

import asyncio
from functools import partial
from typing import Annotated

from bus_schema.bundle import Bundle, pack_bundle
from bus_schema.keys import CheckKey, CreateKey, Key, KeyCreated, KeyList, ListKeys, RevokeKey
from services.gateway.calls.context import Gateway
from services.gateway.calls.public_addresses import is_temporary, local_url, public_url
from services.lib.bus import Delivery
from services.lib.config.loopback import is_loopback
from services.lib.releases.store import pinned_key
from services.lib.runtime.text import moment
from services.lib.tools import Args, NotFound, Part, about, bind, tool


class NewKey(Args):
    label: str
    allow: Annotated[tuple[str, ...], about("Grants, no wider than yours; default chat")] = ("chat",)
    machines: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    enable_shell: Annotated[bool, about("The machine that logs in may offer its shell")] = False
    enable_files: Annotated[bool, about("The machine that logs in may offer its files")] = False
    ttl_days: float | None = None


@tool("keys")
async def create_key(args: NewKey, call: Delivery, gateway: Gateway) -> KeyCreated:
    """Makes a key narrower than yours, with a login line for another machine. Use it only when the owner asks."""
    offers = tuple(name for name, on in (("shell", args.enable_shell), ("files", args.enable_files)) if on)
    asked = CreateKey(
        args.label, args.allow, args.machines, args.roots, args.tools, offers, args.ttl_days, call.caller.key
    )
    return await _create(gateway, asked, call)


@tool("keys", read_only=True)
async def list_keys(args: Args, call: Delivery, gateway: Gateway) -> str:
    """Lists the live keys that descend from yours."""
    lines = [
        f"{key.id} {key.label}: {','.join(key.grants)}; expires {moment(key.expires)}"
        for key in _descendants(gateway, call)
        if not key.revoked
    ]
    return "\n".join(lines) or "No live key descends from yours."


class EndKey(Args):
    id: str


@tool("keys", destructive=True, idempotent=True)
async def revoke_key(args: EndKey, call: Delivery, gateway: Gateway) -> str:
    """Revokes a key that descends from yours, and all of its own."""
    if args.id not in [key.id for key in _descendants(gateway, call)]:
        raise NotFound(f"No key {args.id[:40]!r} descends from yours. See list_keys.")
    ended = gateway.keys.revoke(args.id, call.caller, call.step)
    return f"Revoked {', '.join(key.id for key in ended)}." if ended else f"{args.id} had already ended."


def _descendants(gateway: Gateway, call: Delivery) -> list[Key]:
    return gateway.keys.family(gateway.keys.get(call.caller.key))[1:]


async def _create(gateway: Gateway, asked: CreateKey, call: Delivery) -> KeyCreated:
    if asked.parent:
        await gateway.keys.load(asked.parent)
    made = gateway.keys.create(asked, call.caller, call.step)
    key = made.key
    url = public_url(gateway) or local_url(gateway)
    made.bundle = pack_bundle(Bundle(url, made.secret, key.label, key.expires, key.offers, pinned_key()))
    if key.offers:
        made.warnings = address_warnings(url, is_temporary(gateway))
        if public_url(gateway):
            gateway.usage.note_address(key.id, url, call.step)
    return made


def address_warnings(url: str, temporary: bool) -> list[str]:
    if temporary:
        return [
            f"The bundle names {url}, a quick tunnel's address, which changes when the bridge restarts. "
            "The machine must then log in again; gateway.public_url gives an address that lasts."
        ]
    if is_loopback(url):
        return [
            f"The bundle names {url}, which only this machine reaches (loopback). For another machine, start with "
            "`hawser up --public` or set gateway.public_url; or give `hawser login` the address with --gateway."
        ]
    if url.startswith("http:"):
        return [f"{url} is not encrypted, so `hawser login` needs --trust-network."]
    return []


def install(gateway: Gateway) -> None:
    keys = gateway.keys

    async def revoke(request: RevokeKey, call: Delivery) -> KeyList:
        await keys.load()
        named = [key.id for key in keys.all() if key.label == request.id and not keys.why_ended(key.id)]
        if named and request.id not in keys:  # Labels need not be unique, so the owner picks.
            raise NotFound(f"{request.id!r} is a label. Give the key's id: {', '.join(named[:10])}.")
        return KeyList(keys.revoke(request.id, call.caller, call.step))

    async def list_all(request: ListKeys, call: Delivery) -> KeyList:
        await keys.load()
        listed = [key for key in keys.all() if request.include_revoked or not keys.why_ended(key.id)]
        uses = await asyncio.gather(*(gateway.usage.of(key.id) for key in listed))
        return KeyList(listed, {key.id: use for key, use in zip(listed, uses, strict=True)})

    async def check(request: CheckKey, call: Delivery) -> KeyList:
        return KeyList([await keys.by_hash(request.hash)])

    gateway.toolbox.put("keys", Part(bind(gateway, create_key, list_keys, revoke_key)))
    gateway.toolbox.on(CreateKey, partial(_create, gateway))
    gateway.toolbox.on(RevokeKey, revoke)
    gateway.toolbox.on(ListKeys, list_all)
    gateway.toolbox.on(CheckKey, check)
