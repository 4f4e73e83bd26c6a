"""What a journal holds, in the SQL that SQLite and PostgreSQL share: its events, a snapshot from which to
replay the latest, readings for the report, the server's replies, and an index of the keys.

A journal holds JSON documents and bytes, and knows nothing of what they mean. In a query, `@` begins a
table's name.
"""

import contextlib
import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, Self

from budgetrl.storage.archive import Document, Json
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.copies import JournalError, Origin

Row = tuple[Json, ...]
# With their columns, of which the first is unique. The snapshot goes by itself, and keys are found anew.
COPIED = {
    "events": "id, body",
    "readings": "id, body",
    "requests": "id, digest, status, reply, event",
    "archived": "event",
}
_BATCH, _MOST_HELD = 2000, 20_000  # rows
_MOST_VALUES = 999  # in one statement, which is SQLite's limit before 3.32
_PIECE = 2**26  # bytes of a snapshot in one row, since neither database takes a value over 1 GB

as_json = json.JSONEncoder(default=lambda array: array.tolist(), separators=(",", ":")).encode


def pieces(archive: bytes) -> list[memoryview]:
    return [memoryview(archive)[start : start + _PIECE] for start in range(0, len(archive), _PIECE)]


class Reader(ABC):
    """It never holds up the agent."""

    name: str  # for messages
    place: PathLike  # by which it can be opened again. It may hold a password.
    is_backup = False
    _BYTES: ClassVar[str]  # the name of that type
    _KIND: ClassVar[str]  # an expression for an event's kind

    @abstractmethod
    def _rows(self, query: str, *values: object) -> list[Row]: ...

    @abstractmethod
    def one_view(self) -> contextlib.AbstractContextManager[None]:
        """All that is read inside is of one moment."""

    @abstractmethod
    def origin(self) -> Origin: ...

    @abstractmethod
    def close(self) -> None: ...

    def _has(self, table: str) -> bool:
        return True

    def _one(self, query: str) -> Json:
        return self._rows(query)[0][0]

    def snapshot(self) -> tuple[int, bytes]:
        """Its event, and the archive, which is stored in pieces."""
        rows = self._rows(f"SELECT after_event, CAST(archive AS {self._BYTES}) FROM @snapshot ORDER BY rowid")
        match list({after_event for after_event, _ in rows}):
            case [int(after_event)] if self.archived() <= after_event <= self.last_event():
                return after_event, b"".join(piece for _, piece in rows)
        raise JournalError(f"{self.name} is damaged: it has no snapshot that fits its events")

    def snapshot_event(self) -> int:
        return self._one("SELECT coalesce(max(after_event), 0) FROM @snapshot")

    def last_event(self) -> int:
        return self._one("SELECT coalesce(max(id), 0) FROM @events")

    def archived(self) -> int:
        """The last event that it no longer holds."""
        return self._one("SELECT coalesce(max(event), 0) FROM @archived") if self._has("archived") else 0

    def events(self, after: int, last: int) -> Iterator[Document]:
        """Those that are not archived."""
        for rows in self._batches("events", after := max(after, self.archived()), last):
            if rows[-1][0] != (after := after + len(rows)):
                raise JournalError("some events are missing: it is damaged, or was archived meanwhile")
            yield from (json.loads(body) for _, body in rows)

    def events_of_kinds(self, kinds: Sequence[str], last: int) -> list[Document]:
        """For kinds that are rare."""
        wanted = f"{self._KIND} IN ({', '.join('?' * len(kinds))})"
        rows = self._rows(f"SELECT body FROM @events WHERE id <= ? AND {wanted} ORDER BY id", last, *kinds)
        return [json.loads(body) for (body,) in rows]

    def readings(self, last_event: int) -> Iterator[Document]:
        """Those that were taken before the event after this one."""
        for rows in self._batches("readings", 0, last_event + 1) if self._has("readings") else ():
            yield from (json.loads(body) for _, body in rows)

    def _batches(self, table: str, after: int, last: int) -> Iterator[list[Row]]:
        """No transaction need last while the caller works."""
        query = f"SELECT id, body FROM @{table} WHERE id > ? AND id <= ? ORDER BY id LIMIT {_BATCH}"
        while rows := self._rows(query, after, last):
            yield rows
            after = rows[-1][0]

    def all_rows(self, table: str) -> Iterator[Row]:
        """Of one that is `COPIED`."""
        query, key = f"SELECT {COPIED[table]} FROM @{table}", COPIED[table].partition(",")[0]
        rows = self._rows(f"{query} ORDER BY {key} LIMIT {_BATCH}")
        while rows:
            yield from rows
            rows = self._rows(f"{query} WHERE {key} > ? ORDER BY {key} LIMIT {_BATCH}", rows[-1][0])

    def drop_until(self, event: int) -> None:
        """For `archive`, which has copied them. It takes short turns, so the agent can go on meanwhile."""
        self._rows("INSERT INTO @archived VALUES (?) ON CONFLICT DO NOTHING", event)
        for end in range(self._one("SELECT min(id) FROM @events") - 1, event, _MOST_HELD):
            self._rows("DELETE FROM @events WHERE id <= ?", min(end + _MOST_HELD, event))
        self._rows("DELETE FROM @keys WHERE event <= ?", event)
        old = f"SELECT id FROM @requests WHERE coalesce(event, 0) <= {event:d}"
        while self._rows(f"{old} LIMIT 1"):
            self._rows(f"DELETE FROM @requests WHERE id IN ({old} LIMIT {_MOST_HELD})")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Writer(Reader):
    """An event is written under the number that its writer expects, so one that missed any is refused."""

    latest = 0  # the last event that this writer knows
    # In a transaction, by table and first column. One statement for many rows takes far less time.
    _held: dict[str, dict[object, Row]] | None = None

    @abstractmethod
    def claim(self) -> None:
        """Call it before a change. It refuses a journal that is closed, or that may not spend."""

    @property
    @abstractmethod
    def is_claimed(self) -> bool: ...

    @abstractmethod
    def one_flush(self) -> contextlib.AbstractContextManager[None]:
        """All that is written inside reaches the disk at the end, or none of it does."""

    @abstractmethod
    def touch(self) -> None:
        """Raises if an event could not be written, and changes nothing."""

    @abstractmethod
    def origin_at(self, event: int) -> Origin:
        """For a saved agent that knows the events up to this one."""

    @abstractmethod
    def retire(self, successor: Origin) -> None:
        """It may then spend no more."""

    @property
    def holds_erased_bytes(self) -> bool:
        """Whether a later call has yet to overwrite them."""
        return False

    def _inserts(self) -> Iterator[tuple[str, list[object]]]:
        """The statements for the held rows, which are then no longer held."""
        for table, held in (self._held or {}).items():
            rows, marks = list(held.values()), f"({', '.join('?' * (COPIED[table].count(',') + 1))})"
            held.clear()
            for start in range(0, len(rows), at_once := _MOST_VALUES // marks.count("?")):
                some = rows[start : start + at_once]
                yield (
                    f"INSERT INTO @{table} VALUES {', '.join([marks] * len(some))}",
                    [*itertools.chain(*some)],
                )

    def _write_held(self) -> None:
        for query, values in self._inserts():
            self._rows(query, *values)

    def _add(self, table: str, *row: object) -> None:
        if self._held is None:
            self._rows(f"INSERT INTO @{table} VALUES ({', '.join('?' * len(row))})", *row)
        else:
            self._held[table][row[0]] = row
            if len(self._held[table]) >= _MOST_HELD:
                self._write_held()

    def last_event(self) -> int:
        self._write_held()
        return super().last_event()

    def append(self, number: int, event: Mapping[str, object]) -> None:
        """Outside `one_flush`, it returns once the event is on disk."""
        self._add("events", number, as_json(event))
        self.latest = number

    def events_under(
        self, digest: int, digests_of: Callable[[Document], Iterable[int]]
    ) -> Iterator[tuple[int, Document]]:
        """The newest first. The index is brought up to date only here, so other calls do not pay for it."""
        self.claim()
        with self.one_flush():
            done = max(
                self._one("SELECT coalesce(max(event), 0) FROM @keys WHERE digest = -1"), self.archived()
            )
            documents = enumerate(self.events(done, last := self.last_event()), done + 1)
            pairs = (
                value
                for number, each in documents
                for own in set(digests_of(each))
                for value in (own, number)
            )
            while values := list(itertools.islice(pairs, _MOST_VALUES - 1)):
                self._rows(f"INSERT INTO @keys VALUES {', '.join(['(?, ?)'] * (len(values) // 2))}", *values)
            if last > done:
                self._rows("DELETE FROM @keys WHERE digest = -1")
                self._rows("INSERT INTO @keys VALUES (-1, ?)", last)
        query = "SELECT id, body FROM @keys JOIN @events ON id = event WHERE digest = ? AND event <= ?"
        while rows := self._rows(f"{query} ORDER BY event DESC LIMIT 16", digest, last):
            yield from ((number, json.loads(body)) for number, body in rows)
            last = rows[-1][0] - 1

    def rewrite(self, number: int, event: Mapping[str, object], digest: int) -> None:
        """It is then no longer under this digest. It keeps at least its old length, so that SQLite
        overwrites it where it lies and moves no other."""
        self._rows("DELETE FROM @keys WHERE digest = ? AND event = ?", digest, number)
        body = as_json(event).ljust(self._rows("SELECT length(body) FROM @events WHERE id = ?", number)[0][0])
        self._rows("UPDATE @events SET body = ? WHERE id = ?", body, number)

    def forget(self, text: str) -> None:
        """Ends an erasure, inside `one_flush`. Refusals that format version 2 stored in the clear lose their
        messages if they hold this text, or a row of features."""
        self._write_held()
        query = "SELECT id, reply FROM @requests WHERE status != 200 AND substr(reply, 1, 9) != ?"
        for name, reply in self._rows(query, b'{"masked"'):
            if json.dumps(text, ensure_ascii=False)[1:-1].encode() in reply or b"state {" in reply:
                blank = as_json(json.loads(reply) | {"message": "(erased)"}).encode().ljust(len(reply))
                self._rows("UPDATE @requests SET reply = ? WHERE id = ?", blank, name)

    def add_reading(self, next_event: int, status: Mapping[str, object]) -> None:
        self._rows("INSERT INTO @readings VALUES (?, ?) ON CONFLICT DO NOTHING", next_event, as_json(status))

    def replace_snapshot(self, after_event: int, archive: bytes) -> None:
        """Unless another writer has stored a later one."""
        with self.one_flush():
            if after_event >= self.snapshot_event():
                self._rows("DELETE FROM @snapshot")
                for piece in pieces(archive):
                    self._rows("INSERT INTO @snapshot VALUES (?, ?)", after_event, piece)

    def add_request(self, name: str, digest: bytes, status: int, reply: bytes) -> None:
        self._add("requests", name, digest, status, reply, self.latest)

    def expect_requests(self, names: Iterable[str]) -> None:
        """In this transaction, `earlier_request` will be asked for these."""
        return

    def earlier_request(self, name: str) -> Row | None:
        """Its digest, and the status and body of its reply."""
        if self._held and name in self._held["requests"]:
            return self._held["requests"][name][1:4]
        return next(iter(self._rows("SELECT digest, status, reply FROM @requests WHERE id = ?", name)), None)
