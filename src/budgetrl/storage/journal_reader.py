"""Reading a journal in SQLite, from any process, while its agent runs."""

import contextlib
import errno
import os
import sqlite3
import uuid
from collections.abc import Iterator
from pathlib import Path

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import Json, check_version, reading
from budgetrl.storage.atomic import BACKUP_MARK, JOURNAL_MARK, PathLike, mark_of, replacing
from budgetrl.storage.copies import JournalError, Origin
from budgetrl.storage.journal_tables import Reader, Writer

PATIENCE = 60.0  # seconds for which to wait while SQLite recovers after a crash


class JournalReader(Reader):
    _BYTES, _KIND = "BLOB", "json_extract(body, '$.kind')"

    def __init__(self, path: PathLike, may_drop: bool = False) -> None:
        """One that `may_drop` old events opens the file for writing."""
        self.name, self.file, self._process = str(path), Path(os.path.realpath(path)), os.getpid()
        self.place, self._may_write = self.file, may_drop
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
            if may_drop and not isinstance(self, Writer) and (self.is_backup or not self._has("archived")):
                raise InputError(f"{path} is a backup, or has not been used since budgetrl was upgraded")
            self._rows("PRAGMA secure_delete = ON")
        except BaseException:
            self._db.close()
            raise

    def _access(self) -> str:
        """The write-ahead log is left to its agent. With none there, a reader makes and removes one."""
        if self._may_write:
            return "mode=rw"
        if os.path.exists(f"{self.file}-wal"):
            return "mode=ro"
        return "mode=rw" if os.access(self.file.parent, os.W_OK) else "immutable=1"

    def _check(self) -> None:
        if self._one("PRAGMA application_id") not in (JOURNAL_MARK, BACKUP_MARK):
            raise InputError(f"{self.name} is not a budgetrl journal")
        try:
            check_version("journal", self._one("PRAGMA user_version"))
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        # SQLite reads a page that was cut short as zeros, which could hide spending.
        size = self._one("PRAGMA page_count") * self._one("PRAGMA page_size")
        if not size_of(f"{self.file}-wal") and size > size_of(self.file):
            raise InputError(f"{self.name} is damaged or cut short")

    def _rows(self, query: str, *values: object) -> list[tuple[Json, ...]]:
        if os.getpid() != self._process:
            raise JournalError(f"the journal {self.name} belongs to process {self._process}")
        try:
            return self._db.execute(query.replace("@", ""), values).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from None

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: sqlite3.Error) -> Exception:
        name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, sqlite3.ProgrammingError):
            return JournalError(f"the journal {self.name} is closed: continue with Agent.resume")
        if name.startswith(("SQLITE_BUSY", "SQLITE_CONSTRAINT")):
            return JournalError(f"the journal {self.name} is in use by another agent or process")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            code = errno.ENOSPC if name == "SQLITE_FULL" else errno.EIO
            return OSError(code, f"cannot write the journal {self.name}: {error}")
        return JournalError(f"{self.name} is damaged, or is not a budgetrl journal ({error})")

    def origin(self) -> Origin:
        """A journal of format version 1 has none, and is given one."""
        event, has_counter = -1 if self.is_backup else self.last_event(), self._one("PRAGMA user_version") > 2
        rows = self._rows("SELECT identity, path FROM home") if self._has("home") else []
        with reading(self.name, "journal"):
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

    def _has(self, table: str) -> bool:
        return bool(self._rows("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def copy_into(self, db: sqlite3.Connection) -> None:
        """The journal as it is now."""
        self.snapshot()
        self._db.backup(db)
        if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise JournalError(f"{self.name} is damaged")

    def close(self) -> None:
        self._db.close()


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
