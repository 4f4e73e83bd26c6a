"""Reading an agent's journal, from any process, while the agent runs. A reader never holds up the agent."""

import contextlib
import errno
import json
import os
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import Document, Json, check_version, reading
from budgetrl.storage.atomic import BACKUP_MARK, JOURNAL_MARK, PathLike, mark_of, replacing
from budgetrl.storage.copies import JournalError, Origin

_BATCH = 2000  # rows
PATIENCE = 60.0  # seconds for which to wait while SQLite recovers after a crash


class JournalReader:
    def __init__(self, path: PathLike) -> None:
        self.path, self.file, self._process = Path(path), Path(os.path.realpath(path)), os.getpid()
        if not self.file.is_file():
            raise InputError(f"there is no journal at {path}")
        self.is_backup = mark_of(self.file) == BACKUP_MARK
        # A backup is never written to, and so is safe from what a crashed journal has left under its name.
        address = f"{self.file.as_uri()}?{'immutable=1' if self.is_backup else self._access()}"
        with self._explaining():
            self._db = sqlite3.connect(
                address, uri=True, timeout=PATIENCE, isolation_level=None, check_same_thread=False
            )
        try:
            self._check()
        except BaseException:
            self._db.close()
            raise

    def _access(self) -> str:
        """The write-ahead log is left to its agent. With none there, a reader makes and removes one."""
        if os.path.exists(f"{self.file}-wal"):
            return "mode=ro"
        return "mode=rw" if os.access(self.file.parent, os.W_OK) else "immutable=1"

    def _check(self) -> None:
        if self._one("PRAGMA application_id") not in (JOURNAL_MARK, BACKUP_MARK):
            raise InputError(f"{self.path} is not a budgetrl journal")
        try:
            check_version("journal", self._one("PRAGMA user_version"))
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        # SQLite reads a page that was cut short as zeros, which could hide spending.
        size = self._one("PRAGMA page_count") * self._one("PRAGMA page_size")
        if not size_of(f"{self.file}-wal") and size > size_of(self.file):
            raise InputError(f"{self.path} is damaged or cut short")

    def _rows(self, query: str, *values: object) -> list[tuple[Json, ...]]:
        if os.getpid() != self._process:
            raise JournalError(f"the journal {self.path} belongs to process {self._process}")
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _one(self, query: str) -> Json:
        return self._rows(query)[0][0]

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: sqlite3.Error) -> Exception:
        name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, sqlite3.ProgrammingError):
            return JournalError(f"the journal {self.path} is closed: continue with Agent.resume")
        if name.startswith(("SQLITE_BUSY", "SQLITE_CONSTRAINT")):
            return JournalError(f"the journal {self.path} is in use by another agent or process")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            code = errno.ENOSPC if name == "SQLITE_FULL" else errno.EIO
            return OSError(code, f"cannot write the journal {self.path}: {error}")
        return JournalError(f"{self.path} is damaged, or is not a budgetrl journal ({error})")

    def snapshot(self) -> tuple[int, bytes]:
        """Its event, and the archive, which is stored in pieces."""
        rows = self._rows("SELECT after_event, CAST(archive AS BLOB) FROM snapshot ORDER BY rowid")
        match list({after_event for after_event, _ in rows}):
            case [int(after_event)] if after_event <= self.last_event():
                return after_event, b"".join(piece for _, piece in rows)
        raise JournalError(f"{self.path} is damaged: it has no snapshot that fits its events")

    def last_event(self) -> int:
        return self._one("SELECT coalesce(max(id), 0) FROM events")

    def origin(self) -> Origin:
        """A journal of format version 1 has none, and is given one."""
        event, has_counter = -1 if self.is_backup else self.last_event(), self._one("PRAGMA user_version") > 2
        rows = self._rows("SELECT identity, path FROM home") if self._has("home") else []
        with reading(self.path, "journal"):
            for name, home in rows:
                identity, _, generation = name.partition(" ")
                return Origin(
                    event, int(generation or 0), uuid.UUID(identity).hex, Path(os.fsdecode(home)), has_counter
                )
        return Origin.new(self.file)._replace(event=event, has_counter=has_counter)

    @contextlib.contextmanager
    def one_view(self) -> Iterator[None]:
        """All that is read inside is of one moment."""
        self._rows("SELECT 1")  # A closed journal gets its own error.
        if self._db.in_transaction:
            yield
            return
        try:
            self._rows("BEGIN")
            yield
        finally:
            with contextlib.suppress(sqlite3.Error):
                self._db.rollback()

    def events(self, after: int, last: int) -> Iterator[Document]:
        for rows in self._batches("events", after, last):
            if rows[-1][0] != (after := after + len(rows)):
                raise JournalError("it is damaged: some events are missing")
            yield from (json.loads(body) for _, body in rows)

    def events_of_kinds(self, kinds: Sequence[str], last: int) -> list[Document]:
        """For kinds that are rare."""
        wanted = f"json_extract(body, '$.kind') IN ({', '.join('?' * len(kinds))})"
        rows = self._rows(f"SELECT body FROM events WHERE id <= ? AND {wanted} ORDER BY id", last, *kinds)
        return [json.loads(body) for (body,) in rows]

    def readings(self, last_event: int) -> Iterator[Document]:
        """Those that were taken before the event after this one."""
        for rows in self._batches("readings", 0, last_event + 1) if self._has("readings") else ():
            yield from (json.loads(body) for _, body in rows)

    def _batches(self, table: str, after: int, last: int) -> Iterator[list[tuple[Json, ...]]]:
        """These tables lose no rows, so no transaction need last while the caller works."""
        query = f"SELECT id, body FROM {table} WHERE id > ? AND id <= ? ORDER BY id LIMIT {_BATCH}"
        while rows := self._rows(query, after, last):
            yield rows
            after = rows[-1][0]

    def _has(self, table: str) -> bool:
        return bool(self._rows("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def copy_into(self, db: sqlite3.Connection) -> None:
        """The journal as it is now."""
        self.snapshot()
        self._db.backup(db)
        if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise JournalError(f"{self.path} is damaged")

    def back_up(self, path: PathLike) -> int:
        """Returns the number of events."""
        with new_database(path) as db:
            self.copy_into(db)
            db.execute("PRAGMA journal_mode = OFF")
            db.execute(f"PRAGMA application_id = {BACKUP_MARK}")
            return db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextlib.contextmanager
def new_database(path: PathLike) -> Iterator[sqlite3.Connection]:
    """It appears at `path` whole or not at all."""
    with replacing(path) as draft:
        try:
            with contextlib.closing(sqlite3.connect(draft.name, isolation_level=None)) as db:
                db.execute("PRAGMA journal_mode = OFF")
                yield db
        except sqlite3.Error as error:
            raise OSError(errno.EIO, str(error)) from None


def size_of(path: PathLike) -> int:
    """0 if there is no such file."""
    with contextlib.suppress(FileNotFoundError):
        return os.stat(path).st_size
    return 0
