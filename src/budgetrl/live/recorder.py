"""A session whose every change is written to a journal.

The journal is the truth, and memory is a shortcut. A call changes memory first and then writes its event. If
anything at all goes wrong in between, memory is read anew from the journal before its next use.
"""

import contextlib
import io
import json
from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import TypeVar

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.live import calls, snapshots
from budgetrl.live.background import BackgroundJob
from budgetrl.live.episodes import WAITING
from budgetrl.live.keys import key_to_json
from budgetrl.live.options import Caps, calendar_to_json
from budgetrl.live.replay import replayed
from budgetrl.live.session import EitherState, Session
from budgetrl.live.status import reading_of
from budgetrl.model.caps import caps_to_json
from budgetrl.storage.archive import Document, pack
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.copies import Origin
from budgetrl.storage.journal import Journal, as_json

Answer = TypeVar("Answer")

# Events between snapshots: few enough to replay in a second. A larger agent, being slower to save, has more.
_SNAPSHOT_EVERY = 10_000
_SMALL_AGENT = 2**23  # bytes
# Readings are at least this many events apart, and a part of all the events so far.
_READING_EVERY, _READING_GAP = 20, 0.02


class Recorder:
    """Has the calls of `Session`."""

    def __init__(self, journal: Journal, session: Session | None, background: bool = False) -> None:
        self.journal, self._session = journal, session  # None while memory cannot be trusted
        self._events = self._snapshot_at = self._reading_due = 0
        self._resumed_at = journal.last_event() if session is None else -1
        self._background, self._size = background, 0
        self._packing: BackgroundJob[tuple[int, bytes]] | None = None

    @classmethod
    def create(cls, path: PathLike, session: Session) -> "Recorder":
        return cls(Journal(path, packed(*snapshots.take(session))), session)

    @classmethod
    def resume(cls, path: PathLike, background: bool = False) -> "Recorder":
        """With `background`, plans are made there whatever the agent was created with."""
        with contextlib.ExitStack() as on_failure:
            recorder = cls(on_failure.enter_context(Journal(path)), None, background)
            recorder.current()
            on_failure.pop_all()
        return recorder

    def current(self) -> Session:
        if self._session is None:
            self._packing = None  # Its snapshot may hold events that never reached the disk.
            session, self._snapshot_at, self._events = replayed(
                self.journal, self._resumed_at, self._background
            )
            self._session = session
        return self._session

    @contextlib.contextmanager
    def one_flush(self) -> Iterator[None]:
        """The calls inside are on disk at the end. After an exception, none of them has happened."""
        self.journal.claim()
        self.current()
        try:
            with self.journal.one_flush():
                yield
        except BaseException:
            self._session = None
            raise

    def _read_if_due(self, session: Session) -> None:
        if self._events >= self._reading_due:
            self.journal.add_reading(self._events + 1, reading_of(session))
            self._reading_due = self._events + max(_READING_EVERY, int(_READING_GAP * self._events))

    def _snapshot_if_due(self, session: Session) -> None:
        if self._packing is not None:
            if self._packing.is_done:
                done, self._packing = self._packing, None
                self.journal.replace_snapshot(*done.result())
        elif self._events - self._snapshot_at >= _SNAPSHOT_EVERY * max(1, self._size // _SMALL_AGENT):
            after, archive = self._events, self.packing()
            if session.background:
                self._packing = BackgroundJob(lambda: (after, archive()))
            else:
                self.journal.replace_snapshot(after, archive())
            self._snapshot_at = after

    def origin(self) -> Origin:
        origin = self.journal.origin()
        home = origin.home if origin.has_counter else self.journal.file
        return origin._replace(home=home, event=-1 if self.journal.is_backup else self._events)

    def packing(self) -> Callable[[], bytes]:
        """Call the result for an archive of the agent: at once, or with `background`, on any thread."""
        document, arrays = snapshots.take(session := self.current())
        document["journal"] = self.origin().to_json()
        if session.background:
            document, arrays = json.loads(as_json(document)), deepcopy(arrays)
        self._size = sum(each.nbytes for each in arrays.values())
        return partial(packed, document, arrays)

    def _change(self, kind: str, key: Hashable, call: Callable[[Session, Document], Answer]) -> Answer:
        """`call` makes the change and fills in the event. If it refuses, it must have changed nothing."""
        session = self.current()
        self.journal.claim()
        self._read_if_due(session)
        self._snapshot_if_due(session)
        number, event = self._events + 1, {"kind": kind, "time": session.now, "key": key_to_json(key)}
        self._session = None
        try:
            answer = call(session, event)
        except (InputError, BudgetExhausted):
            self._session = self._session or session
            raise
        try:
            self.journal.append(number, event)
        finally:
            self._session = None  # A signal handler may have read the journal meanwhile.
        self._events, self._session = number, session
        return answer

    def rewind(self, time: float) -> None:
        def call(session: Session, event: Document) -> None:
            session.rewind(time)
            event.update(time=time)

        self._reading_due = 0  # so that a report has the last figures of the period that is left
        self._change("rewind", None, call)

    def tick(self) -> None:
        session = self.current()
        if session.pacer and session.pacer.is_due(session.now):
            self._reading_due = 0

        def call(session: Session, event: Document) -> None:
            silent = session.silent_keys()
            event.update(expired=[key_to_json(key) for key in silent], lost=lost_steps(session, silent))
            session.tick(silent)
            if session.pacer and session.pacer.calendar.period:
                event.update(period=session.pacer.pacing.period)

        self._change("tick", None, call)

    def turn_away(self, key: Hashable, state: EitherState, mask: Array | None) -> None:
        def call(session: Session, event: Document) -> None:
            session.turn_away(key, state, mask)
            if session.pacer:
                event.update(state=session.to_json(state), mask=mask)

        self._change("refusal", key, call)

    def credit(self, key: Hashable, reward: float) -> None:
        def call(session: Session, event: Document) -> None:
            session.credit(key, reward)
            event.update(reward=reward)

        self._change("credit", key, call)

    def act(self, key: Hashable, state: EitherState, mask: Array | None) -> int:
        def call(session: Session, event: Document) -> int:
            action = session.act(key, state, mask)
            chance = session.state.episodes.chance[session.slots[key]]
            event.update(state=session.to_json(state), action=action, probability=chance, mask=mask)
            return action

        return self._change("act", key, call)

    def observe(
        self,
        key: Hashable,
        reward: float,
        cost: float | list[float],
        reached: EitherState,
        terminated: bool,
        truncated: bool,
        mask: Array | None,
    ) -> str:
        def call(session: Session, event: Document) -> str:
            table, slot = session.state.episodes, session.slots.get(key, 0)
            if table.status[slot] >= WAITING:
                state = session.to_json(session.state_of(slot))
                event.update(episode=table.number[slot], step=table.step[slot], state=state)
            complaint = session.observe(key, reward, cost, reached, terminated, truncated, mask)
            chance = table.chance[slot]
            event.update(action=table.action[slot], probability=None if np.isnan(chance) else chance)
            next_state = None if reached is None else session.to_json(reached)
            event.update(reward=reward, cost=table.cost[slot], next_state=next_state)
            event.update(terminated=terminated, truncated=truncated, mask=mask)
            return complaint

        return self._change("observe", key, call)

    def give_up(self, key: Hashable, how: int) -> None:
        def call(session: Session, event: Document) -> None:
            if how != calls.CANCEL:
                event.update(lost=lost_steps(session, [key]))
            session.give_up(key, how)

        self._change(calls.GIVING_UP[how], key, call)

    def exhaust(self, key: Hashable) -> None:
        self._change("exhaust", key, lambda session, _: session.exhaust(key))

    def adjust(self, caps: Caps) -> None:
        def call(session: Session, event: Document) -> None:
            session.adjust(caps)
            event.update(episodes=caps.episodes, calendar=calendar_to_json(caps.calendar))
            event.update(budget=caps_to_json(caps.budget), cost_limit=caps_to_json(caps.cost_limit))

        self._reading_due = 0  # so that a report knows what was spent under the old caps
        self._change("adjust", None, call)

    def close(self) -> None:
        """Memory stays readable."""
        with self.journal, contextlib.suppress(InputError, OSError):
            session = self.current()
            is_behind = self._packing or self._events - self._snapshot_at > _SNAPSHOT_EVERY // 10
            if self.journal.is_claimed and is_behind:
                self.journal.replace_snapshot(self._events, packed(*snapshots.take(session)))


def lost_steps(session: Session, keys: list[Hashable]) -> list[Document]:
    """For a log: the pending actions of these episodes, which are about to be charged their worst case."""
    table, slots = session.state.episodes, {key: session.slots[key] for key in keys if key in session.slots}
    return [
        {
            "key": key_to_json(key),
            "episode": table.number[slot],
            "step": table.step[slot],
            "state": session.to_json(session.state_of(slot)),
            "action": table.action[slot],
            "probability": None if np.isnan(table.chance[slot]) else table.chance[slot],
            "cost": table.worst[slot].tolist(),
        }
        for key, slot in slots.items()
        if table.status[slot] >= WAITING
    ]


def packed(document: Document, arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    pack(buffer, "agent", document, arrays)
    return buffer.getvalue()
