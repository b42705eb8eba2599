"""A bundle: the one word that lets a machine log in."""

import base64
import binascii
import re

import msgspec

BUNDLE_VERSION = 1
MAX_BUNDLE = 8192
_PREFIX = "hwb_"


class Bundle(msgspec.Struct, array_like=True):
    """`label`, `expires` and `offers` are for display: the bridge's record of the key decides."""

    gateway: str
    key: str
    label: str
    expires: float
    offers: tuple[str, ...] = ()
    release_key: str = ""  # the public key that updates must be signed with


def pack_bundle(bundle: Bundle) -> str:
    data = bytes([BUNDLE_VERSION]) + msgspec.msgpack.encode(bundle)
    return _PREFIX + base64.urlsafe_b64encode(data + _checksum(data)).decode().rstrip("=")


def unpack_bundle(text: str) -> Bundle:
    """Takes it as people paste it: wrapped over lines, in quotes, or with the command before it."""
    found = re.search(rf"{_PREFIX}([\w-]+)", "".join(text[:MAX_BUNDLE].split()), re.ASCII)
    if not found:
        raise ValueError(f"A bundle starts with {_PREFIX}. Make one on the bridge with `hawser key create`.")
    damaged = ValueError("This bundle is cut short or mistyped. Copy the whole line again.")
    try:
        data = base64.urlsafe_b64decode(found[1] + "==")
    except binascii.Error:
        raise damaged from None
    data, checksum = data[:-4], data[-4:]
    if not data or _checksum(data) != checksum:
        raise damaged
    if data[0] > BUNDLE_VERSION:
        raise ValueError("This bundle is from a newer Hawser. Update Hawser here, then log in again.")
    try:
        return msgspec.msgpack.decode(data[1:], type=Bundle)
    except ValueError, RecursionError:
        raise damaged from None


def _checksum(data: bytes) -> bytes:
    return binascii.crc32(data).to_bytes(4)
