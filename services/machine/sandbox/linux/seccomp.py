"""The system calls that lead out of a sandbox's namespaces, as a filter for bubblewrap."""
# ruff: noqa: E402

import errno
import platform
import struct
import sys
from functools import cache

assert sys.platform == "linux"

from services.machine.sandbox.inside.gate import OPENS_TO_WRITE, Seccomp

# Each processor has its audit number, then socket, socketpair, clone, unshare, the kernel's keyring with userfaultfd.
CALLS = {
    "x86_64": (0xC000003E, 41, 53, 56, 272, (248, 249, 250, 323)),
    "aarch64": (0xC00000B7, 198, 199, 220, 97, (217, 218, 219, 282)),
}
SECCOMP = {"x86_64": 317, "aarch64": 277}
# Each call that begins a change to a file has its numbers on x86_64 and aarch64, and the paths that it names. Each has
# the places of its folder's descriptor and of its text, and its kind in `fs.write_log`.
# Two more are logged as "n": "f" follows a link, and "s" makes one.
WRITING_CALLS = {
    "open": (2, None, [(-1, 0, b"w")]),
    "openat": (257, 56, [(0, 1, b"w")]),
    "openat2": (437, 437, [(0, 1, b"w")]),
    "creat": (85, None, [(-1, 0, b"w")]),
    "truncate": (76, 45, [(-1, 0, b"f")]),
    "rename": (82, None, [(-1, 0, b"m"), (-1, 1, b"m")]),
    "renameat": (264, 38, [(0, 1, b"m"), (2, 3, b"m")]),
    "renameat2": (316, 276, [(0, 1, b"m"), (2, 3, b"m")]),
    "link": (86, None, [(-1, 1, b"n")]),
    "linkat": (265, 37, [(2, 3, b"n")]),
    "symlink": (88, None, [(-1, 1, b"s")]),
    "symlinkat": (266, 36, [(1, 2, b"s")]),
    "mkdir": (83, None, [(-1, 0, b"n")]),
    "mkdirat": (258, 34, [(0, 1, b"n")]),
    "mknod": (133, None, [(-1, 0, b"n")]),
    "mknodat": (259, 33, [(0, 1, b"n")]),
    "unlink": (87, None, [(-1, 0, b"n")]),
    "unlinkat": (263, 35, [(0, 1, b"n")]),
    "rmdir": (84, None, [(-1, 0, b"n")]),
    "chmod": (90, None, [(-1, 0, b"f")]),
    "fchmodat": (268, 53, [(0, 1, b"f")]),
    "fchmodat2": (452, 452, [(0, 1, b"f")]),
}
OPEN_FLAGS = {"open": 1, "openat": 2}  # These count only if the flags, in this place, say so.
GITS_CALLS = {
    "open": (b"open", 1),
    "openat": (b"open", 2),
    "unlink": (b"unlink", 0),
    "unlinkat": (b"unlinkat", 2),
    "rmdir": (b"rmdir", 0),
    **dict.fromkeys(("mkdir", "mkdirat"), (b"mkdir", 0)),
    **dict.fromkeys(("rename", "renameat", "renameat2"), (b"rename", 0)),
}
"""Git changes files by these. Each has its kind in `git_requests`, and the place of its flags."""
NEW_LISTENER, NOTIFY = 0x8, 0x7FC00000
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


@cache
def gate_filter() -> Seccomp:
    """Returns the number of the seccomp call, a filter that holds up the writing calls, and the paths of each."""
    seccomp = SECCOMP[platform.machine()]
    code: list[Instruction] = []
    paths_by_number = {}
    for name, (on_x86, on_arm, paths) in WRITING_CALLS.items():
        if number := on_x86 if platform.machine() == "x86_64" else on_arm:
            paths_by_number[number] = paths
            if name in OPEN_FLAGS:
                code += _refuse(number, FIRST_ARGUMENT + 8 * OPEN_FLAGS[name], IF_SET, OPENS_TO_WRITE, answer=NOTIFY)
            else:
                code += [(LOAD, 0, 0, NUMBER), (IF_EQUAL, 0, 1, number), (RETURN, 0, 0, NOTIFY)]
    code += _refuse(seccomp, SECOND_ARGUMENT, IF_SET, NEW_LISTENER)  # A command must not answer for itself.
    return seccomp, _program(code), paths_by_number


def gits_calls() -> dict[int, tuple[bytes, int]]:
    at = 0 if platform.machine() == "x86_64" else 1
    numbered = ((WRITING_CALLS[name][at], call) for name, call in GITS_CALLS.items())
    return {number: call for number, call in numbered if isinstance(number, int)}


def _program(code: list[Instruction]) -> bytes:
    return b"".join(struct.pack("HBBI", *each) for each in [*code, (RETURN, 0, 0, ALLOW)])


def _refuse(
    number: int, argument: int, test: int, value: int, mask: int = 0xFFFFFFFF, answer: int = FAIL | errno.EPERM
) -> list[Instruction]:
    checks = [(LOAD, 0, 0, argument), (AND, 0, 0, mask), (test, 0, 1, value), (RETURN, 0, 0, answer)]
    return [(LOAD, 0, 0, NUMBER), (IF_EQUAL, 0, len(checks), number), *checks]
