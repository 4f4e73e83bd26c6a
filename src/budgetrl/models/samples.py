"""Outcomes as rows, where states are features. Only the newest are kept, so memory is bounded."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.request import GOES_ON, NOT_TOLD, TERMINATED, Outcome, Steps
from budgetrl.models.recent_actions import FEATURES, PLACE, REQUEST, RecentActions

ADDED, CUT_SHORT = range(2)  # of `Samples.tally`: rows so far, and episodes that were truncated or abandoned

_FIRST_ROOM = 256
_MOST_ROWS, _MOST_CELLS = 2**17, 2**22
_RECENT = 2048


class Recent(NamedTuple):
    """The latest states that were acted in: first states in layer 0, and later ones in layer 1."""

    features: Array  # (2, R, d)
    step: Array  # (2, R)
    offered: Array  # (2, R, A)
    added: Array  # (2,)

    def layer(self, at: int, most: int = _RECENT) -> tuple[Array, Array, Array]:
        """Features, steps and masks, the newest first."""
        rows = (self.added[at] - 1 - np.arange(min(self.added[at], most, _RECENT))) % _RECENT
        return self.features[at, rows], self.step[at, rows], self.offered[at, rows]


class Samples(NamedTuple):
    table: Steps  # a ring: row i stands at i modulo `most`
    recent: Recent
    actions: RecentActions
    tally: Array
    most: int

    @classmethod
    def empty(
        cls, features: int, actions: int, costs: int, horizon: int, action_features: int, in_vectors: int = 0
    ) -> "Samples":
        """Of the features and the action features, so many are numbers `in_vectors`."""
        step, action, ending, ticket = (np.zeros(_FIRST_ROOM, np.int64) for _ in range(4))
        here, reached = np.zeros((_FIRST_ROOM, features)), np.zeros((_FIRST_ROOM, features * (horizon > 1)))
        payoffs, progress = np.zeros((_FIRST_ROOM, 1 + costs)), np.zeros(_FIRST_ROOM)
        recent = Recent(
            np.zeros((2, _RECENT, features)),
            np.zeros((2, _RECENT), np.int64),
            np.zeros((2, _RECENT, actions), bool),
            np.zeros(2, np.int64),
        )
        table = Steps(
            here,
            reached,
            step,
            action,
            payoffs,
            ending,
            ticket,
            progress,
            np.zeros((_FIRST_ROOM, action_features)),
        )
        # A vector's numbers count a quarter, since a fit does not expand them into columns.
        most = min(_MOST_ROWS, _MOST_CELLS // (features + action_features - 3 * in_vectors // 4 or 1))
        return cls(table, recent, RecentActions.empty(action_features), np.zeros(2, np.int64), most)

    def cut_rate(self) -> float:
        """The chance per step that an episode is truncated or abandoned."""
        return self.tally[CUT_SHORT] / (self.tally.sum() + 1)

    def grown(self) -> "Samples":
        more = min(max(len(self.table.step), _FIRST_ROOM), self.most - len(self.table.step))
        wider = [np.zeros((len(each) + more, *each.shape[1:]), each.dtype) for each in self.table]
        for new, old in zip(wider, self.table, strict=True):
            new[: len(old)] = old
        # A planner on another thread may still hold the old table, and must not count rows beyond it.
        return self._replace(table=Steps(*wider), tally=self.tally.copy())

    def holding(self, table: Steps) -> "Samples":
        """These empty samples, with a log's last rows. Unshuffled, a sorted log would seem to drift."""
        table = table.take(slice(-self.most, None))
        table = table.take(np.random.default_rng(0).permutation(len(table.step)))._replace(
            ticket=table.ticket
        )
        for row in range(max(len(table.step) - 64 * _RECENT, 0), len(table.step)):
            note_state(
                self.recent, table.step[row], table.features[row], np.ones(self.recent.offered.shape[2], bool)
            )
        self.tally[ADDED] = len(table.step)
        return self._replace(table=Steps(*(np.array(each, order="C") for each in table)))

    def correct(self, old: Outcome, new: Outcome) -> None:
        """Give the old outcome's row, if it is still kept, the new reward and costs."""
        self.table.payoffs[row_of(self.table.take(slice(self.tally[ADDED])), old)] = new.reward, *new.cost

    def erase(self, features: Array, outcomes: Iterable[Outcome]) -> None:
        blank(self.recent.features, features)
        erase_rows(self.table.take(slice(self.tally[ADDED])), outcomes)

    def erase_offer(self, state: Array, offered: Array, action_features: Array) -> None:
        """Drop the recent requests in this state whose first and last actions on offer were described so."""
        rows = self.actions.of_whole_requests()
        is_like = _equals(self.recent.features[0, rows[:, REQUEST].astype(int) % _RECENT], state)
        is_like |= rows[:, REQUEST] < self.recent.added[0] - _RECENT  # whose states are no longer known
        for place in np.flatnonzero(offered)[[0, -1]] if len(action_features) else ():
            is_same = (rows[:, PLACE] == place) & _equals(rows[:, FEATURES:], action_features[place])
            is_like &= np.isin(rows[:, REQUEST], rows[is_same, REQUEST])
        self.actions.refill(rows[~is_like])

    def since(self, first: int) -> tuple[Steps, int]:
        """The rows from that one on, as far as they are kept, and the number added so far. Only read them.

        Another thread may go on adding meanwhile, so the rows that it could have reached are left out.
        """
        added = int(self.tally[ADDED])
        if len(self.table.step) < self.most:  # No new row will take the place of one in this table.
            return self.table.take(slice(first, added)), added
        first = max(first, added - self.most)
        table = self.table.take(np.arange(first, added) % self.most)
        return table.take(slice(max(int(self.tally[ADDED]) - self.most - first, 0), None)), added


