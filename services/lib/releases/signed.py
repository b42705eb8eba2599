"""A release: a wheel and its dependencies' hashes, under one Ed25519 signature."""

import base64
import re

import msgspec
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from services.lib.releases.installed import VERSION_FORM
from services.lib.tools import Invalid, Refused

MAX_RELEASE = 32 << 20
_STAMP = b"hawser release 1\n"
_PUBLIC = "hwp_"
_PRIVATE = "hwk_"  # Logs hide whatever starts like a key.


class Release(msgspec.Struct):
    version: str
    wheel: bytes
    requirements: str  # with hashes


def new_private_key() -> str:
    return _PRIVATE + base64.urlsafe_b64encode(bytes(SigningKey.generate()), padded=False).decode()


def public_key(private: str) -> str:
    return _PUBLIC + base64.urlsafe_b64encode(bytes(_signing_key(private).verify_key), padded=False).decode()


def sign(release: Release, private: str) -> bytes:
    body = msgspec.msgpack.encode(release)
    return _STAMP + _signing_key(private).sign(_STAMP + body).signature + body


def verify(data: bytes, public: str) -> Release:
    """Nothing in it is read before its signature is found good."""
    if len(data) > MAX_RELEASE:
        raise Refused(f"The release is over {MAX_RELEASE >> 20} MiB.")
    if not data.startswith(_STAMP[:-2]):
        raise Refused("The release is unsigned.")
    if not data.startswith(_STAMP):
        raise Refused("The release has a newer format. Run the installer again.")
    signature, body = data[len(_STAMP) :][:64], data[len(_STAMP) + 64 :]
    try:
        parse_public_key(public).verify(_STAMP + body, signature)
        release = msgspec.msgpack.decode(body, type=Release)
    except CryptoError, ValueError:
        raise Refused("The release's signature is wrong: it was changed, or signed with another key.") from None
    if not VERSION_FORM.fullmatch(release.version):
        raise Refused("The release's version is not of the form 1.2.3.")
    return release


def _bytes(text: str, prefix: str, what: str) -> bytes:
    if not (found := re.fullmatch(rf"{prefix}([\w-]{{43}})", text.strip(), re.ASCII)):
        raise Invalid(f"That is not a {what} release key, which starts with {prefix}. See `hawser release keygen`.")
    return base64.urlsafe_b64decode(found[1] + "=")


def _signing_key(private: str) -> SigningKey:
    return SigningKey(_bytes(private, _PRIVATE, "private"))


def parse_public_key(public: str) -> VerifyKey:
    return VerifyKey(_bytes(public, _PUBLIC, "public"))
