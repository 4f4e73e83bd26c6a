"""An agent's journal: an SQLite file with every event, and one snapshot from which to replay the latest."""

import contextlib
import errno
import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import VERSIONS, check_version
from budgetrl.storage.atomic import PathLike

_APPLICATION_ID = 0x42524C4A  # "BRLJ"


class Journal:
    """Holds the file's lock until it is closed, or the process dies."""

    def __init__(self, path: PathLike, snapshot: bytes | None = None) -> None:
        """Open a journal, or with a first `snapshot`, create one."""
        self.path = Path(path)
        if snapshot is None and not self.path.is_file():
            raise InputError(f"there is no journal at {path}")
        with self._explaining():
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            with self._explaining():
                self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
                self._db.execute("PRAGMA synchronous = FULL")
                self._db.execute("BEGIN EXCLUSIVE")
                self._check() if snapshot is None else self._create(snapshot)
                self._db.execute("COMMIT")
        except BaseException:
            self.close()
            raise

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    def _create(self, snapshot: bytes) -> None:
        if self._one("SELECT count(*) FROM sqlite_master"):
            raise InputError(
                f"{self.path} already exists: continue it with Agent.resume, or choose a new path"
            )
        self._db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._db.execute(f"PRAGMA user_version = {VERSIONS['journal']}")
        self._db.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, body TEXT NOT NULL)")
        self._db.execute("CREATE TABLE snapshot (after_event INTEGER NOT NULL, archive BLOB NOT NULL)")
        self._db.execute("INSERT INTO snapshot VALUES (0, ?)", (snapshot,))

    def _check(self) -> None:
        if self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise InputError(f"{self.path} is not a budgetrl journal")
        try:
            check_version("journal", self._one("PRAGMA user_version"))
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        # SQLite reads a page that was cut short as zeros, which could hide spending.
        whole = self.path.stat().st_size >= self._one("PRAGMA page_count") * self._one("PRAGMA page_size")
        if not whole or self._one("PRAGMA quick_check(1)") != "ok":
            raise InputError(f"{self.path} is damaged or cut short")

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise InputError(f"the journal {self.path} is closed: continue with Agent.resume") from None
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith("SQLITE_BUSY"):
                raise InputError(f"the journal {self.path} is in use by another agent or process") from None
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
                code = errno.ENOSPC if name == "SQLITE_FULL" else errno.EIO
                raise OSError(code, f"cannot write the journal {self.path}: {error}") from None
            raise InputError(f"{self.path} is damaged, or is not a budgetrl journal ({error})") from None

    def append(self, event: Mapping[str, Any]) -> None:
        """Returns once the event is on disk."""
        body = json.dumps(event, default=lambda value: value.tolist())
        with self._explaining():
            self._db.execute("INSERT INTO events (body) VALUES (?)", (body,))

    def replace_snapshot(self, archive: bytes) -> None:
        with self._explaining():
            latest = "(SELECT coalesce(max(id), 0) FROM events)"
            self._db.execute(f"UPDATE snapshot SET after_event = {latest}, archive = ?", (archive,))

    def snapshot(self) -> tuple[int, bytes]:
        with self._explaining():
            return self._db.execute("SELECT after_event, archive FROM snapshot").fetchone()

    def events(self, after: int = 0) -> Iterator[dict[str, Any]]:
        with self._explaining():
            for (body,) in self._db.execute("SELECT body FROM events WHERE id > ? ORDER BY id", (after,)):
                yield json.loads(body)

    def close(self) -> None:
        self._db.close()
