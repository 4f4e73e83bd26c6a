"""A journal in PostgreSQL, which many processes write in turn. Each agent's tables have their own schema.

A *turn* is one transaction. It locks the agent's one row in `home`, reads the events that it has missed, and
adds its own. So the events have one order, and each writer has seen all the earlier ones. Locks, durability
and failover are the database's. If a writer stalls in its turn, the database ends that transaction.
"""

import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict

from budgetrl.base.errors import InputError
from budgetrl.storage.addresses import Address
from budgetrl.storage.archive import VERSIONS, check_version
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.copies import JournalError, Origin
from budgetrl.storage.journal_tables import COPIED, Reader, Row, Writer, as_json, pieces

STALL = 10.0  # seconds of silence in a turn, after which the database ends it
_PATIENCE, _LONGEST_TURN, _LEASE = 60.0, 1800.0, 30.0  # seconds: to wait for a turn, to keep one, and to plan
_MOST_NEWS = 2000  # events that come with the start of a turn
_DEFAULTS = {
    "application_name": "budgetrl",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
    "target_session_attrs": "read-write",
}
_TABLES = {
    "home": "version int NOT NULL, identity text NOT NULL, generation bigint NOT NULL, halted text, "
    "rewritten bigint NOT NULL DEFAULT 0, plans bigint NOT NULL DEFAULT 0, planning_until timestamptz",
    "events": "id bigint PRIMARY KEY, body text NOT NULL",
    "snapshot": "after_event bigint NOT NULL, archive bytea NOT NULL, rowid bigserial",
    "plan": "after_event bigint NOT NULL, archive bytea NOT NULL",
    "readings": "id bigint PRIMARY KEY, body text NOT NULL",
    "requests": 'id text COLLATE "C" PRIMARY KEY, digest bytea NOT NULL, status int NOT NULL, '
    "reply bytea NOT NULL, event bigint",
    "keys": "digest bigint, event bigint, PRIMARY KEY (digest, event)",
    "archived": "event bigint PRIMARY KEY",
}
_RETIRED, _BEHIND = "retired", "behind"  # why an agent is halted
Statement = tuple[str, Sequence[object]]


class News(NamedTuple):
    """What a transaction finds at its start."""

    version: int
    halted: str | None
    rewritten: int  # A writer that lacks this event must start again from the snapshot.
    plans: int  # that have been shared so far
    is_planning: bool  # whether some writer has lately begun one
    events: list[Row]  # from the `latest` on, which is included

    @property
    def is_whole(self) -> bool:
        return len(self.events) < _MOST_NEWS