def row_of(table: Steps, outcome: Outcome) -> Array:
    """The outcome's row in an array of one, or none. Rows hold no keys, so it is found by its values."""
    rows = np.flatnonzero((table.action == outcome.action) & (table.step == outcome.step))[::-1]
    rows = rows[_equals(table.features[rows], outcome.state)]
    if len(outcome.action_features):
        rows = rows[_equals(table.action_features[rows], outcome.action_features)]
    rows = rows[np.isclose(table.payoffs[rows, 0], outcome.reward, 1e-6, 1e-12, equal_nan=True)]
    return rows[abs(table.payoffs[rows, 1:] - outcome.cost).sum(axis=1).argsort(kind="stable")[:1]]


def erase_rows(table: Steps, outcomes: Iterable[Outcome], keeps_states: bool = False) -> list[Outcome]:
    """Make their states and action features all missing. Returns those that the table does not hold."""
    others = []
    for outcome in outcomes:
        rows = row_of(table, outcome)
        for column in (table.action_features, *(() if keeps_states else table[:2])):
            column[rows] = np.nan
        others += [] if len(rows) else [outcome]
    return others


def blank(kept: Array, features: Array) -> None:
    """In (…, d) `kept`, make one row all missing for each of the (N, d) `features` that it equals."""
    for row in features if kept.shape[-1] else ():
        kept[tuple(axis[-1:] for axis in np.nonzero(_equals(kept, row)))] = np.nan


def _equals(rows: Array, row: Array) -> Array:
    return ((rows == row) | (np.isnan(rows) & np.isnan(row))).all(axis=-1)


@inlined
def is_full(samples: Samples) -> bool:
    return len(samples.table.step) <= samples.tally[ADDED] and len(samples.table.step) < samples.most


@inlined
def add_row(samples: Samples, outcome: Outcome, progress: float) -> None:
    step, state, action, reward, cost, next_state, terminated, is_told, ticket, described = outcome
    table, row = samples.table, samples.tally[ADDED] % samples.most
    if row >= len(table.step):  # Callers make room first. If one does not, the row is lost and no more.
        return
    for j in range(table.features.shape[1]):
        table.features[row, j] = state[j]
    for j in range(table.reached.shape[1]):
        table.reached[row, j] = next_state[j] if is_told else np.nan
    for j in range(table.action_features.shape[1]):
        table.action_features[row, j] = described[j] if len(described) else np.nan
    table.payoffs[row, 0] = reward
    for i in short_range(len(cost)):
        table.payoffs[row, 1 + i] = cost[i]
    table.step[row], table.action[row], table.ticket[row] = step, action, ticket
    table.ending[row] = TERMINATED if terminated else GOES_ON if is_told else NOT_TOLD
    table.progress[row] = progress
    samples.tally[ADDED] += 1


@inlined
def note_state(recent: Recent, step: int, features: Array, offered: Array) -> None:
    at = min(step, 1)
    row = recent.added[at] % _RECENT
    for j in range(len(features)):
        recent.features[at, row, j] = features[j]
    for action in range(recent.offered.shape[2]):
        recent.offered[at, row, action] = offered[action]
    recent.step[at, row] = step
    recent.added[at] += 1
