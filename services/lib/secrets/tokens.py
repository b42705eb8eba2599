"""Keys as text: made at random, and kept only as a hash."""

import hashlib
import secrets


def new_secret() -> str:
    return f"hwk_{secrets.token_hex(20)}"


def hash_secret(secret: str) -> str:
    """A fast hash is enough, since a key has 160 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def bearer(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
