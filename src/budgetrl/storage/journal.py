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
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import VERSIONS, Document, Json
from budgetrl.storage.atomic import JOURNAL_MARK, PathLike, is_journal
from budgetrl.storage.copies import Counters, JournalError, Origin, locked
from budgetrl.storage.journal_reader import PATIENCE, JournalReader, new_database, size_of

_TABLES = {
    "events": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "snapshot": "after_event INTEGER NOT NULL, archive BLOB NOT NULL",
    "home": "only INTEGER PRIMARY KEY, identity TEXT NOT NULL, path BLOB NOT NULL",
    "readings": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "requests": "id TEXT NOT NULL UNIQUE, digest BLOB NOT NULL, status INTEGER NOT NULL, reply BLOB NOT NULL",
    "keys": "digest INTEGER, event INTEGER, PRIMARY KEY (digest, event)",
}
_SETTINGS = "synchronous = FULL", "fullfsync = ON", "secure_delete = ON", f"journal_size_limit = {2**24}"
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
        self._counter: Counters | None = None  # once it is claimed
        self._held: dict[str, dict[object, _Row]] | None = None  # by table and first column
        self._newest = 0  # the last event written
        self._has_erased = size_of(f"{file}-wal") > 0  # whether the write-ahead log may hold erased rows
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
                create(Origin.new(file), snapshot)
            super().__init__(path)
            resources.callback(self._db.close)
            for setting in _SETTINGS:
                self._rows(f"PRAGMA {setting}")
            if self._one("PRAGMA journal_mode") == "wal":
                _pin_locks(file, resources)
            self.known_origin = self.origin()  # which stays readable once it is closed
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
        new = old
        if old.home != self.file or not old.has_counter:
            if not old.has_counter:  # Its free pages hold old snapshots, out of `erase`'s reach.
                self._rows("VACUUM")
            new = old.successor(self.file, self.file)._replace(event=old.event)
            with self.one_flush(), self._explaining():
                _record_home(self._db, new)
                old.hand_over(self.file, new)
        self._counter = self._resources.enter_context(contextlib.closing(Counters(new)))
        self.known_origin = new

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
            self._held, self._newest = {"events": {}, "requests": {}}, 0
            yield
            self._write_held()
            self._rows("COMMIT")
            self._committed()
        finally:
            self._held = None
            with contextlib.suppress(sqlite3.Error):
                self._db.rollback()

    def _write_held(self) -> None:
        for table, rows in (self._held or {}).items():
            self._insert(table, list(rows.values()))
            rows.clear()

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

    def _committed(self) -> None:
        if self._counter is not None and self._newest:
            self._counter.set(self._newest)
        if self._has_erased:
            with contextlib.suppress(InputError, OSError):
                self._has_erased = not self._empty_the_log()

    def _empty_the_log(self) -> bool:
        """Into the file. False if a reader still needs it."""
        self._rows("PRAGMA busy_timeout = 0")
        try:
            return not self._one("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._rows(f"PRAGMA busy_timeout = {int(1000 * PATIENCE)}")

    def append(self, number: int, event: Mapping[str, object]) -> None:
        """Outside `one_flush`, it returns once the event is on disk."""
        self._add("events", number, as_json(event))
        self._newest = number
        if self._held is None:
            self._committed()

    def events_under(
        self, digest: int, digests_of: Callable[[Document], Iterable[int]]
    ) -> Iterator[tuple[int, Document]]:
        """The newest first. The index is brought up to date only here, so other calls do not pay for it."""
        self.claim()
        with self.one_flush():
            self._write_held()
            done = self._one("SELECT coalesce(max(event), 0) FROM keys WHERE digest = -1")
            last = self.last_event()
            for number, document in enumerate(self.events(done, last), done + 1):
                for each in set(digests_of(document)):
                    self._rows("INSERT INTO keys VALUES (?, ?)", each, number)
            if last > done:
                self._rows("DELETE FROM keys WHERE digest = -1")
                self._rows("INSERT INTO keys VALUES (-1, ?)", last)
        query = "SELECT id, body FROM keys JOIN events ON id = event WHERE digest = ? AND event <= ?"
        while rows := self._rows(f"{query} ORDER BY event DESC LIMIT 16", digest, last):
            yield from ((number, json.loads(body)) for number, body in rows)
            last = rows[-1][0] - 1

    def rewrite(self, number: int, event: Mapping[str, object], digest: int) -> None:
        """It is then no longer under this digest. It keeps at least its old length, so that SQLite
        overwrites it where it lies and moves no other."""
        self._rows("DELETE FROM keys WHERE digest = ? AND event = ?", digest, number)
        body = as_json(event).ljust(self._rows("SELECT length(body) FROM events WHERE id = ?", number)[0][0])
        self._rows("UPDATE events SET body = ? WHERE id = ?", body, number)

    def forget(self, text: str) -> None:
        """Ends an erasure, inside `one_flush`. Stored refusals lose their messages if they hold this text,
        or a row of features as those of format version 2 did."""
        self._write_held()
        query = "SELECT id, reply FROM requests WHERE status != 200 AND (instr(reply, ?) OR instr(reply, ?))"
        for name, reply in self._rows(query, json.dumps(text, ensure_ascii=False)[1:-1].encode(), b"state {"):
            blank = as_json(json.loads(reply) | {"message": "(erased)"}).encode().ljust(len(reply))
            self._rows("UPDATE requests SET reply = ? WHERE id = ?", blank, name)
        self._has_erased = True

    @property
    def holds_erased_bytes(self) -> bool:
        return self._has_erased and self._held is None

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
                self._empty_the_log()


def require_folder(file: Path) -> None:
    if not file.parent.is_dir():
        raise OSError(errno.ENOENT, f"cannot write the journal {file}: its folder does not exist")


def require_new(path: PathLike) -> None:
    require_folder(Path(os.path.realpath(path)))
    if size_of(path):
        raise InputError(f"{path} already exists: continue it with Agent.resume, or choose a new path")


def require_no_original(origin: Origin, file: Path, *others: Path) -> None:
    """Refuses if the journal that has the budget is still there, as another file, or if it may be."""
    holder = origin.holder(file)
    if not is_journal(holder.home) or any(
        each.exists() and holder.home.samefile(each) for each in (file, *others)
    ):
        return
    with contextlib.suppress(InputError, OSError), JournalReader(holder.home) as reader:
        if reader.is_backup or reader.origin()[1:3] != holder[1:3]:
            return
    raise JournalError(
        f"{file} is a copy of {holder.home}, and both would spend the same budget: "
        "use the original, or remove this copy. To go on from a copy, see `budgetrl restore --help`"
    )


def create(
    origin: Origin, snapshot: bytes, source: JournalReader | None = None, events: Iterable[Document] = ()
) -> None:
    """A journal at the origin's home. The snapshot follows the events of `source`, and then these."""
    with new_database(origin.home) as db:
        if source is not None:
            source.copy_into(db)
        db.execute(f"PRAGMA application_id = {JOURNAL_MARK}")
        _record_home(db, origin)
        db.executemany("INSERT INTO events VALUES (NULL, ?)", ((as_json(each),) for each in events))
        (last,) = db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()
        db.execute("DELETE FROM snapshot")
        db.executemany("INSERT INTO snapshot VALUES (?, ?)", ((last, each) for each in _pieces(snapshot)))
        db.execute("VACUUM")
        db.execute("PRAGMA journal_mode = WAL")
        Counters(origin).close()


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
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})" + " WITHOUT ROWID" * (table == "keys"))
    db.execute(
        "INSERT OR REPLACE INTO home VALUES (1, ?, ?)",
        (f"{origin.identity} {origin.generation}", os.fsencode(origin.home)),
    )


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
