"""An agent's journal: an SQLite file with every event, and one snapshot from which to replay the latest.

Three guards keep a second agent from spending the same money. The owner locks a file beside the journal. Each
event is written under the number that its writer expects, so a writer that has missed an event is refused
even without the lock. And `copies` tells the journal from a copy of it.
"""

import contextlib
import errno
import itertools
import json
import os
import sqlite3
import struct
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import VERSIONS, Json
from budgetrl.storage.atomic import JOURNAL_MARK, PathLike, is_journal
from budgetrl.storage.copies import Counter, JournalError, Origin, locked
from budgetrl.storage.journal_reader import JournalReader, new_database, size_of

_TABLES = {
    "events": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "snapshot": "after_event INTEGER NOT NULL, archive BLOB NOT NULL",
    "home": "only INTEGER PRIMARY KEY, identity TEXT NOT NULL, path BLOB NOT NULL",
    "readings": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "requests": "id TEXT NOT NULL UNIQUE, digest BLOB NOT NULL, status INTEGER NOT NULL, reply BLOB NOT NULL",
}
_Row = tuple[Json, ...]
_MOST_VALUES = 999  # in one statement, which is SQLite's limit before 3.32
_PIECE = 2**26  # bytes of a snapshot in one row, since SQLite refuses a value over 1 GB
_ROOM = 2**16  # bytes that a healthy journal can still take

as_json = json.JSONEncoder(default=lambda array: array.tolist(), separators=(",", ":")).encode


class Journal(JournalReader):
    """Owns the file until it is closed, or the process dies."""

    def __init__(self, path: PathLike, snapshot: bytes | None = None) -> None:
        """Open a journal, or with a first `snapshot`, create one."""
        file = Path(os.path.realpath(path))
        self._counter: Counter | None = None  # once it is claimed
        self._held: dict[str, dict[object, _Row]] | None = None  # by table and first column
        if snapshot is None and not file.is_file():
            raise InputError(f"there is no journal at {path}")
        if snapshot is None and not is_journal(file) and zipfile.is_zipfile(file):
            raise InputError(f"{path} is not a budgetrl journal. If Agent.save wrote it, use Agent.load")
        require_folder(file)
        with contextlib.ExitStack() as resources:
            resources.enter_context(locked(file))
            if snapshot is not None:
                require_new(path)
                set_aside(file)
                create(file, snapshot)
            super().__init__(path)
            resources.callback(self._db.close)
            for setting in ("synchronous = FULL", "fullfsync = ON", f"journal_size_limit = {2**24}"):
                self._rows(f"PRAGMA {setting}")
            if self._one("PRAGMA journal_mode") == "wal":
                _pin_locks(file, resources)
            self._resources = resources.pop_all()

    def _access(self) -> str:
        return "mode=rw"

    @property
    def is_claimed(self) -> bool:
        return self._counter is not None

    def claim(self) -> None:
        """Call it before a change. It refuses a closed journal, and a copy that could spend money twice."""
        if self._counter is not None:
            return
        old = self.origin()
        require_no_original(old, self.file)
        old.require_up_to_date(self.path)
        if self._one("PRAGMA journal_mode") != "wal" and self._one("PRAGMA journal_mode = WAL") == "wal":
            self.last_event()  # opens the write-ahead log
            _pin_locks(self.file, self._resources)
        new = old._replace(home=self.file)
        if old.home != self.file and old.has_counter:
            new = Origin.new(self.file, old.event)
        counter = self._resources.enter_context(contextlib.closing(Counter(new)))
        if new.identity != old.identity:
            old.retire(self.file)
        if new != old or not old.has_counter:
            with self.one_flush(), self._explaining():
                _record_home(self._db, new)
        self._counter = counter

    @contextlib.contextmanager
    def one_flush(self) -> Iterator[None]:
        """All that is written inside reaches the disk at the end, or none of it does.

        Events and requests are held until then, since one statement for many rows takes far less time.
        """
        if self._held is not None:
            yield
            return
        try:
            self._rows("BEGIN")
            held = self._held = {"events": {}, "requests": {}}
            yield
            for table, rows in held.items():
                self._insert(table, list(rows.values()))
            self._rows("COMMIT")
            if held["events"]:
                self._count(next(reversed(held["events"].values()))[0])
        finally:
            self._held = None
            with contextlib.suppress(sqlite3.Error):
                self._db.rollback()

    def _insert(self, table: str, rows: list[_Row]) -> None:
        at_once = _MOST_VALUES // len(rows[0]) if rows else 1
        for start in range(0, len(rows), at_once):
            some = rows[start : start + at_once]
            marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            self._rows(f"INSERT INTO {table} VALUES {marks}", *itertools.chain(*some))

    def _add(self, table: str, *row: object) -> None:
        if self._held is None:
            self._insert(table, [row])
        else:
            self._held[table][row[0]] = row

    def _count(self, event: int) -> None:
        if self._counter is not None:
            self._counter.set(event)

    def append(self, number: int, event: Mapping[str, object]) -> None:
        """Outside `one_flush`, it returns once the event is on disk."""
        self._add("events", number, as_json(event))
        if self._held is None:
            self._count(number)

    def touch(self) -> None:
        """Raises if an event could not be written. It needs more room than one, and changes nothing."""
        with self.one_flush():
            self._rows("INSERT INTO readings VALUES (0, zeroblob(?))", _ROOM)
            self._rows("DELETE FROM readings WHERE id = 0")

    def add_reading(self, next_event: int, status: Mapping[str, object]) -> None:
        self._rows("INSERT OR IGNORE INTO readings VALUES (?, ?)", next_event, as_json(status))

    def replace_snapshot(self, after_event: int, archive: bytes) -> None:
        with self.one_flush():
            self._rows("DELETE FROM snapshot")
            for piece in _pieces(archive):
                self._rows("INSERT INTO snapshot VALUES (?, ?)", after_event, piece)

    def add_request(self, name: str, digest: bytes, status: int, reply: bytes) -> None:
        self._add("requests", name, digest, status, reply)

    def earlier_request(self, name: str) -> _Row | None:
        """Its digest, and the status and body of its reply."""
        if self._held and name in self._held["requests"]:
            return self._held["requests"][name][1:]
        return next(iter(self._rows("SELECT digest, status, reply FROM requests WHERE id = ?", name)), None)

    def close(self) -> None:
        with self._resources, contextlib.suppress(InputError, OSError):
            if self.is_claimed:  # so that the file is whole by itself, even if a reader outlasts us
                self._counter = None
                self._rows("PRAGMA busy_timeout = 0")
                self._rows("PRAGMA wal_checkpoint(TRUNCATE)")


