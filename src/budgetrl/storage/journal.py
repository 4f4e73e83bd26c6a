"""An agent's journal: an SQLite file with every event, and one snapshot from which to replay the latest.

Two guards keep a second agent from spending the same money. The owner locks a file beside the journal, since
SQLite's own lock is lost as soon as the owner's process closes any copy of the file. And each event is
written under the number that its writer expects, so a writer that has missed an event is refused even without
the lock.
"""

import contextlib
import errno
import json
import os
import sqlite3
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import VERSIONS, Document, Json, check_version
from budgetrl.storage.atomic import JOURNAL_MARK, PathLike, is_journal, write_bytes

_APPLICATION_ID = int.from_bytes(JOURNAL_MARK)
_HOME = (
    "CREATE TABLE IF NOT EXISTS home (only INTEGER PRIMARY KEY, identity TEXT NOT NULL, path BLOB NOT NULL)"
)
_BATCH = 2000  # events read at a time, so that a reader never holds up the writer for long
_READERS_MAY_TAKE = 60_000  # milliseconds, for which a write waits for a backup to finish


class Journal:
    """Owns the file until it is closed, or the process dies."""

    def __init__(self, path: PathLike, snapshot: bytes | None = None) -> None:
        """Open a journal, or with a first `snapshot`, create one."""
        self.path, self._file = Path(path), Path(os.path.realpath(path))
        self._process, self._is_claimed = os.getpid(), False
        if snapshot is None and not self._file.is_file():
            raise InputError(f"there is no journal at {path}")
        if snapshot is None and not is_journal(self._file) and zipfile.is_zipfile(self._file):
            raise InputError(f"{path} is not a budgetrl journal. If Agent.save wrote it, use Agent.load")
        if not self._file.parent.is_dir():
            raise OSError(errno.ENOENT, f"cannot write the journal {path}: its folder does not exist")
        with contextlib.ExitStack() as resources:
            resources.callback(_lock(self._file))
            if snapshot is not None:
                self._create(snapshot)
            with self._explaining():
                self._db = sqlite3.connect(
                    self._file, timeout=1, isolation_level=None, check_same_thread=False
                )
            resources.callback(self._db.close)
            self._check()
            self._resources = resources.pop_all()

    def _create(self, snapshot: bytes) -> None:
        """The file appears whole or not at all."""
        if self._file.exists() and self._file.stat().st_size:
            raise InputError(
                f"{self.path} already exists: continue it with Agent.resume, or choose a new path"
            )
        with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, body TEXT NOT NULL)")
            db.execute("CREATE TABLE snapshot (after_event INTEGER NOT NULL, archive BLOB NOT NULL)")
            db.execute("INSERT INTO snapshot VALUES (0, ?)", (snapshot,))
            _record_home(db, uuid.uuid4().hex, self._file)
            # SQLite would roll the remains of a deleted journal of this name into the new one.
            Path(f"{self._file}-journal").unlink(missing_ok=True)
            write_bytes(self._file, db.serialize())

    def _check(self) -> None:
        if self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise InputError(f"{self.path} is not a budgetrl journal")
        try:
            check_version("journal", self._one("PRAGMA user_version"))
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        # SQLite reads a page that was cut short as zeros, which could hide spending.
        size = self._one("PRAGMA page_count") * self._one("PRAGMA page_size")
        if self._file.stat().st_size < size or self._one("PRAGMA quick_check(1)") != "ok":
            raise InputError(f"{self.path} is damaged or cut short")
        for setting in (
            "synchronous = FULL",
            "journal_mode = PERSIST",
            f"busy_timeout = {_READERS_MAY_TAKE}",
        ):
            self._rows(f"PRAGMA {setting}")

    def claim(self) -> None:
        """Call it before a change. It refuses a closed journal, and a copy whose original is still there."""
        if self._is_claimed:
            return
        with self._explaining():
            identity, home = _home_of(self._db) or (uuid.uuid4().hex, self._file)
            if home != self._file and _is_still_at(home, identity, self._file):
                raise InputError(
                    f"{self.path} is a copy of {home}, and both would spend the same budget: "
                    "use the original, or remove it first"
                )
            _record_home(self._db, identity, self._file)
        self._is_claimed = True

    def _rows(self, query: str, *values: object) -> list[tuple[Json, ...]]:
        if os.getpid() != self._process:
            raise InputError(f"the journal {self.path} belongs to process {self._process}")
        with self._explaining():
            return self._db.execute(query, values).fetchall()

    def _one(self, query: str) -> Json:
        return self._rows(query)[0][0]

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise InputError(f"the journal {self.path} is closed: continue with Agent.resume") from None
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_BUSY", "SQLITE_CONSTRAINT")):
                raise InputError(f"the journal {self.path} is in use by another agent or process") from None
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
                code = errno.ENOSPC if name == "SQLITE_FULL" else errno.EIO
                raise OSError(code, f"cannot write the journal {self.path}: {error}") from None
            raise InputError(f"{self.path} is damaged, or is not a budgetrl journal ({error})") from None

    def append(self, number: int, event: Document) -> None:
        """Returns once the event is on disk."""
        self._rows(
            "INSERT INTO events VALUES (?, ?)", number, json.dumps(event, default=lambda x: x.tolist())
        )

    def replace_snapshot(self, after_event: int, archive: bytes) -> None:
        self._rows("UPDATE snapshot SET after_event = ?, archive = ?", after_event, archive)

    def snapshot(self) -> tuple[int, bytes]:
        match self._rows("SELECT after_event, archive FROM snapshot"):
            case [(int(after_event), bytes(archive))]:
                return after_event, archive
        raise InputError(f"{self.path} is damaged: it has no snapshot")

    def last_event(self) -> int:
        return self._one("SELECT coalesce(max(id), 0) FROM events")

    def events(self, after: int, last: int) -> Iterator[Document]:
        query = f"SELECT id, body FROM events WHERE id > ? AND id <= ? ORDER BY id LIMIT {_BATCH}"
        while rows := self._rows(query, after, last):
            yield from (json.loads(body) for _, body in rows)
            after = rows[-1][0]

    def close(self) -> None:
        self._is_claimed = False
        with self._resources, contextlib.suppress(InputError, OSError):
            self._rows("PRAGMA journal_mode = DELETE")  # removes SQLite's file beside ours


def _lock(journal: Path) -> Callable[[], None]:
    """Returns the way to release it. A forked child does not inherit it."""
    import filelock

    lock = filelock.FileLock(f"{journal}.lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"the journal {journal} is in use by another agent or process") from None
    return lock.release


def _record_home(db: sqlite3.Connection, identity: str, home: Path) -> None:
    """Record where the journal lives, which also brings one of version 1 up to date."""
    db.execute(f"PRAGMA user_version = {VERSIONS['journal']}")
    db.execute(_HOME)
    db.execute("INSERT OR REPLACE INTO home VALUES (1, ?, ?)", (identity, os.fsencode(home)))


def _home_of(db: sqlite3.Connection) -> tuple[str, Path] | None:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'home'").fetchall():
        return None
    rows = db.execute("SELECT identity, path FROM home").fetchall()
    return (rows[0][0], Path(os.fsdecode(rows[0][1]))) if rows else None


def _is_still_at(home: Path, identity: str, opened: Path) -> bool:
    """Whether the original is there, as another file. One that cannot be read is taken to be it."""
    if not is_journal(home) or home.samefile(opened):
        return False
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(home)) as db:
        return (_home_of(db) or [None])[0] == identity
    return True