class PostgresJournal(Writer):
    _BYTES, _KIND = "bytea", """substring(body FROM '"kind": *"([a-z_]+)"')"""

    def __init__(self, place: PathLike, exists: bool = True) -> None:
        self.place, self._address, self._process = place, Address.of(place), os.getpid()
        self.name, self._schema = self._address.name, f'"budgetrl_{self._address.agent}"'
        self._connection: psycopg.Connection[Row] | None = None
        self._began: float | None = None  # the present transaction, by this machine's steady clock
        self._is_closed, self._clock_ahead, self.may_be_halted = False, 0.0, False
        self._earlier: dict[str, Row | None] = {}
        self._last_words: list[Statement] = []
        self._last_event: Row | None = None  # of this transaction
        threading.Thread(
            target=_keep_alive, args=(weakref.ref(self),), name="budgetrl turn", daemon=True
        ).start()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            if exists:
                with self.one_view():
                    identity, generation = self._rows("SELECT identity, generation FROM @home")[0]
                self._origin = Origin(-1, generation, identity, Path(self.name))
            on_failure.pop_all()

    # The connection

    def _connected(self) -> psycopg.Connection[Row]:
        if os.getpid() != self._process:
            raise JournalError(
                f"this connection belongs to process {self._process}: call Agent.resume in each"
            )
        if self._is_closed:
            raise JournalError(f"the journal {self.name} is closed: continue with Agent.resume")
        if self._connection is None or (self._connection.closed and self._began is None):
            try:
                given = conninfo_to_dict(self._address.url)
            except psycopg.Error:
                raise InputError(
                    "the database's URL has an unknown parameter, a space or a stray %"
                ) from None
            unset = {name: value for name, value in _DEFAULTS.items() if name not in given}
            self._connection = psycopg.connect(
                self._address.url,
                autocommit=True,
                cursor_factory=psycopg.ClientCursor,
                **unset,  # type: ignore[arg-type]
            )
        return self._connection

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
            raise JournalError(
                f"there is no agent at {self.name}: check the name, or see `budgetrl init`"
            ) from None
        except psycopg.Error as error:
            cause = error.diag.message_primary or " ".join(str(error).split())
            if isinstance(error, psycopg.ProgrammingError | psycopg.IntegrityError | psycopg.DataError):
                raise JournalError(f"cannot use {self.name}: {cause}") from None
            if self._connection:  # After a failover, another server may be the one to write to.
                self._connection.close()
            raise ConnectionError(f"cannot reach {self.name}: {cause}") from None

    def _run(self, statements: Iterable[Statement]) -> list[list[Row]]:
        """In one message, since the database can end a stalled turn only between messages."""
        queries, values = list[str](), list[object]()
        for query, own in statements:
            queries.append(query)
            values += own
        with self._explaining(), self._connected().cursor() as cursor:
            cursor.execute(";".join(queries).replace("?", "%s").replace("@", f"{self._schema}."), values)
            found = [cursor.fetchall()] if cursor.rownumber is not None else []
            while cursor.nextset():
                found += [cursor.fetchall()] if cursor.rownumber is not None else []
            return found

    def _rows(self, query: str, *values: object) -> list[Row]:
        return next(iter(self._run([(query, values)])), [])

    def now(self) -> float:
        """By the database's clock, on which all the writers agree."""
        return time.monotonic() + self._clock_ahead

    def close(self) -> None:
        self._is_closed = True
        if self._connection and os.getpid() == self._process:
            self._connection.close()

    # Transactions

    @property
    def is_in_transaction(self) -> bool:
        return self._began is not None

    @contextlib.contextmanager
    def _transaction(self, is_turn: bool) -> Iterator[None]:
        if self._began is not None:
            yield
            return
        was_open = self._connection is not None and not self._connection.closed
        try:
            try:
                self._begin(is_turn)
            except ConnectionError:
                if not was_open:
                    raise
                self._begin(is_turn)  # The connection may have been lost long ago.
            yield
        finally:
            self._began = self._held = None
            connection, idle = self._connection, psycopg.pq.TransactionStatus.IDLE
            if connection and not connection.closed and connection.info.transaction_status != idle:
                with contextlib.suppress(ConnectionError, JournalError):
                    self._rows("ROLLBACK")

    def _begin(self, is_turn: bool) -> None:
        opening = _opening(is_turn, STALL)
        news = f"SELECT id, body FROM @events WHERE id >= ? ORDER BY id LIMIT {_MOST_NEWS}", [self.latest]
        *_, (home,), ((now,),), events = self._run([(opening, ()), news])
        self._began, self.news = time.monotonic(), News(*home, events)  # type: ignore[call-arg]
        self._clock_ahead = now - self._began
        try:
            check_version("journal", self.news.version)
        except InputError as error:
            raise JournalError(f"{self.name}: {error}") from None

    def one_view(self) -> contextlib.AbstractContextManager[None]:
        return self._transaction(is_turn=False)

    @contextlib.contextmanager
    def one_flush(self) -> Iterator[None]:
        """A turn."""
        if self._held is not None:
            yield
            return
        with self._transaction(is_turn=True):
            self._held, self._earlier, self._last_words = {"events": {}, "requests": {}}, {}, []
            self._last_event = None
            yield
            try:
                self._run([*self._inserts(), *self._last_words, ("COMMIT", ())])
                return
            except ConnectionError as error:
                failure = error
        self._require_committed(failure)

    def _require_committed(self, failure: ConnectionError) -> None:
        """The connection was lost in mid-commit. Once the lock is free, the last event tells the outcome."""
        if (last := self._last_event) is None:
            raise failure
        deadline = time.monotonic() + STALL
        while True:
            try:
                with self._transaction(is_turn=True):
                    found = self._rows("SELECT id, body FROM @events WHERE id = ?", last[0])
                break
            except ConnectionError:
                if time.monotonic() > deadline:
                    raise ConnectionError(f"{failure}. The call may or may not have been recorded") from None
                time.sleep(0.1)
        if found != [last]:
            raise ConnectionError(f"{failure}. The call was not recorded")

    def append(self, number: int, event: Mapping[str, object]) -> None:
        self._last_event, self.latest = (number, as_json(event)), number
        self._add("events", *self._last_event)

    # Who may spend

    @property
    def is_claimed(self) -> bool:
        return not self._is_closed

    def claim(self) -> None:
        if self.news.halted == _RETIRED:
            raise JournalError(f"the agent at {self.name} has been moved by `budgetrl copy`: use the copy")
        if self.news.halted and not self.may_be_halted:
            raise JournalError(
                f"{self.name} has lost calls that it had acknowledged, as after a failover to a standby that "
                "lagged. Say what was spent beyond what `budgetrl status` shows: "
                "budgetrl restore URL URL --spent AMOUNT"
            )

    def _halt(self, why: str | None) -> None:
        self._rows("UPDATE @home SET halted = ?", why)
        self.news = self.news._replace(halted=why)

    def halt_for_a_loss(self) -> None:
        """Until a restore says what the lost events spent."""
        self._halt(self.news.halted or _BEHIND)

    def go_on(self) -> None:
        self._halt(None)

    def retire(self, successor: Origin) -> None:
        self._halt(_RETIRED)

    def origin(self) -> Origin:
        return self._origin

    def origin_at(self, event: int) -> Origin:
        """No file can know that the others have not gone on."""
        return self._origin

    def touch(self) -> None:
        with self.one_flush():
            self.claim()

    # The rest of its tables

    def forget(self, text: str) -> None:
        super().forget(text)
        self._rows("DELETE FROM @plan; UPDATE @home SET rewritten = ?", self.last_event() + 1)

    def drop_until(self, event: int) -> None:
        self._rows("UPDATE @home SET rewritten = greatest(rewritten, ?)", event + 1)
        super().drop_until(event)

    def expect_requests(self, names: Iterable[str]) -> None:
        self._earlier = dict.fromkeys(names)
        if wanted := [each for each in self._earlier if "\0" not in each]:
            found = self._rows("SELECT id, digest, status, reply FROM @requests WHERE id = ANY(?)", wanted)
            self._earlier |= {name: tuple(rest) for name, *rest in found}

    def add_request(self, name: str, digest: bytes, status: int, reply: bytes) -> None:
        super().add_request(name, digest, status, reply)
        self._earlier[name] = digest, status, reply

    def earlier_request(self, name: str) -> Row | None:
        return self._earlier[name] if name in self._earlier else super().earlier_request(name)

    def begin_planning(self) -> None:
        """So that for a while, no other writer does."""
        until = f"clock_timestamp() + interval '{_LEASE:g} s'"
        self._last_words.append((f"UPDATE @home SET planning_until = {until}", ()))

    def share_plan(self, after_event: int, archive: bytes) -> None:
        self._last_words.append(
            ("UPDATE @home SET plans = plans + 1, planning_until = NULL; DELETE FROM @plan", ())
        )
        self._last_words.append(("INSERT INTO @plan VALUES (?, ?)", (after_event, archive)))

    def plan(self) -> Row | None:
        """The latest: its event, and its archive."""
        return next(iter(self._rows("SELECT after_event, archive FROM @plan")), None)

    # A new one

    def require_new(self, identity: str = "") -> None:
        """The name must be free, and no agent in the database may have this identity."""
        if self._rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema.strip('"')):
            raise InputError(
                f"{self.name} already exists: continue it with Agent.resume or budgetrl serve, or choose a "
                f"new name. If it is damaged or was moved, DROP SCHEMA {self._schema} CASCADE frees this one"
            )
        query = "SELECT table_schema FROM information_schema.tables WHERE table_name = 'home'"
        for (schema,) in (
            self._rows(f"{query} AND table_schema ~ '^budgetrl_[A-Za-z0-9_-]+$'") if identity else ()
        ):
            if self._rows(
                f'SELECT 1 FROM "{schema}".home WHERE identity = ? AND halted IS DISTINCT FROM ?',
                identity,
                _RETIRED,
            ):
                raise InputError(
                    f"this agent is already in the database as {schema.removeprefix('budgetrl_')!r}, and "
                    f'both would spend the same budget. Go on with that one, or DROP SCHEMA "{schema}" first'
                )

    def create(
        self,
        origin: Origin,
        snapshot: tuple[int, bytes],
        source: Reader | None = None,
        last_step: Callable[[], object] = lambda: None,
    ) -> None:
        """With the rows of `source`. It exists once the `last_step` has succeeded."""
        self.require_new()
        tables = "; ".join(f"CREATE TABLE @{name} ({columns})" for name, columns in _TABLES.items())
        with self._explaining(), self._connected().transaction(), self._connected().cursor() as cursor:
            self._rows(f"{_DURABLE}; CREATE SCHEMA {self._schema}; {tables}")
            self._rows(
                "INSERT INTO @home VALUES (?, ?, ?)", VERSIONS["journal"], origin.identity, origin.generation
            )
            for piece in pieces(snapshot[1]):
                self._rows("INSERT INTO @snapshot VALUES (?, ?)", snapshot[0], piece)
            for table in COPIED if source else ():
                with cursor.copy(f"COPY {self._schema}.{table} FROM STDIN") as copy:
                    for row in source.all_rows(table) if source else ():
                        copy.write_row(row)
            last_step()


_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


@functools.cache
def _opening(is_turn: bool, stall: float) -> str:
    """Every setting ends with the transaction, so a pooler may pass the connection on."""
    home = "SELECT version, halted, rewritten, plans, planning_until > clock_timestamp() FROM @home"
    clock = "SELECT date_part('epoch', clock_timestamp())"
    if not is_turn:
        return f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {home}; {clock}"
    limits = {
        "idle_in_transaction_session_timeout": stall,
        "tcp_user_timeout": stall,
        "lock_timeout": _PATIENCE,
    }
    settings = "; ".join(f"SET LOCAL {name} = {1000 * seconds:.0f}" for name, seconds in limits.items())
    return f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}; {_DURABLE}; {home} FOR UPDATE; {clock}"


def _keep_alive(reference: "weakref.ref[PostgresJournal]") -> None:
    """Tells the database that a long turn, as for a large table, is still at work."""
    while (journal := reference()) and not journal._is_closed:
        began, connection, journal = journal._began, journal._connection, None
        if began and connection and STALL / 5 < time.monotonic() - began < _LONGEST_TURN:
            with contextlib.suppress(psycopg.Error):
                connection.execute("SELECT 1")
        time.sleep(STALL / 5)
