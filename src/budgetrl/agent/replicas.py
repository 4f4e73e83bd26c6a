"""One agent in many processes. Each has all of it in memory, and they take turns at a journal in PostgreSQL.

A turn first applies the events that the others have written. So every call is judged by the same ledgers as
if there were one process, and no replica holds money of its own. Only plans are not repeated: the replica
that makes one shares it, and the others take it up after the same event.
"""

import contextlib
import functools
import io
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from budgetrl.agent import events, snapshots
from budgetrl.agent.apply import apply
from budgetrl.agent.events import Event
from budgetrl.agent.learning import Learning
from budgetrl.agent.replanning import is_planned
from budgetrl.agent.state import AgentState
from budgetrl.agent.stores import JournalStore
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.learners.saving import learner_section, with_own_parts
from budgetrl.storage.addresses import is_database
from budgetrl.storage.archive import reading, unpack
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.copies import JournalError, Origin
from budgetrl.storage.journal import Journal
from budgetrl.storage.journals import in_database

if TYPE_CHECKING:
    from budgetrl.storage.postgres import PostgresJournal

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_FAR_BEHIND = 20_000  # events, past which the snapshot is the quicker way


def created(place: PathLike, agent: AgentState) -> JournalStore:
    snapshot = snapshots.packed(*snapshots.take(agent))
    if not is_database(place):
        return JournalStore(Journal(place, snapshot), agent)
    with in_database(place, exists=False) as database:
        database.create(Origin.new(Path()), (0, snapshot))
    return resumed(place)


def resumed(place: PathLike, background: bool = False) -> JournalStore:
    """With `background`, plans are made there whatever the agent was created with."""
    with contextlib.ExitStack() as on_failure:
        store: JournalStore
        if is_database(place):
            store = SharedStore(on_failure.enter_context(in_database(place)), background)
        else:
            store = JournalStore(on_failure.enter_context(Journal(place)), None, background)
        store.current()
        on_failure.pop_all()
    return store


