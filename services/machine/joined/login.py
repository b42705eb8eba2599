"""This machine's login to a bridge elsewhere."""

import re
import socket
from urllib.parse import urlsplit

import msgspec

from bus_schema.link import LINK_PATH, MACHINE_NAME
from bus_schema.streams import LOCAL
from services.lib.config.home import home_dir, write_private
from services.lib.config.loopback import is_loopback
from services.lib.net.gateway_client import LOGIN_FILE, LOGIN_VERSION, GatewayClient, GatewayError, saved_login
from services.lib.tools import Invalid, Refused

DEFAULT_ROOT = "~/hawser-transfer"
DEFAULTS = {"files": {"roots": [DEFAULT_ROOT]}, "shell": {"mode": "ask"}}
"""A joined machine's settings differ from a bridge's in these."""
ASK_SEC = 15
HOW_TO_JOIN = (
    "On the bridge, run `hawser key create --label NAME --enable-shell --enable-files`, "
    "then run here the `hawser login` line that it prints."
)


class Login(msgspec.Struct):
    gateway: str
    key: str
    label: str = ""
    offers: tuple[str, ...] = ()  # what the bridge's record said when this machine logged in
    release_key: str = ""
    trusted_network: bool = False
    version: int = LOGIN_VERSION

    def client(self) -> GatewayClient:
        return GatewayClient(self.gateway, self.key, ASK_SEC)

    def save(self) -> None:
        write_private(home_dir() / LOGIN_FILE, msgspec.json.encode(self))


def serving_login() -> Login:
    """Returns the login, if a daemon can serve with it."""
    if not (saved := saved_login()):
        raise Refused(f"This machine has not logged in to a bridge. {HOW_TO_JOIN}")
    try:
        login = msgspec.convert(saved, Login)
    except msgspec.ValidationError:
        raise Invalid(f"{home_dir() / LOGIN_FILE} is damaged. Run `hawser login` again.") from None
    if not login.offers:
        raise Refused(f"This login lets the machine offer neither its shell nor its files. {HOW_TO_JOIN}")
    return login


def check_address(url: str, trusted_network: bool) -> None:
    try:
        parts = urlsplit(url)
        good = parts.scheme in ("http", "https", "ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        good = False
    if not good or not re.fullmatch(r"[!-~]+", url) or "@" in parts.netloc:
        raise Invalid(f"{url[:200]!r} is not an address such as https://bridge.example.com or http://10.0.0.5:8080.")
    if parts.scheme in ("http", "ws") and not is_loopback(url) and not trusted_network:
        raise Refused(
            f"{url} is not encrypted: anyone on the way could take the key and send commands. "
            "Use an https address, or add --trust-network if the network is yours alone, as a VPN is."
        )


def no_answer(gateway: str, error: GatewayError) -> str:
    """Says what to try when a login finds nobody at the bridge's address."""
    if is_loopback(gateway):
        return (
            f"Nothing answers at {gateway}, which is this machine itself. If the bridge is elsewhere, give its address "
            "with `hawser login --gateway URL`, or make a new bundle there after `hawser tunnel start`."
        )
    return (
        f"No answer from {gateway} ({error.__context__}). Check that the bridge is up, and listens beyond loopback "
        "(`hawser up --host`). If its address has changed, give the new one with `hawser login --gateway URL`."
    )


def hub_address(gateway: str, url: str, port: int) -> str:
    """Returns where to dial, given what the gateway says of the hub."""
    parts = urlsplit(gateway)
    if not url and parts.scheme == "https":  # The hub speaks no TLS, so the proxy in front must route its path.
        url = gateway
    elif not url:
        url = f"ws://{re.sub(r':[0-9]*$', '', parts.netloc)}:{port}"
    return re.sub("^http", "ws", url).rstrip("/").removesuffix(LINK_PATH) + LINK_PATH


def find_hub(login: Login) -> str:
    try:
        answer = login.client().rest("GET", "/api/hub")
        return hub_address(login.gateway, str(answer["url"]), int(answer["port"]))
    except ValueError, KeyError, TypeError:
        raise GatewayError(f"What answers at {login.gateway} is not the bridge.") from None


def machine_name(asked: str | None, label: str) -> str:
    """Returns the name that was asked for, or else one made from the key's label or the host's name."""
    if asked is not None:
        if asked.lower() == LOCAL or not MACHINE_NAME.fullmatch(asked.lower()):
            raise Invalid("A machine's name is 1 to 40 letters, digits, dots, dashes or underscores, and not 'local'.")
        return asked.lower()
    candidates = (label, socket.gethostname().partition(".")[0], "machine")
    names = (re.sub(r"[^a-z0-9._-]+", "-", each.lower()).strip("._-")[:40] for each in candidates)
    return next(name for name in names if name not in ("", LOCAL))
