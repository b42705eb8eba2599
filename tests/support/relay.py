"""Carries chosen loopback ports into a network namespace that has nothing else, over Unix sockets.

As a script, inside the namespace: relay.py FOLDER COMMAND...
"""

import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _carry(near, family, address):
    with near, socket.socket(family) as far, suppress(OSError):
        far.connect(address)
        threading.Thread(target=_pump, args=(near, far), daemon=True).start()
        _pump(far, near)


def forward(listener, family, address):
    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=_carry, args=(listener.accept()[0], family, address), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener


def export(folder, port):
    listener = socket.create_server(str(Path(folder, str(port))), family=socket.AF_UNIX)
    return forward(listener, socket.AF_INET, ("127.0.0.1", port))


if __name__ == "__main__":
    for path in Path(sys.argv[1]).iterdir():
        forward(socket.create_server(("127.0.0.1", int(path.name))), socket.AF_UNIX, str(path))
    sys.exit(subprocess.call(sys.argv[2:]))
