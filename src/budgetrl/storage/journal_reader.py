"""Reading an agent's journal, from any process, while the agent runs.

All tables but `snapshot` and `home` only grow. So they can be read a few rows at a time, and a reader never
holds up the agent for long.
"""

import contextlib
import errno
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import Document, Json, check_version
from budgetrl.storage.atomic import JOURNAL_MARK, PathLike, replacing

APPLICATION_ID = int.from_bytes(JOURNAL_MARK)
TABLES = {
    "events": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "snapshot": "after_event INTEGER NOT NULL, archive BLOB NOT NULL",
    "home": "only INTEGER PRIMARY KEY, identity TEXT NOT NULL, path BLOB NOT NULL",
    "readings": "id INTEGER PRIMARY KEY, body TEXT NOT NULL",
    "requests": "id TEXT NOT NULL UNIQUE, digest BLOB NOT NULL, status INTEGER NOT NULL, reply BLOB NOT NULL",
}
_BATCH = 2000  # rows
_PATIENCE = 60.0  # seconds for which a reader and the writer wait for each other


class JournalError(InputError):
    """The journal cannot be used, whatever the call was."""


class JournalReader:
    def __init__(self, path: PathLike) -> None:
        self.path, self.file, self._process = Path(path), Path(os.path.realpath(path)), os.getpid()
        if not self.file.is_file():
            raise InputError(f"there is no journal at {path}")
        with self._explaining():
            self._db = sqlite3.connect(self.file, _PATIENCE, isolation_level=None, check_same_thread=False)
        try:
            self._check()
        except BaseException:
            self._db.close()
            raise

    def _check(self) -> None:
        if self._one("PRAGMA application_id") != APPLICATION_ID:
            raise InputError(f"{self.path} is not a budgetrl journal")
        try:
            check_version("journal", self._one("PRAGMA user_version"))
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        # SQLite reads a page that was cut short as zeros, which could hide spending.
        if self._one("PRAGMA page_count") * self._one("PRAGMA page_size") > self.file.stat().st_size:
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
        match self._rows("SELECT after_event, archive FROM snapshot"):
            case [(int(after_event), bytes(archive))] if after_event <= self.last_event():
                return after_event, archive
        raise JournalError(f"{self.path} is damaged: it has no snapshot that fits its events")

    def last_event(self) -> int:
        return self._one("SELECT coalesce(max(id), 0) FROM events")

    def events(self, after: int, last: int) -> Iterator[Document]:
        for rows in self._batches("events", after, last):
            if rows[-1][0] != (after := after + len(rows)):
                raise JournalError("it is damaged: some events are missing")
            yield from (json.loads(body) for *_, body in rows)

    def readings(self) -> Iterator[Document]:
        for rows in self._batches("readings", 0, self._ends().get("readings", 0)):
            yield from (json.loads(body) for *_, body in rows)

    def _batches(self, table: str, after: int, last: int) -> Iterator[list[tuple[Json, ...]]]:
        query = f"SELECT rowid, * FROM {table} WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT {_BATCH}"
        while rows := self._rows(query, after, last):
            yield rows
            after = rows[-1][0]

    def _ends(self) -> dict[str, int]:
        """The last row of each table that there is, all at one moment."""
        tables = [name for (name,) in self._rows("SELECT name FROM sqlite_master") if name in TABLES]
        lasts = ", ".join(f"(SELECT coalesce(max(rowid), 0) FROM {table})" for table in tables)
        return dict(zip(tables, self._rows(f"SELECT {lasts}")[0], strict=True))

    def back_up(self, path: PathLike) -> int:
        """Copy the journal as it is now. Returns the number of events."""
        snapshot, ends = self.snapshot(), self._ends()  # in this order, so that the snapshot is the older
        with replacing(path) as draft, contextlib.closing(sqlite3.connect(draft.name)) as copy:
            try:
                copy.execute("PRAGMA journal_mode = OFF")
                for name in ("application_id", "user_version"):
                    copy.execute(f"PRAGMA {name} = {self._one(f'PRAGMA {name}')}")
                for table, last in ends.items():
                    copy.execute(f"CREATE TABLE {table} ({TABLES[table]})")
                    for rows in [[(1, *snapshot)]] if table == "snapshot" else self._batches(table, 0, last):
                        marks = ", ".join("?" * (len(rows[0]) - 1))
                        copy.executemany(f"INSERT INTO {table} VALUES ({marks})", (row[1:] for row in rows))
                copy.commit()
            except sqlite3.Error as error:
                raise OSError(errno.EIO, str(error)) from None
        return ends["events"]

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
