"""The actions that the latest requests described. They stand for those of the requests to come."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2**14, 2**11, 2**21
REQUEST, PLACE, FEATURES = range(3)  # a row's columns: its request's number, its place there, and the rest


class RecentActions(NamedTuple):
    rows: Array  # (R, 2 + e) a ring of those that were on offer
    added: Array  # (1,)

    @classmethod
    def empty(cls, features: int) -> "RecentActions":
        room = min(max(_MOST_CELLS // (FEATURES + features), _LEAST_ROWS), _MOST_ROWS) if features else 1
        return cls(np.zeros((room, FEATURES + features)), np.zeros(1, np.int64))

    def kept(self) -> Array:
        """A copy, the oldest first."""
        added = int(self.added[0])
        return self.rows[np.arange(max(added - len(self.rows), 0), added) % len(self.rows)]

    def refill(self, rows: Array) -> None:
        self.rows[: len(rows)], self.rows[len(rows) :], self.added[0] = rows, 0, len(rows)

    def of_whole_requests(self) -> Array:
        """Without the oldest request, if the ring has lost a part of it."""
        rows = self.kept()
        is_cut = (rows[:, REQUEST] == rows[:1, REQUEST]) & (len(rows) == len(self.rows))
        return rows if is_cut.all() else rows[~is_cut]


@inlined
def note_actions(recent: RecentActions, request: int, offered: Array, action_features: Array) -> None:
    for k in range(len(action_features)):
        if offered[k]:
            row = recent.rows[recent.added[0] % len(recent.rows)]
            row[REQUEST], row[PLACE] = request, k
            for j in range(action_features.shape[1]):
                row[FEATURES + j] = action_features[k, j]
            recent.added[0] += 1
