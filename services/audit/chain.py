"""The format of the files: each line names the hash of the one before, and the last of each batch is signed."""

import hashlib
from collections.abc import Sequence

import msgspec
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from bus_schema.audit import AuditRecord
from services.lib.config.home import home_secret
from services.lib.tools import Failed

HEAD_VERSION = 1
HEAD_BYTES = 511
"""The head has one size, and fits a disk sector, so it is overwritten in place: whole, and on a full disk too."""

_SIGNATURE = b',"sig":"'
_SIGNED_END = len(_SIGNATURE) + 128 + len(b'"}')
_encode = msgspec.json.Encoder().encode


class LineHeader(msgspec.Struct):
    """The fields that give a line its place in the chain."""

    seq: int
    prev: str
    entry: str
    time: float


class Head(msgspec.Struct, frozen=True):
    """Where the chain begins and ends. It is kept outside the lines, so that cutting them off shows."""

    version: int = HEAD_VERSION
    first: int = 1  # lines before this one were removed under `audit.keep_days`
    seq: int = 0
    hash: str = "0" * 32
    entry: str = "0-0"


def signing_key() -> SigningKey:
    return SigningKey(hashlib.sha256(home_secret("audit").encode()).digest())


def line_hash(line: bytes) -> str:
    """`line` comes without its newline."""
    return hashlib.sha256(line).hexdigest()[:32]


def line_prefix(seq: int, prev: str) -> bytes:
    return b'{"seq":%d,"prev":"%s",' % (seq, prev.encode())


def sign(line: bytes, key: SigningKey) -> bytes:
    return b'%s%s%s"}' % (line[:-1], _SIGNATURE, key.sign(line).signature.hex().encode())


def is_signed(line: bytes, key: VerifyKey) -> bool:
    body, end = line[:-_SIGNED_END], line[-_SIGNED_END:]
    try:
        signature = bytes.fromhex(end[len(_SIGNATURE) : -2].decode())
        key.verify(body + b"}", signature)
    except CryptoError, ValueError:
        return False
    return end == b'%s%s"}' % (_SIGNATURE, signature.hex().encode())


def extend(head: Head, entries: Sequence[tuple[str, AuditRecord]], key: SigningKey) -> tuple[bytes, Head]:
    """Returns the lines that follow `head`, and the head after them."""
    lines = []
    prev = head.hash
    last = head.seq + len(entries)
    for seq, (entry, record) in enumerate(entries, head.seq + 1):
        line = b'%s"entry":"%s",%s' % (line_prefix(seq, prev), entry.encode(), _encode(record)[1:])
        lines.append(sign(line, key) if seq == last else line)
        prev = line_hash(lines[-1])
    return b"\n".join(lines) + b"\n", Head(first=head.first, seq=last, hash=prev, entry=entries[-1][0])


def header_of(line: bytes) -> LineHeader | None:
    try:
        return msgspec.json.decode(line, type=LineHeader)
    except ValueError, RecursionError:
        return None


def sign_head(head: Head, key: SigningKey) -> bytes:
    return sign(_encode(head), key).ljust(HEAD_BYTES) + b"\n"


def verify_head(data: bytes, key: VerifyKey) -> Head | None:
    """Returns None unless this key signed it."""
    if not is_signed(data.strip(), key):
        return None
    try:
        head = msgspec.json.decode(data, type=Head)
    except ValueError:
        return None
    if head.version > HEAD_VERSION:
        raise Failed(f"The audit files have version {head.version}, and this Hawser reads {HEAD_VERSION}. Upgrade it.")
    return head if b'"hash"' in data[:100] else None  # A signed line of a file is no head.
