"""A journal in SQLite, which one process owns.

Three guards keep a second agent from spending the same money. The owner locks a file beside the journal. Each
event is written under the number that its writer expects, so a writer that has missed an event is refused
even without the lock. And `copies` tells the journal from a copy of it.
"""

import contextlib
import errno
import itertools
import os
import sqlite3
import struct
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import VERSIONS, Document
from budgetrl.storage.atomic import JOURNAL_MARK, PathLike, is_journal
from budgetrl.storage.copies import Counters, JournalError, Origin, locked
from budgetrl.storage.journal_reader import PATIENCE, JournalReader, new_database, size_of
from budgetrl.storage.journal_tables import COPIED, Reader, Writer, as_json, pieces

_TABLES = {
    "events": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "snapshot": "after_event INTEGER NOT NULL, archive BLOB NOT NULL",
    "home": "only INTEGER PRIMARY KEY, identity TEXT NOT NULL, path BLOB NOT NULL",
    "readings": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "requests": "id TEXT NOT NULL UNIQUE, digest BLOB NOT NULL, status INTEGER NOT NULL, "
    "reply BLOB NOT NULL, event INTEGER",
    "archived": "event INTEGER PRIMARY KEY",
    "keys": "digest INTEGER, event INTEGER, PRIMARY KEY (digest, event)",
}
_SETTINGS = "synchronous = FULL", "fullfsync = ON", "secure_delete = ON", f"journal_size_limit = {2**24}"
_ROOM = 2**16  # bytes that a healthy journal can still take


class Journal(JournalReader, Writer):
    """Owns the file until it is closed, or the process dies."""

    def __init__(self, path: PathLike, snapshot: bytes | None = None) -> None:
        """Open a journal, or with a first `snapshot`, create one."""
        file = Path(os.path.realpath(path))
        self._counter: Counters | None = None  # once it is claimed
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
            super().__init__(path, may_drop=True)
            resources.callback(self._db.close)
            for setting in _SETTINGS:
                self._rows(f"PRAGMA {setting}")
            if self._one("PRAGMA journal_mode") == "wal":
                _pin_locks(file, resources)
            self._known_origin = self.origin()  # which stays readable once it is closed
            self.latest = self.last_event()
            self._resources = resources.pop_all()

    @property
    def is_claimed(self) -> bool:
        return self._counter is not None

    def claim(self) -> None:
        """Call it before a change. It refuses a closed journal, and a copy that could spend money twice."""
        if self._counter is not None:
            return
        old = self.origin()
        require_no_original(old, self.file)
        old.require_up_to_date(self.name)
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
        self._known_origin = new

    @contextlib.contextmanager
    def one_flush(self) -> Iterator[None]:
        if self._held is not None:
            yield
            return
        try:
            self._rows("BEGIN IMMEDIATE")  # `archive` may write too.
            self._held, self._newest = {"events": {}, "requests": {}}, 0
            yield
            self._write_held()
            self._rows("COMMIT")
            self._committed()
        finally:
            self._held = None
            with contextlib.suppress(sqlite3.Error):
                self._db.rollback()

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
        super().append(number, event)
        self._newest = number
        if self._held is None:
            self._committed()

    def forget(self, text: str) -> None:
        super().forget(text)
        self._has_erased = True

    def origin_at(self, event: int) -> Origin:
        origin = self._known_origin
        home = origin.home if origin.has_counter else self.file
        return origin._replace(home=home, event=-1 if self.is_backup else event)

    def retire(self, successor: Origin) -> None:
        self._known_origin.hand_over(self.file, successor)

    @property
    def holds_erased_bytes(self) -> bool:
        return self._has_erased and self._held is None

    def touch(self) -> None:
        """Raises if an event could not be written. It needs more room than one, and changes nothing."""
        with self.one_flush():
            self._rows("INSERT INTO readings VALUES (0, zeroblob(?))", _ROOM)
            self._rows("DELETE FROM readings WHERE id = 0")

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
    origin: Origin,
    snapshot: bytes | None,
    source: Reader | None = None,
    events: Iterable[Document] = (),
    last_step: Callable[[], object] = lambda: None,
) -> None:
    """A journal at the origin's home, which exists once the `last_step` has succeeded.

    The snapshot follows the events of `source`, and then these. Without one, the source's stays.
    """
    with new_database(origin.home) as db:
        if source is not None:
            copy_into(db, source)
        db.execute(f"PRAGMA application_id = {JOURNAL_MARK}")
        _record_home(db, origin)
        db.executemany("INSERT INTO events VALUES (NULL, ?)", ((as_json(each),) for each in events))
        if snapshot is not None:
            _set_snapshot(db, db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0], snapshot)
        db.execute("VACUUM")
        db.execute("PRAGMA journal_mode = WAL")
        last_step()
        Counters(origin).close()


def copy_into(db: sqlite3.Connection, source: Reader) -> None:
    """The journal as it is now, into an empty database."""
    if isinstance(source, JournalReader):
        source.copy_into(db)
        return
    with source.one_view():
        db.execute("BEGIN")
        _record_home(db, source.origin())
        _set_snapshot(db, *source.snapshot())
        for table, columns in COPIED.items():
            marks = ", ".join("?" * len(columns.split(",")))
            db.executemany(f"INSERT INTO {table} VALUES ({marks})", source.all_rows(table))
        db.execute("COMMIT")


def _set_snapshot(db: sqlite3.Connection, after_event: int, archive: bytes) -> None:
    db.execute("DELETE FROM snapshot")
    db.executemany("INSERT INTO snapshot VALUES (?, ?)", ((after_event, each) for each in pieces(archive)))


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


def _record_home(db: sqlite3.Connection, origin: Origin) -> None:
    """Record where the journal lives, which also brings one of an earlier version up to date."""
    db.execute(f"PRAGMA user_version = {VERSIONS['journal']}")
    for table, columns in _TABLES.items():
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})" + " WITHOUT ROWID" * (table == "keys"))
    if len(db.execute("PRAGMA table_info(requests)").fetchall()) < len(COPIED["requests"].split(",")):
        db.execute("ALTER TABLE requests ADD COLUMN event INTEGER")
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
