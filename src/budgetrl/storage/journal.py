"""An agent's journal: an SQLite file with every event, and one snapshot from which to replay the latest.

Two guards keep a second agent from spending the same money. The owner locks a file beside the journal, since
SQLite's own lock is lost as soon as the owner's process closes any copy of the file. And each event is
written under the number that its writer expects, so a writer that has missed an event is refused even without
the lock.
"""

import contextlib
import errno
import itertools
import json
import os
import sqlite3
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import VERSIONS, Json
from budgetrl.storage.atomic import PathLike, is_journal, write_bytes
from budgetrl.storage.journal_reader import APPLICATION_ID, TABLES, JournalError, JournalReader

_Row = tuple[Json, ...]
_ROWS_AT_ONCE = 256

as_json = json.JSONEncoder(default=lambda array: array.tolist(), separators=(",", ":")).encode


class Journal(JournalReader):
    """Owns the file until it is closed, or the process dies."""

    def __init__(self, path: PathLike, snapshot: bytes | None = None) -> None:
        """Open a journal, or with a first `snapshot`, create one."""
        file, self.is_claimed = Path(os.path.realpath(path)), False
        self._held: dict[str, dict[object, _Row]] | None = None  # by table and first column
        if snapshot is None and not file.is_file():
            raise InputError(f"there is no journal at {path}")
        if snapshot is None and not is_journal(file) and zipfile.is_zipfile(file):
            raise InputError(f"{path} is not a budgetrl journal. If Agent.save wrote it, use Agent.load")
        if not file.parent.is_dir():
            raise OSError(errno.ENOENT, f"cannot write the journal {path}: its folder does not exist")
        with contextlib.ExitStack() as resources:
            resources.callback(_lock(file))
            if snapshot is not None:
                if file.exists() and file.stat().st_size:
                    raise InputError(
                        f"{path} already exists: continue it with Agent.resume, or choose a new path"
                    )
                _create(file, snapshot)
            super().__init__(path)
            resources.callback(self._db.close)
            self._rows("PRAGMA synchronous = FULL")
            self._rows("PRAGMA journal_mode = PERSIST")
            self._resources = resources.pop_all()

    def claim(self) -> None:
        """Call it before a change. It refuses a closed journal, and a copy whose original is still there."""
        if self.is_claimed:
            return
        with self._explaining():
            identity, home = _home_of(self._db) or (uuid.uuid4().hex, self.file)
            if home != self.file and _is_still_at(home, identity, self.file):
                raise JournalError(
                    f"{self.path} is a copy of {home}, and both would spend the same budget: "
                    "use the original, or remove it first"
                )
            _record_home(self._db, identity, self.file)
        self.is_claimed = True

    @contextlib.contextmanager
    def one_flush(self) -> Iterator[None]:
        """All that is written inside reaches the disk at the end, or none of it does.

        Events and requests are held until then, since one statement for many rows takes far less time.
        """
        self._rows("BEGIN")
        self._held = {"events": {}, "requests": {}}
        try:
            yield
            for table, rows in self._held.items():
                self._insert(table, list(rows.values()))
            self._rows("COMMIT")
        finally:
            self._held = None
            if self._db.in_transaction:
                self._rows("ROLLBACK")

    def _insert(self, table: str, rows: list[_Row]) -> None:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            self._rows(f"INSERT INTO {table} VALUES {marks}", *itertools.chain(*some))

    def _add(self, table: str, *row: object) -> None:
        if self._held is None:
            self._insert(table, [row])
        else:
            self._held[table][row[0]] = row

    def append(self, number: int, event: Mapping[str, object]) -> None:
        """Outside `one_flush`, it returns once the event is on disk."""
        self._add("events", number, as_json(event))

    def touch(self) -> None:
        """A write that changes nothing, to learn whether one is possible."""
        self._rows(f"PRAGMA user_version = {VERSIONS['journal']}")

    def add_reading(self, next_event: int, status: Mapping[str, object]) -> None:
        self._rows("INSERT OR IGNORE INTO readings VALUES (?, ?)", next_event, as_json(status))

    def replace_snapshot(self, after_event: int, archive: bytes) -> None:
        self._rows("UPDATE snapshot SET after_event = ?, archive = ?", after_event, archive)

    def add_request(self, name: str, digest: bytes, status: int, reply: bytes) -> None:
        self._add("requests", name, digest, status, reply)

    def earlier_request(self, name: str) -> _Row | None:
        """Its digest, and the status and body of its reply."""
        if self._held and name in self._held["requests"]:
            return self._held["requests"][name][1:]
        return next(iter(self._rows("SELECT digest, status, reply FROM requests WHERE id = ?", name)), None)

    def close(self) -> None:
        self.is_claimed = False
        with self._resources, contextlib.suppress(InputError, OSError):
            self._rows("PRAGMA journal_mode = DELETE")  # removes SQLite's file beside ours


def _create(file: Path, snapshot: bytes) -> None:
    """The file appears whole or not at all."""
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        _record_home(db, uuid.uuid4().hex, file)
        db.execute("INSERT INTO snapshot VALUES (0, ?)", (snapshot,))
        # SQLite would roll the remains of a deleted journal of this name into the new one.
        Path(f"{file}-journal").unlink(missing_ok=True)
        write_bytes(file, db.serialize())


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
    for table, columns in TABLES.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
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
