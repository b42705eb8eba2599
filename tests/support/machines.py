"""A machine that joins a bridge as a laptop would, and a line between them that can be cut."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from tests.support.bridge import HAWSER
from tests.support.system import free_port, wait_until

UNASKED = {"shell": {"mode": "auto"}}
"""Settings under which a joined machine runs commands as the bridge's own does."""


class JoinedMachine:
    """`with JoinedMachine(bridge, folder).join() as laptop`, then `bridge.call(tool, machine=laptop.name)`.

    `base` gets the folders `user` (HOME) and `hawser` (HAWSER_HOME). `root` is its default root.
    """

    def __init__(self, bridge, base, name="laptop", settings=None, env=None):
        self.bridge, self.base, self.name = bridge, Path(base).resolve(), name
        self.user, self.home = self.base / "user", self.base / "hawser"
        self.root = self.user / "hawser-transfer"
        for folder in (self.root, self.home):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.user),
            "HAWSER_HOME": str(self.home),
        } | (env or {})
        self.command = [HAWSER]
        self.process = self.key = None
        if settings:
            self.configure(settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def configure(self, settings):
        draft = self.home / "config.draft"
        draft.write_text(yaml.safe_dump(settings))
        draft.replace(self.home / "config.yaml")

    def cli(self, *words, check=True, **options):
        options = {"cwd": self.user, "env": self.env, "timeout": 120} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([*self.command, *map(str, words)], capture_output=True, text=True, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def login(self, *flags, offers=("shell", "files"), allow="chat"):
        self.key = self.bridge.key(*(f"--enable-{each}" for each in offers), label=self.name, allow=allow)
        self.cli("login", self.key["bundle"], *flags)
        return self

    def join(self, *flags):
        """Logs in, if it has not, and starts the daemon with these flags."""
        if not self.key:
            self.login()
        self.launch(*flags)
        try:
            wait_until(lambda: self.connected or self.process.poll() is not None, 90, self.log)
            assert self.process.poll() is None, self.log()
            wait_until(self.is_routed, 60, self.log)
        except BaseException:
            self.stop()
            raise
        return self

    def launch(self, *flags):
        (self.home / "run" / "agent-shell.json").unlink(missing_ok=True)
        with (self.base / "daemon.log").open("ab") as log:
            self.process = subprocess.Popen(
                [*self.command, "agent-shell", "--foreground", "--name", self.name, *map(str, flags)],
                cwd=self.user,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def is_routed(self):
        status = self.bridge.call("get_status")
        return f"Machine {self.name}:" in status or f" {self.name}," in f"{status.partition('more machines:')[2]},"

    @property
    def state(self):
        with suppress(FileNotFoundError):
            return json.loads((self.home / "run" / "agent-shell.json").read_text())
        return {}

    @property
    def connected(self):
        return self.state.get("trouble") == ""

    @property
    def daemon(self):
        """The process under the supervisor."""
        return wait_until(psutil.Process(self.process.pid).children)[0]

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(40)

    def log(self):
        paths = (self.base / "daemon.log", self.home / "logs" / "agent-shell.log")
        return "".join(path.read_text() for path in paths if path.exists())


class Line:
    """A TCP relay to a port of this machine. `cut` resets its connections, and `freeze` leaves them open but dead."""

    def __init__(self, to_port, port=None):
        self.to_port, self.port, self.passed, self.accepted = to_port, port or free_port(), 0, 0
        self.bytes_per_sec = None
        self.cut_after = None
        """Cuts the line once, when so many bytes have passed."""
        self._sockets, self._frozen = [], set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()
        self.cut()

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            _shut(each)

    def freeze(self):
        self._frozen.update(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.accepted += 1
                try:
                    far = socket.create_connection(("127.0.0.1", self.to_port))
                except OSError:
                    near.close()
                    continue
                self._sockets += near, far
                for source, sink in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink), daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 18)) and source not in self._frozen:
                if rate := self.bytes_per_sec:
                    time.sleep(len(data) / rate)
                sink.sendall(data)
                self.passed += len(data)
                if self.cut_after is not None and self.passed > self.cut_after:
                    self.cut_after = None
                    self.cut()
        if source not in self._frozen:
            _shut(sink)
            source.close()


def _shut(each):
    with suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)
