"""Redis writes every reply to its log on disk, so one that holds a new key travels sealed to the process that asked."""

import functools
import os
from typing import TYPE_CHECKING

from bus_schema.base import Message
from bus_schema.codec import decode_message, encode
from bus_schema.keys import Sealed

if TYPE_CHECKING:
    from nacl.public import PrivateKey


@functools.cache
def _private_key(process: int) -> PrivateKey:
    from nacl.public import PrivateKey

    return PrivateKey.generate()


def own_seal() -> bytes:
    """What others seal with. Only this process can open that, and never stores the means."""
    return bytes(_private_key(os.getpid()).public_key)


def seal(message: Message, to: bytes) -> Sealed:
    from nacl.public import PublicKey, SealedBox

    return Sealed(SealedBox(PublicKey(to)).encrypt(encode(message)))


def unseal(sealed: Sealed) -> Message:
    from nacl.public import SealedBox

    return decode_message(SealedBox(_private_key(os.getpid())).decrypt(sealed.data))
