"""Adds mounts to the running sandbox whose first process is the argument, and prints the paths that it missed.

It works from inside the sandbox's view, so a path that a command swaps meanwhile can't bring in anything new.
"""

import ctypes
import fcntl
import marshal
import os
import stat
import struct
import sys

assert sys.platform == "linux"

OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
NS_GET_USERNS = 0xB701
CLONE, EMPTY_PATH, RECURSIVE, FROM_AND_TO_DESCRIPTORS, READ_ONLY = 0x1, 0x1000, 0x8000, 0x44, 0x1
DETACH, NO_FOLLOW = 0x2, 0x8
UNMOUNT = -1  # in place of an inode

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def mount(source: int, target: int, read_only: bool) -> None:
    tree = checked(libc.syscall(OPEN_TREE, source, b"", CLONE | EMPTY_PATH | RECURSIVE))
    if read_only:
        flags = struct.pack("QQQQ", READ_ONLY, 0, 0, 0)
        checked(libc.syscall(MOUNT_SETATTR, tree, b"", EMPTY_PATH | RECURSIVE, flags, ctypes.c_size_t(len(flags))))
    checked(libc.syscall(MOVE_MOUNT, tree, b"", target, b"", FROM_AND_TO_DESCRIPTORS))
    os.close(tree)


def unmount(path: str, mask: str) -> bool:
    """No command can rename a mount point, so within its folder the name keeps meaning this mask."""
    folder, name = os.path.split(path)
    os.chdir(folder)
    return os.path.samestat(os.lstat(name), os.stat(mask)) and not libc.umount2(os.fsencode(name), DETACH | NO_FOLLOW)


def guard(path: str, inode: int, mask: str, read_only: bool) -> bool:
    if inode == UNMOUNT:
        return unmount(path, mask)
    target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        found = os.fstat(target)
        frozen = os.fstatvfs(target).f_flag & os.ST_RDONLY
        if found.st_ino != inode:
            # A masked copy of a file such as `.mcp.json` keeps it read-only too.
            is_covered = (
                os.path.samestat(found, os.stat(mask)) if mask else bool(frozen and stat.S_ISREG(found.st_mode))
            )
            return is_covered or bool(frozen and not stat.S_IMODE(found.st_mode) & 0o666)  # It has a mask already.
        if mask:
            source = os.open(mask, os.O_PATH)
            mount(source, target, True)
            os.close(source)
        elif not frozen:
            mount(target, target, read_only)
        return True
    finally:
        os.close(target)


def main() -> None:
    mounts = marshal.loads(sys.stdin.buffer.read())
    namespace = os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY)
    checked(libc.setns(fcntl.ioctl(namespace, NS_GET_USERNS), 0))
    checked(libc.setns(namespace, 0))
    for path, *how in mounts:
        try:
            if guard(path, *how):
                continue
        except FileNotFoundError, NotADirectoryError:
            pass
        sys.stdout.buffer.write(os.fsencode(path) + b"\0")


if __name__ == "__main__":
    main()
