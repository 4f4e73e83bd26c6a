"""The open episodes of an agent, as rows of arrays that kernels can change."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.model.labels import Label

# SUSPENDED: silent for too long to be counted on, but it has a cap of its own, so its total is kept.
# IN_DOUBT: waiting, since before the process died.
CLOSED, SUSPENDED, BETWEEN_STEPS, WAITING, IN_DOUBT = range(5)


class OpenEpisode(NamedTuple):
    step: int
    state: Label
    action: Label  # the one that awaits its outcome, or None


class Episodes(NamedTuple):
    """Each array has a row for each of N slots."""

    status: Array
    number: Array  # in order of starting
    step: Array  # always 0 where the problem never ends
    state: Array
    action: Array  # the last one, which awaits its outcome if the status says so
    chance: Array  # that the action had
    ticket: Array  # the action's place among all that the agent has taken
    acted_at: Array  # the action's time, and once it is observed, the outcome's
    draw: Array  # uniform, and fixed for the episode
    totals: Array  # (N, 1 + M) reward and costs so far
    worst: Array  # (N, M) what is reserved for the action
    cost: Array  # (N, M) room for the cost that is being reported
    has_mask: Array  # whether the last outcome came with the next state's mask
    mask: Array  # (N, A)

    @classmethod
    def empty(cls, slots: int, actions: int, costs: int) -> "Episodes":
        status, number, step, state, action, ticket = (np.zeros(slots, np.int64) for _ in range(6))
        return cls(
            status,
            number,
            step,
            state,
            action,
            chance=np.zeros(slots),
            ticket=ticket,
            acted_at=np.zeros(slots),
            draw=np.zeros(slots),
            totals=np.zeros((slots, 1 + costs)),
            worst=np.zeros((slots, costs)),
            cost=np.zeros((slots, costs)),
            has_mask=np.zeros(slots, bool),
            mask=np.zeros((slots, actions), bool),
        )

    def grown(self) -> "Episodes":
        return Episodes(*(np.concatenate([each, np.zeros_like(each)]) for each in self))

    def in_use(self) -> Array:
        """The slots of the open episodes, oldest first."""
        slots = np.flatnonzero(self.status)
        return slots[self.number[slots].argsort()]

    def under_way(self) -> Array:
        """Those that the account counts as open. A stream that never ends is so only while an action is
        out."""
        slots = self.in_use()
        return slots[self.is_under_way()[slots]]

    def is_under_way(self) -> Array:
        return (self.status >= WAITING) | ((self.status == BETWEEN_STEPS) & (self.step > 0))

    def pending_actions(self, slots: Array) -> Array:
        """−1 where none awaits its outcome."""
        return np.where(self.status[slots] >= WAITING, self.action[slots], -1)