def require_folder(file: Path) -> None:
    if not file.parent.is_dir():
        raise OSError(errno.ENOENT, f"cannot write the journal {file}: its folder does not exist")


def require_new(path: PathLike) -> None:
    require_folder(Path(os.path.realpath(path)))
    if size_of(path):
        raise InputError(f"{path} already exists: continue it with Agent.resume, or choose a new path")


def require_no_original(origin: Origin, file: Path) -> None:
    """Refuses if the journal is still at its home, as another file. One that cannot be read may be it."""
    if not is_journal(origin.home) or (file.exists() and origin.home.samefile(file)):
        return
    with contextlib.suppress(InputError, OSError), JournalReader(origin.home) as other:
        if other.origin().identity != origin.identity or other.is_backup:
            return
    raise JournalError(
        f"{file} is a copy of {origin.home}, and both would spend the same budget: "
        "use the original, or remove it first"
    )


def create(
    file: Path,
    snapshot: bytes,
    source: JournalReader | None = None,
    event: Mapping[str, object] | None = None,
) -> None:
    """A journal with an identity of its own. The snapshot follows the events of `source`, and one more."""
    with new_database(file) as db:
        if source is not None:
            source.copy_into(db)
        db.execute(f"PRAGMA application_id = {JOURNAL_MARK}")
        _record_home(db, origin := Origin.new(file, 0))
        last = db.execute("INSERT INTO events VALUES (NULL, ?)", (as_json(event),)).lastrowid if event else 0
        db.execute("DELETE FROM snapshot")
        db.executemany("INSERT INTO snapshot VALUES (?, ?)", ((last, each) for each in _pieces(snapshot)))
        db.execute("PRAGMA journal_mode = WAL")
        Counter(origin).close()


def set_aside(file: Path) -> Path | None:
    """Clears a journal's name, and returns the new name of what had it.

    SQLite would apply a crashed journal's leftover files to whatever database took its name next.
    """
    endings = [each for each in ("-shm", "-wal", "-journal", "") if size_of(f"{file}{each}")]
    names = (Path(f"{file}.replaced-{n}") for n in itertools.count(1))
    aside = next(name for name in names if not any(os.path.exists(f"{name}{each}") for each in endings))
    for ending in endings:
        os.rename(f"{file}{ending}", f"{aside}{ending}")
    return aside if "" in endings else None


def _pieces(archive: bytes) -> list[memoryview]:
    return [memoryview(archive)[start : start + _PIECE] for start in range(0, len(archive), _PIECE)]


def _record_home(db: sqlite3.Connection, origin: Origin) -> None:
    """Record where the journal lives, which also brings one of an earlier version up to date."""
    db.execute(f"PRAGMA user_version = {VERSIONS['journal']}")
    for table, columns in _TABLES.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
    db.execute("INSERT OR REPLACE INTO home VALUES (1, ?, ?)", (origin.identity, os.fsencode(origin.home)))


def _pin_locks(file: Path, resources: contextlib.ExitStack) -> None:
    """Repeat SQLite's two locks that say "in use", in a form that lasts.

    A process loses its POSIX locks on a file when it closes any descriptor of it, as `shutil.copy` does.
    Another program would then take the write-ahead log for a leftover, and delete it. The offsets are those
    of SQLite's file format.
    """
    if sys.platform == "linux":
        import fcntl

        for name, start, length in ((file, 2**30 + 2, 510), (f"{file}-shm", 128, 1)):
            with contextlib.suppress(OSError):
                pin = resources.enter_context(open(name, "rb"))  # noqa: SIM115
                fcntl.fcntl(pin, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, start, length, 0))
