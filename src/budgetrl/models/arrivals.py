"""The latest first states of each hour of the day. Evening visitors may be worth more than morning ones, and
a price that is to last the day must allow for that."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array

_KEPT = 256  # for each hour
_MOST_MASKS = 1500


class Arrivals(NamedTuple):
    states: Array  # (24, R, d) features, or a position
    offered: Array  # (24, R, A)
    added: Array  # (24,)

    @classmethod
    def empty(cls, features: int, actions: int) -> "Arrivals":
        return cls(
            np.zeros((24, _KEPT, features)), np.zeros((24, _KEPT, actions), bool), np.zeros(24, np.int64)
        )

    def add(self, hour: int, state: list[float], offered: Array) -> None:
        row = self.added[hour] % _KEPT
        self.states[hour, row], self.offered[hour, row] = state, offered
        self.added[hour] += 1

    def expected(self, by_hour: Array) -> "FirstStates | None":
        """Given the (24,) parts of the episodes in each hour. None while too few of those have been seen."""
        seen = by_hour * (self.added > 0)
        if not seen.sum() > 0.5 * by_hour.sum():
            return None
        kept = np.minimum(self.added, _KEPT) * (seen > 0)
        hour, age = np.nonzero(np.arange(_KEPT) < kept[:, None])
        row, share = (self.added[hour] - 1 - age) % _KEPT, seen / seen.sum() * min(by_hour.sum(), 1)
        return FirstStates(self.states[hour, row], self.offered[hour, row], hour, age, share)


class FirstStates(NamedTuple):
    """N states that stand for the episodes to come."""

    states: Array  # (N, d)
    offered: Array  # (N, A)
    hour: Array  # (N,)
    age: Array  # (N,) 0 for the newest of its hour
    share: Array  # (24,) of the episodes. In the rest, no paid action is on offer.

    def sample(self, most: float) -> tuple[Array, Array, Array]:
        """About so many states, with their masks and the parts of the episodes that they stand for."""
        kept = self.age < most * (self.share / self.share.sum()).clip(1e-300)[self.hour]
        hour = self.hour[kept]
        return self.states[kept], self.offered[kept], self.share[hour] / np.bincount(hour)[hour]

    def masks_by_state(self) -> tuple[Array, Array]:
        """The K listed states that occur, and (K, A) bits: 64 of each state's masks, drawn by weight."""
        states, offered, weight = self.sample(_MOST_MASKS)
        order = np.lexsort((*np.packbits(offered, axis=1).T, states[:, 0]))
        found, first, counts = np.unique(states[order, 0].astype(int), return_index=True, return_counts=True)
        edges, last = np.append(0, weight[order].cumsum()), first + counts - 1
        points = edges[first, None] + np.outer(edges[last + 1] - edges[first], (np.arange(64) + 0.5) / 64)
        rows = order[np.clip(edges.searchsorted(points) - 1, first[:, None], last[:, None])]
        bits = np.packbits(offered[rows], axis=1).transpose(0, 2, 1).copy()
        return found, bits.view(np.uint64)[..., 0]
