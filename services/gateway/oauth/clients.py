"""OAuth clients. None is stored: a registered client's id is its own record, so registering can fill nothing."""

import base64
import secrets
from urllib.parse import SplitResult, urlsplit

import msgspec
from pydantic import AnyUrl

from services.lib.runtime.text import one_line
from services.lib.tools import Invalid

ID_PREFIX = "hwc1."
MAX_ID = 4096
MAX_NAME = 60
LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A browser handles these schemes itself, and hands them to no app.
_BARRED = {"javascript", "vbscript", "data", "blob", "file", "filesystem", "about", "view-source", "ftp", "ws", "wss"}


class Client(msgspec.Struct, array_like=True):
    name: str  # its own claim
    redirect_uris: list[str]
    auth_method: str = "none"
    salt: bytes = b""  # tells two registrations apart

    @property
    def shown_name(self) -> str:
        return one_line(self.name, MAX_NAME) or "A client without a name"


def is_document(client_id: str) -> bool:
    """Whether the id is the address of a client-ID metadata document."""
    return client_id.startswith("https://")


def new_id(name: str, redirect_uris: list[str], auth_method: str) -> str:
    for uri in redirect_uris:
        check_redirect(uri)
    client = Client(name[:MAX_NAME], redirect_uris, auth_method, secrets.token_bytes(9))
    id = ID_PREFIX + base64.urlsafe_b64encode(msgspec.msgpack.encode(client), padded=False).decode()
    if len(id) > MAX_ID:
        raise Invalid("The redirect addresses are too long together. Register fewer.")
    return id


def from_id(client_id: str) -> Client | None:
    if not client_id.startswith(ID_PREFIX) or len(client_id) > MAX_ID:
        return None
    try:
        data = base64.b64decode(client_id.removeprefix(ID_PREFIX), b"-_", padded=False, ignorechars=b"")
        return msgspec.msgpack.decode(data, type=Client)
    except ValueError, RecursionError:
        return None


def _parts(uri: str) -> SplitResult:
    """Reads it as a browser does, so that the host that the consent page names is the one that gets the code."""
    try:
        return urlsplit(str(AnyUrl(uri)))
    except ValueError:
        raise Invalid("A redirect address is not a URL.") from None


def check_redirect(uri: str) -> None:
    parts = _parts(uri)
    if parts.scheme in _BARRED or (parts.scheme == "http" and parts.hostname not in LOOPBACK):
        raise Invalid("A redirect address must be https, http on loopback, or an app's own scheme.")
    if "#" in uri or "@" in parts.netloc:
        raise Invalid("A redirect address may have neither a fragment nor a user name.")


def choose_redirect(client: Client, asked: str | None) -> str:
    """It must match exactly, but for the port on loopback, which a native client learns only as it starts."""

    def comparable(uri: str) -> SplitResult:
        parts = _parts(uri)
        return parts._replace(netloc=parts.hostname) if parts.hostname in LOOPBACK else parts

    if asked is None and len(client.redirect_uris) != 1:
        raise Invalid("The client must say which of its redirect addresses to use.")
    uri = asked or client.redirect_uris[0]
    check_redirect(uri)
    if comparable(uri) not in map(comparable, client.redirect_uris):
        raise Invalid("The client did not register that redirect address.")
    return uri


def destination(uri: str) -> str:
    """Says who gets the code, for the consent page."""
    parts = _parts(uri)
    if parts.scheme not in ("http", "https"):
        return f"the app that opens {parts.scheme}: links on this computer"
    return f"a program on this computer ({parts.netloc})" if parts.hostname in LOOPBACK else parts.netloc


def names_this_bridge(resource: str | None, base_url: str) -> bool:
    """Checks the resource indicator of RFC 8707. Older clients name none."""
    return not resource or resource.lower().rstrip("/").removesuffix("/mcp") == base_url.lower()
