"""The system calls that lead out of a sandbox's namespaces, as a filter for bubblewrap."""

import errno
import platform
import struct

# By processor: its audit number, then socket, socketpair, clone, unshare, and the three calls of the kernel's keyring.
CALLS = {
    "x86_64": (0xC000003E, 41, 53, 56, 272, (248, 249, 250)),
    "aarch64": (0xC00000B7, 198, 199, 220, 97, (217, 218, 219)),
}
IO_URING_SETUP, CLONE3, OTHER_ABI = 425, 435, 0x40000000
AF_UNIX, AF_VSOCK, SOCK_DGRAM, SOCK_RAW, CLONE_NEWUSER = 1, 40, 2, 3, 0x10000000
LOAD, AND, IF_EQUAL, IF_SET, RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
NUMBER, PROCESSOR, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24
ALLOW, FAIL = 0x7FFF0000, 0x00050000

Step = tuple[int, int, int, int]


def system_call_filter(unix_sockets: bool) -> bytes:
    processor, socket, socketpair, clone, unshare, keyring = CALLS[platform.machine()]
    absent = (RETURN, 0, 0, FAIL | errno.ENOSYS)
    steps = [(LOAD, 0, 0, PROCESSOR), (IF_EQUAL, 1, 0, processor), absent]
    steps += [(LOAD, 0, 0, NUMBER), (IF_SET, 0, 1, OTHER_ABI), absent]
    for number in (*keyring, IO_URING_SETUP, CLONE3):  # The arguments of the last two can't be inspected.
        steps += [(IF_EQUAL, 0, 1, number), absent]
    # In a namespace of its own a command would be free of the covers that come later.
    steps += _refuse(clone, FIRST_ARGUMENT, IF_SET, CLONE_NEWUSER)
    steps += _refuse(unshare, FIRST_ARGUMENT, IF_SET, CLONE_NEWUSER)
    steps += _refuse(socket, FIRST_ARGUMENT, IF_EQUAL, AF_VSOCK)
    if not unix_sockets:
        steps += _refuse(socket, FIRST_ARGUMENT, IF_EQUAL, AF_UNIX)
        for kind in (SOCK_DGRAM, SOCK_RAW):  # Such a pair can send to any address.
            steps += _refuse(socketpair, SECOND_ARGUMENT, IF_EQUAL, kind, mask=0xF)
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, (RETURN, 0, 0, ALLOW)])


def _refuse(number: int, argument: int, test: int, value: int, mask: int = 0xFFFFFFFF) -> list[Step]:
    checks = [(LOAD, 0, 0, argument), (AND, 0, 0, mask), (test, 0, 1, value), (RETURN, 0, 0, FAIL | errno.EPERM)]
    return [(LOAD, 0, 0, NUMBER), (IF_EQUAL, 0, len(checks), number), *checks]
