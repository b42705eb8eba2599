"""Stands in for gpg and ssh-keygen in a sandbox. The daemon signs a commit, and all else goes to the real program."""

import glob
import marshal
import os
import socket
import subprocess
import sys

assert sys.platform != "win32"

OWNERS_KEY = "hawser"


def ask_daemon(folder: str, commit: bytes) -> tuple[bytes, bytes]:
    argv = ["git", "rev-parse", "--git-common-dir"]
    git_dir = os.path.realpath(subprocess.run(argv, capture_output=True).stdout.removesuffix(b"\n"))
    for path in glob.glob(f"{folder}/signer-*"):
        try:
            with socket.socket(socket.AF_UNIX) as daemon:
                daemon.connect(path)
                daemon.sendall(git_dir + b"\0" + commit)
                daemon.shutdown(socket.SHUT_WR)
                answer: tuple[bytes, bytes] = marshal.load(daemon.makefile("rb"))
                return answer
        except OSError, EOFError:
            continue  # Its sandbox has been closed.
    return b"", b"the signer can't be reached"


def main(folder: str, words: list[str]) -> None:
    is_ssh = words[:1] == ["-Y"]
    if OWNERS_KEY not in words:
        program = "ssh-keygen" if is_ssh else "gpg"
        os.execvp(program, [program, *words])
    with open(words[-1] if is_ssh else 0, "rb") as file:
        signature, status = ask_daemon(folder, file.read())
    if not signature:
        sys.exit(f"Not signed: {status.decode()}. Ask the owner, or go without a signature and tell them.")
    with open(f"{words[-1]}.sig" if is_ssh else 1, "wb") as output:
        output.write(signature)
    sys.stderr.buffer.write(status)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
