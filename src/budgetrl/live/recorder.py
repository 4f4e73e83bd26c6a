"""A session whose every change is written to a journal, and the replay that brings it back.

The journal is the truth, and memory is a shortcut. A call changes memory first and then writes its event. If
anything at all goes wrong in between, memory is read anew from the journal before its next use.
"""

import contextlib
import io
import math
import time
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

from budgetrl.base.checks import Array, flags, real, whole_number
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.live import snapshots
from budgetrl.live.episodes import WAITING
from budgetrl.live.keys import key_from_json, key_to_json
from budgetrl.live.session import EitherState, Session
from budgetrl.model.caps import caps_from_json, caps_to_json
from budgetrl.model.spec import shape_of
from budgetrl.storage.archive import Document, Json, pack, reading, unpack
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.journal import Journal

Answer = TypeVar("Answer")

# Events between snapshots: few enough to replay in seconds. A larger agent, being slower to save, has more.
_SNAPSHOT_EVERY = 10_000
_SMALL_TABLE = 10_000  # H·S·A


class Recorder:
    """Has the calls of `Session`."""

    def __init__(self, journal: Journal, session: Session | None) -> None:
        self.journal, self._session = journal, session  # None while memory cannot be trusted
        self._events = self._snapshot_at = 0
        self._resumed_at = journal.last_event() if session is None else -1

    @classmethod
    def create(cls, path: PathLike, session: Session) -> "Recorder":
        return cls(Journal(path, _packed(session)), session)

    @classmethod
    def resume(cls, path: PathLike) -> "Recorder":
        with contextlib.ExitStack() as on_failure:
            journal = on_failure.enter_context(contextlib.closing(Journal(path)))
            recorder = cls(journal, None)
            recorder.current()
            on_failure.pop_all()
        return recorder

    def current(self) -> Session:
        if self._session is None:
            (after, archive), last = self.journal.snapshot(), self.journal.last_event()
            with reading(self.journal.path, "journal"):
                session = snapshots.restore(*unpack(io.BytesIO(archive), "agent"))
                if after <= self._resumed_at:
                    _replay(session, self.journal.events(after, self._resumed_at))
                    session.doubt_pending()
                _replay(session, self.journal.events(max(after, self._resumed_at), last))
            self._events, self._snapshot_at, self._session = last, after, session
        return self._session

    def _change(self, kind: str, key: Hashable, call: Callable[[Session, Document], Answer]) -> Answer:
        """`call` makes the change and fills in the event. If it refuses, it must have changed nothing."""
        session = self.current()
        self.journal.claim()
        size = math.prod(shape_of(session.task.spec))
        if self._events - self._snapshot_at >= _SNAPSHOT_EVERY * max(1, size // _SMALL_TABLE):
            self.journal.replace_snapshot(self._events, _packed(session))
            self._snapshot_at = self._events
        number, event = self._events + 1, {"kind": kind, "time": time.time(), "key": key_to_json(key)}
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

    def give_up(self, key: Hashable, abandons: bool) -> None:
        self._change(
            "abandon" if abandons else "cancel", key, lambda session, _: session.give_up(key, abandons)
        )

    def adjust(self, episodes: int, budget: Array, cost_limit: Array) -> None:
        def call(session: Session, event: Document) -> None:
            session.adjust(episodes, budget, cost_limit)
            event.update(episodes=episodes, budget=caps_to_json(budget), cost_limit=caps_to_json(cost_limit))

        self._change("adjust", None, call)

    def close(self) -> None:
        """Memory stays readable."""
        with contextlib.closing(self.journal), contextlib.suppress(InputError, OSError):
            self.current()


def _replay(session: Session, events: Iterable[Document]) -> None:
    spec = session.task.spec
    actions = range(len(spec.actions))

    def per_cost(saved: Json) -> Array:
        return caps_from_json(saved).reshape(len(spec.cost_names))

    for event in events:
        kind, key, mask = event["kind"], key_from_json(event["key"]), event.get("mask")
        mask = None if mask is None else flags("mask", mask, (len(actions),))
        if kind == "act":
            session.act(key, session.from_json(event["state"]), mask, actions.index(event["action"]))
            session.state.episodes.chance[session.slots[key]] = event.get("probability", np.nan)
        elif kind == "observe":
            reward, cost = (
                real("reward", event["reward"]),
                [real("cost", x, 0) for x in per_cost(event["cost"])],
            )
            ending = bool(event["terminated"]), bool(event["truncated"])
            reached = None if event["next_state"] is None else session.from_json(event["next_state"])
            session.observe(key, reward, cost, reached, *ending, mask)
        elif kind == "adjust":
            episodes = whole_number("episodes", event["episodes"])
            session.adjust(episodes, per_cost(event["budget"]), per_cost(event["cost_limit"]))
        else:
            session.give_up(key, abandons={"cancel": False, "abandon": True}[kind])


def _packed(session: Session) -> bytes:
    buffer = io.BytesIO()
    pack(buffer, "agent", *snapshots.take(session))
    return buffer.getvalue()
