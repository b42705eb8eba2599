"""The system calls that lead out of a sandbox's namespaces, as a filter for bubblewrap."""

import errno
import platform
import struct

# Each processor has its audit number, then socket, socketpair, clone, unshare, the kernel's keyring with userfaultfd.
CALLS = {
    "x86_64": (0xC000003E, 41, 53, 56, 272, (248, 249, 250, 323)),
    "aarch64": (0xC00000B7, 198, 199, 220, 97, (217, 218, 219, 282)),
}
# Each processor has seccomp, the calls that make a name, and those that open a file with the place of their flags.
WRITING_CALLS = {
    "x86_64": (317, (82, 83, 85, 86, 88, 133, 258, 259, 264, 265, 266, 316, 437), {2: 1, 257: 2}),
    "aarch64": (277, (33, 34, 36, 37, 38, 276, 437), {56: 2}),
}
OPENS_TO_WRITE, NEW_LISTENER, NOTIFY = 0o1103, 0x8, 0x7FC00000
IO_URING_SETUP, CLONE3, OTHER_ABI = 425, 435, 0x40000000
AF_UNIX, AF_VSOCK, SOCK_DGRAM, SOCK_RAW, CLONE_NEWUSER = 1, 40, 2, 3, 0x10000000
LOAD, AND, IF_EQUAL, IF_SET, RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
NUMBER, PROCESSOR, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24
ALLOW, FAIL = 0x7FFF0000, 0x00050000

type Instruction = tuple[int, int, int, int]


def system_call_filter(unix_sockets: bool) -> bytes:
    processor, socket, socketpair, clone, unshare, withheld = CALLS[platform.machine()]
    absent = (RETURN, 0, 0, FAIL | errno.ENOSYS)
    code = [(LOAD, 0, 0, PROCESSOR), (IF_EQUAL, 1, 0, processor), absent]
    code += [(LOAD, 0, 0, NUMBER), (IF_SET, 0, 1, OTHER_ABI), absent]
    for number in (*withheld, IO_URING_SETUP, CLONE3):  # The arguments of the last two can't be inspected.
        code += [(IF_EQUAL, 0, 1, number), absent]
    # In a namespace of its own a command would be free of the masking mounts that come later.
    code += _refuse(clone, FIRST_ARGUMENT, IF_SET, CLONE_NEWUSER)
    code += _refuse(unshare, FIRST_ARGUMENT, IF_SET, CLONE_NEWUSER)
    code += _refuse(socket, FIRST_ARGUMENT, IF_EQUAL, AF_VSOCK)
    if not unix_sockets:
        code += _refuse(socket, FIRST_ARGUMENT, IF_EQUAL, AF_UNIX)
        for kind in (SOCK_DGRAM, SOCK_RAW):  # Such a pair can send to any address.
            code += _refuse(socketpair, SECOND_ARGUMENT, IF_EQUAL, kind, mask=0xF)
    return _program(code)


def gate_filter() -> tuple[int, bytes]:
    """Returns the number of the seccomp call, and a filter that holds up every call that begins a change to a file."""
    seccomp, naming, opening = WRITING_CALLS[platform.machine()]
    code = [(LOAD, 0, 0, NUMBER)]
    for number in naming:
        code += [(IF_EQUAL, 0, 1, number), (RETURN, 0, 0, NOTIFY)]
    for number, flags in opening.items():
        code += _refuse(number, FIRST_ARGUMENT + 8 * flags, IF_SET, OPENS_TO_WRITE, answer=NOTIFY)
    code += _refuse(seccomp, SECOND_ARGUMENT, IF_SET, NEW_LISTENER)  # A command must not answer for itself.
    return seccomp, _program(code)


def _program(code: list[Instruction]) -> bytes:
    return b"".join(struct.pack("HBBI", *each) for each in [*code, (RETURN, 0, 0, ALLOW)])


def _refuse(
    number: int, argument: int, test: int, value: int, mask: int = 0xFFFFFFFF, answer: int = FAIL | errno.EPERM
) -> list[Instruction]:
    checks = [(LOAD, 0, 0, argument), (AND, 0, 0, mask), (test, 0, 1, value), (RETURN, 0, 0, answer)]
    return [(LOAD, 0, 0, NUMBER), (IF_EQUAL, 0, len(checks), number), *checks]
