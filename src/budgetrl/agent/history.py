"""The steps that a journal's events tell of, with their credits and corrections. It needs no learner."""

import json
import sqlite3
from collections.abc import Hashable, Iterable, Iterator

import msgspec

from budgetrl.agent import events
from budgetrl.agent.events import Event, OfStep
from budgetrl.agent.states import State
from budgetrl.core.keys import identity_of, key_from_json, key_to_json
from budgetrl.storage.archive import Json

_LAST = "SELECT id, body FROM steps WHERE key = ? AND is_lost <= ? ORDER BY id DESC LIMIT 1"
_IN_ORDER = """
    SELECT body, min(step) OVER (PARTITION BY episode) > 0,
        row_number() OVER (PARTITION BY episode ORDER BY id) - 1
    FROM steps ORDER BY id
"""


class Step(OfStep, tag="step"):
    """Its states are as JSON, and its time is that of its action, or 0 if that is not known."""

    reward: float | None
    cost: list[float]
    next_state: State = None
    terminated: bool = False
    truncated: bool = True
    is_lost: bool = False  # whether it was never observed, and so was charged its worst case
    began_earlier: bool = False  # whether its episode's first steps are missing
    request: list[Json] | None = None  # its candidates, mask, bounds and predictions, if it had any of those
    chosen_by: events.ChosenBy = "learner"
    place: int = 0  # among its episode's steps, which are not numbered where the problem never ends


class History:
    """A credit changes an earlier step, so steps are gathered in a temporary database, on disk if many."""

    def __init__(self, happened: Iterable[Event]) -> None:
        self._db, self._acted = sqlite3.connect(""), dict[Hashable, events.Acted]()
        self.has_masks = self.has_bounds = self.has_predictions = self.has_baselines = False
        columns = "key, episode, step, probability, account, is_unknown, is_lost, body"
        self._db.execute(f"CREATE TABLE steps (id INTEGER PRIMARY KEY, {columns})")
        for column in ("key", "episode"):
            self._db.execute(f"CREATE INDEX by_{column} ON steps ({column})")
        for event in happened:
            self._note(event)

    def _note(self, event: Event) -> None:
        match event:
            case events.Acted():
                self._acted[event.key] = event
                self.has_masks |= event.mask is not None
                self.has_bounds |= event.max_costs is not None
                self.has_predictions |= event.expected is not None
                self.has_baselines |= event.chosen_by != "learner"
            case events.GaveUp(cost=None):
                self._acted.pop(event.key, None)
            case events.Observed() | events.GaveUp():
                self._add(event)
            case events.Credited() | events.Amended():
                if not (last := self.last(event.key, isinstance(event, events.Amended) and event.is_lost)):
                    return
                row, step = last
                if isinstance(event, events.Amended):
                    step.reward, step.cost = event.reward, event.cost
                else:
                    step.reward = (step.reward or 0.0) + event.reward
                update = "UPDATE steps SET is_unknown = ?, body = ? WHERE id = ?"
                self._db.execute(update, (step.reward is None, _encoded(step), row))

    def _add(self, event: events.Observed | events.GaveUp) -> None:
        fields = {name: getattr(event, name) for name in Step.__struct_fields__ if hasattr(event, name)}
        fields |= {"time": event.acted_at or event.time, "key": key_to_json(event.key)}
        if acted := self._acted.pop(event.key, None):
            said = [acted.actions, acted.mask, acted.max_costs, acted.expected]
            if isinstance(acted.state, list):  # It may have features that were retired before the outcome.
                fields["state"] = acted.state
            fields |= {"time": acted.time, "request": said if any(said) else None}
            fields["chosen_by"] = acted.chosen_by
        fields.setdefault("reward", None)
        step = Step(**fields, is_lost=isinstance(event, events.GaveUp))
        row = (
            step.episode,
            step.step,
            step.probability,
            step.account,
            step.reward is None,
            step.is_lost,
            _encoded(step),
        )
        self._db.execute(
            "INSERT INTO steps VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", (identity_of(event.key), *row)
        )

    def last(self, key: Hashable, or_lost: bool) -> tuple[int, Step] | None:
        """The key's last observed step, or its last of any kind, with its row."""
        found = self._db.execute(_LAST, (identity_of(key), or_lost)).fetchone()
        return found and (found[0], _decoded(found[1]))

    def observed(self) -> list[Step]:
        return [_decoded(body) for (body,) in self._db.execute("SELECT body FROM steps WHERE NOT is_lost")]

    def has_unknown_rewards(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM steps WHERE is_unknown").fetchone())

    def has_accounts(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM steps WHERE account IS NOT NULL").fetchone())

    def lacks_probabilities(self) -> bool:
        """Format version 1 recorded none."""
        return bool(self._db.execute("SELECT 1 FROM steps WHERE probability IS NULL").fetchone())

    def has_continued_episodes(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM steps GROUP BY episode HAVING min(step) > 0").fetchone())

    def __iter__(self) -> Iterator[Step]:
        for body, began_earlier, place in self._db.execute(_IN_ORDER):
            step = _decoded(body)
            step.key, step.began_earlier, step.place = key_from_json(step.key), bool(began_earlier), place
            # In a log, a truncated row with no reward has no known cost either.
            step.truncated &= step.is_lost or step.reward is not None
            yield step

    def close(self) -> None:
        self._db.close()


def _encoded(step: Step) -> str:
    return json.dumps(msgspec.to_builtins(step))


def _decoded(body: str) -> Step:
    return msgspec.convert(json.loads(body), Step)
