"""Where an agent's events go: to its memory alone, or to a journal too.

A journal is the truth, and memory is a shortcut. A call changes memory first and then writes its event. If
anything at all goes wrong in between, memory is read anew from the journal before its next use.
"""

import contextlib
import io
import json
import secrets
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial

from budgetrl.agent import events, snapshots
from budgetrl.agent.apply import apply
from budgetrl.agent.background import BackgroundJob
from budgetrl.agent.events import Event
from budgetrl.agent.replanning import plan_first
from budgetrl.agent.state import AgentState
from budgetrl.agent.status import reading_of
from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.base.jit import seconds_compiling
from budgetrl.storage.archive import Document, reading, unpack
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.copies import Origin
from budgetrl.storage.journal_tables import Reader, Writer, as_json

# A snapshot is due once a replay would take this many seconds, and this many times what the last one took.
_REPLAY, _REPLAY_PER_SNAPSHOT = 0.3, 3
_TO_READ = 15e-6  # seconds for an event, beside applying it
# Readings are at least this many events apart, and a part of all the events so far.
_READING_EVERY, _READING_GAP = 20, 0.02


class Store:
    """Holds an agent in memory, and applies its events."""

    undoes_failures = False  # whether an exception inside `one_flush` takes back its events

    def __init__(self, agent: AgentState, source: tuple[Origin, PathLike] | None = None) -> None:
        self._agent: AgentState | None = agent
        self.source = source  # the journal that a loaded agent has yet to take over from, and its file
        self._mark = 1 + secrets.randbits(62)

    def current(self) -> AgentState:
        return self._agent  # type: ignore[return-value]

    def refresh(self) -> None:
        """Before reading: learn what other processes have done."""
        return

    def commit(self, event: Event) -> str | None:
        """As `apply`."""
        if self.source is not None and isinstance(event, events.Acted | events.Tabled):
            self.source[0].take_over(self.source[1], self._mark)
            self.source = None
        return apply(self._agent, event)  # type: ignore[arg-type]

    def one_flush(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def origin(self) -> Origin | None:
        return self.source and self.source[0]

    def saved(self) -> tuple[Document, dict[str, Array]]:
        document, arrays = snapshots.take(self.current())
        return document | ({"journal": origin.to_json()} if (origin := self.origin()) else {}), arrays

    def close(self) -> None:
        return


class JournalStore(Store):
    """Also writes each event to a journal, with a snapshot now and then."""

    undoes_failures = True

    def __init__(self, journal: Writer, agent: AgentState | None, background: bool = False) -> None:
        self.journal, self._agent = journal, agent  # None while memory cannot be trusted
        self._events = self._reading_due = 0
        self._resumed_at, self._background = journal.last_event() if agent is None else -1, background
        self._to_replay = self._to_pack = 0.0  # seconds
        self._packing: BackgroundJob[tuple[int, bytes]] | None = None

    def current(self) -> AgentState:
        if self._agent is None:
            self._packing = None  # Its snapshot may hold events that never reached the disk.
            agent, after, self._events = replayed(self.journal, self._resumed_at, self._background)
            self._agent, self._to_replay = agent, _REPLAY * (after < self._events)
        return self._agent

    @contextlib.contextmanager
    def one_flush(self) -> Iterator[None]:
        """The calls inside are on disk at the end. After an exception, none of them has happened."""
        self.journal.claim()
        self.current()
        try:
            with self.journal.one_flush():
                yield
        except BaseException:
            self._agent = None
            raise

    def commit(self, event: Event) -> str | None:
        agent = self.current()
        self.journal.claim()
        self._read_if_due(agent, event)
        self._snapshot_if_due(agent)
        agent.describe(event)
        number, began, self._agent = self._events + 1, _work_so_far(), None
        try:
            complaint = apply(agent, event)
        except (InputError, BudgetExhausted):
            self._agent = self._agent or agent
            raise
        self._to_replay += _work_so_far() - began + _TO_READ
        if isinstance(event, events.Acted) and (insight := agent.present_learner_status()) != agent.insight:
            event.insight = agent.insight = insight
        try:
            if isinstance(event, events.Erased):
                self.journal.append(number, agent.to_json(events.Erased(event.time, None)))
                self._packing, self._to_replay = None, 0.0
                self.journal.replace_snapshot(number, snapshots.packed(*snapshots.take(agent)))
            else:
                self.journal.append(number, agent.to_json(event))
        finally:
            self._agent = None  # A signal handler may have read the journal meanwhile.
        self._events, self._agent = number, agent
        return complaint

    def _read_if_due(self, agent: AgentState, event: Event) -> None:
        """Also before the terms or the period change, so that a report has the last figures under the old."""
        is_turning = isinstance(event, events.Adjusted | events.SpecChanged | events.Rewound) or (
            isinstance(event, events.Ticked) and agent.treasury.is_due(event.time)
        )
        if is_turning or self._events >= self._reading_due:
            self.journal.add_reading(self._events + 1, reading_of(agent, event.time))
            self._reading_due = self._events + max(_READING_EVERY, int(_READING_GAP * self._events))

    def _snapshot_if_due(self, agent: AgentState) -> None:
        if self._packing is not None:
            if self._packing.is_done:
                done, self._packing = self._packing, None
                self.journal.replace_snapshot(*done.result())
        elif self._to_replay >= max(_REPLAY, _REPLAY_PER_SNAPSHOT * self._to_pack):
            began, after, archive = time.perf_counter(), self._events, self.packing()

            def timed() -> tuple[int, bytes]:
                result, self._to_pack = archive(), time.perf_counter() - began
                return after, result

            self._to_replay = 0.0
            if agent.background:
                self._packing = BackgroundJob(timed)
            else:
                self.journal.replace_snapshot(*timed())

    def origin(self) -> Origin:
        return self.journal.origin_at(self._events)

    def packing(self) -> Callable[[], bytes]:
        """Call the result for an archive of the agent: at once, or with `background`, on any thread."""
        document, arrays = self.saved()
        if self.current().background:
            document, arrays = json.loads(as_json(document)), deepcopy(arrays)
        return partial(snapshots.packed, document, arrays)

    def close(self) -> None:
        """Memory stays readable."""
        with self.journal, contextlib.suppress(InputError, OSError):
            self.current()
            if self.journal.is_claimed and (self._packing or self._to_replay > _REPLAY / 10):
                self._last_snapshot()

    def _last_snapshot(self) -> None:
        self.journal.replace_snapshot(self._events, snapshots.packed(*snapshots.take(self.current())))


def _work_so_far() -> float:
    return time.perf_counter() - seconds_compiling()


def replayed(
    journal: Reader, resumed_at: int = -1, background: bool = False, learns: bool = True
) -> tuple[AgentState, int, int]:
    """The agent from its snapshot and the events after that, with the numbers of the snapshot's and the last.

    The actions that were pending at the event `resumed_at` are in doubt.
    """
    with journal.one_view():
        (after, archive), last = journal.snapshot(), journal.last_event()
        with reading(journal.name, "journal"):
            agent = snapshots.restore(*unpack(io.BytesIO(archive), "agent"), learns)
            agent.background |= background
            agent.plans_in_replay &= not background
            if after <= resumed_at:
                for event in events.read(journal.events(after, resumed_at)):
                    apply(agent, events.decoded(event, agent.states))
                agent.treasury.doubt_pending()
            for event in events.read(journal.events(max(after, resumed_at), last)):
                apply(agent, events.decoded(event, agent.states))
    plan_first(agent)
    return agent, after, last
