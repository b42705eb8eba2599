"""Records which changing calls this machine began, and how they ended, so that none runs twice."""

import sqlite3
import time
from pathlib import Path

import psutil

from services.lib.tools import Failed

VERSION = 1
UNSETTLED_KEPT_SEC = 7 * 86400


class Journal:
    """It is never synced to disk. A crashed process loses nothing by that; after a reboot see `complete_since`."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        try:
            self._prepare()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:  # A power cut tore the file, so nothing in it can be trusted.
            self._db.close()
            for suffix in ("", "-wal"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            self._db = sqlite3.connect(path, isolation_level=None)
            self._prepare()
        (made,) = self._db.execute("SELECT made FROM origin").fetchone()
        self.id = repr(made)
        self.complete_since: float = max(made, psutil.boot_time())
        """A call sent before this may have run here without a trace."""

    def _prepare(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise Failed(f"The call journal has format {version}, from a newer Hawser. Update Hawser here.")
        self._db.executescript(f"""
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = OFF;
            PRAGMA user_version = {VERSION};
            CREATE TABLE IF NOT EXISTS calls (id TEXT PRIMARY KEY, deadline REAL, keep_until REAL, reply BLOB);
            CREATE INDEX IF NOT EXISTS by_age ON calls (keep_until);
            CREATE TABLE IF NOT EXISTS origin AS SELECT {time.time()} AS made;
            SELECT count(*) FROM calls;
        """)

    def find(self, id: str) -> bytes | None:
        """Returns the reply, which is empty if the call began and never ended, or None if it never began."""
        row = self._db.execute("SELECT reply FROM calls WHERE id = ?", (id,)).fetchone()
        return row[0] if row else None

    def begin(self, id: str, deadline: float) -> None:
        self._db.execute("INSERT INTO calls VALUES (?, ?, 9e999, x'')", (id, deadline))

    def end(self, id: str, reply: bytes) -> None:
        keep_until = time.time() + UNSETTLED_KEPT_SEC
        self._db.execute("UPDATE calls SET reply = ?, keep_until = ? WHERE id = ?", (reply, keep_until, id))

    def forget(self, id: str) -> None:
        self._db.execute("DELETE FROM calls WHERE id = ?", (id,))

    def settle(self, ids: list[str]) -> None:
        """The bus has these replies. Each id is kept to its deadline, after which no copy of the call can start."""
        with self._db:
            self._db.execute("BEGIN")
            self._db.executemany("UPDATE calls SET keep_until = deadline WHERE id = ?", [(id,) for id in ids])
            self._db.execute("DELETE FROM calls WHERE keep_until < ?", (time.time(),))

    def close(self) -> None:
        self._db.close()
