"""Redis writes every reply to its log on disk, so one that holds a new key travels sealed to the process that asked."""

import functools
import os

lazy from nacl.public import PrivateKey, PublicKey, SealedBox

from bus_schema.base import Message
from bus_schema.codec import decode_message, encode
from bus_schema.keys import Sealed


@functools.cache
def _private_key(pid: int) -> PrivateKey:
    """The cache goes by process id, so that a forked process makes a key of its own."""
    return PrivateKey.generate()


def own_seal() -> bytes:
    """Returns the public key that others seal with. The private key never leaves this process's memory."""
    return bytes(_private_key(os.getpid()).public_key)


def seal(message: Message, to: bytes) -> Sealed:
    return Sealed(SealedBox(PublicKey(to)).encrypt(encode(message)))


def unseal(sealed: Sealed) -> Message:
    return decode_message(SealedBox(_private_key(os.getpid())).decrypt(sealed.data))