class SharedStore(JournalStore):
    journal: "PostgresJournal"

    def __init__(self, journal: "PostgresJournal", background: bool) -> None:
        super().__init__(journal, None, background)
        self._plans, self._is_planning = -1, False  # the shared ones that it knows; whether it makes the next
        self._time = 0.0  # of the last event in memory
        self._acknowledged = 0, 0.0  # the number and the time of the last one that is known to be committed
        self._has_waited = False

    def current(self) -> AgentState:
        if self._agent is None and self.journal.is_in_transaction:
            self._catch_up()
        elif self._agent is None:
            with self._begun(self.journal.one_view):
                pass
        return cast(AgentState, self._agent)

    def refresh(self) -> None:
        if self.journal.is_claimed and not self.journal.is_in_transaction:
            with self._begun(self.journal.one_view):
                pass

    @contextlib.contextmanager
    def _begun(self, transaction: Callable[[], contextlib.AbstractContextManager[None]]) -> Iterator[None]:
        """With memory up to date. A replica that is far behind does not catch up while the others wait."""
        journal, number = self.journal, self._acknowledged[0]
        journal.latest = number
        with transaction():
            news, has_loss = journal.news, self._is_a_call_lost()
            is_near = self._agent is not None and news.is_whole and number >= news.rewritten
            if not has_loss and (is_near or transaction == journal.one_view or self._has_waited):
                self._catch_up()
                self._acknowledged, self._has_waited = (self._events, self._time), False
                yield
                return
        if has_loss:
            self._halt_unless_restored()
        self.refresh()
        self._has_waited = True
        with self._begun(transaction):
            yield

    def _is_a_call_lost(self) -> bool:
        """Erasing keeps an event's number and time. Archiving leaves a later event."""
        number, time = self._acknowledged
        if not self.journal.news.events:
            return number > 0
        first, body = self.journal.news.events[0]
        return first == number and json.loads(body).get("time", 0.0) != time

    def _halt_unless_restored(self) -> None:
        journal, self._agent = self.journal, None
        with journal.one_flush():
            restores = journal.events_of_kinds(["restore"], journal.last_event())
            if not any(each["time"] > self._acknowledged[1] for each in restores):
                journal.halt_for_a_loss()
        self._acknowledged = 0, 0.0

    @contextlib.contextmanager
    def one_flush(self) -> Iterator[None]:
        """The outermost is a turn."""
        journal = self.journal
        if journal.is_in_transaction:
            with super().one_flush():
                yield
            return
        with contextlib.ExitStack() as turn:
            turn.enter_context(self._begun(journal.one_flush))
            journal.claim()
            try:
                if (agent := self.current()).learning and agent.learning.planning:
                    is_planned(agent)
                agent.others_plan = bool(journal.news.is_planning) and not self._is_planning
                yield
                self._share_plans(cast(Learning, self.current().learning))
                turn.close()
            except BaseException:
                self._agent = None
                raise
        self._acknowledged = self._events, self._time

    def _catch_up(self) -> None:
        journal, news, agent, self._agent = self.journal, self.journal.news, self._agent, None
        is_far_behind = not news.is_whole and journal.snapshot_event() > self._events + _FAR_BEHIND
        if agent is None or is_far_behind or self._events < news.rewritten:
            agent = self._from_snapshot()
            documents = journal.events(self._events, journal.last_event())
        else:
            rest = () if news.is_whole else journal.events(news.events[-1][0], journal.last_event())
            documents = itertools.chain(
                [json.loads(body) for n, body in news.events if n > self._events], rest
            )
        plan, self._plans = journal.plan() if news.plans != self._plans else None, news.plans
        for document in itertools.chain([None], documents):
            if document:
                for event in events.read([document]):
                    apply(agent, events.decoded(event, agent.states))
                self._events, self._time = self._events + 1, document.get("time", 0.0)
            if plan and plan[0] == self._events:
                self._take_up(cast(Learning, agent.learning), plan[1])
        journal.latest, self._agent = self._events, agent

    def _from_snapshot(self) -> AgentState:
        self._events, archive = self.journal.snapshot()
        self._time = next(self.journal.events(self._events - 1, self._events), {}).get("time", 0.0)
        with reading(self.journal.name, "journal"):
            agent = snapshots.restore(*unpack(io.BytesIO(archive), "agent"))
        agent.background, agent.plans_in_replay = agent.background or self._background, False
        self._packing, self._plans, self._is_planning = None, -1, False
        return agent

    def commit(self, event: Event) -> str | None:
        assert self.journal.is_in_transaction, "a call that changes the agent must take a turn"
        complaint, self._time = super().commit(event), event.time
        return complaint

    def _last_snapshot(self) -> None:
        """In a turn, so that it holds no call that the database has lost."""
        agent = self._agent
        try:
            with self.one_flush():
                super()._last_snapshot()
        finally:
            self._agent = self._agent or agent

    def _take_up(self, learning: Learning, archive: bytes) -> None:
        document, arrays = unpack(io.BytesIO(archive), "agent")
        if document["revision"] == learning.learner.revision:
            learning.replace(with_own_parts(learning.learner, document["state"], arrays))
            learning.planning, learning.has_new_plan, self._is_planning = None, False, False

    def _share_plans(self, learning: Learning) -> None:
        if learning.has_new_plan:
            scalars, arrays = learner_section(learning.learner)
            document = {"revision": learning.learner.revision, "state": scalars}
            self.journal.share_plan(self._events, snapshots.packed(document, arrays))
            learning.has_new_plan, self._is_planning, self._plans = False, False, self._plans + 1
        if learning.planning and not self._is_planning:
            self.journal.begin_planning()
        self._is_planning = learning.planning is not None

    def in_turn(
        self,
        call: Callable[Arguments, Result],
        lock: Callable[[], contextlib.AbstractContextManager[object]],
        first: Callable[[], object],
    ) -> Callable[Arguments, Result]:
        """One of an agent's calls. What a refused one has written, such as its refusal, is kept."""

        @functools.wraps(call)
        def wrapped(*positional: Arguments.args, **named: Arguments.kwargs) -> Result:
            with lock(), contextlib.ExitStack() as turn:
                if not self.journal.is_in_transaction:
                    turn.enter_context(self.one_flush())
                try:
                    first()
                    return call(*positional, **named)
                except JournalError:
                    raise
                except (InputError, BudgetExhausted) as error:
                    refusal = error
            raise refusal

        return wrapped
