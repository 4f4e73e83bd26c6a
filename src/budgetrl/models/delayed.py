"""Outcomes whose reward may still grow. They become experience when the feedback window has passed.

Until then a plan may use them with weights. If a part F of the late rewards has usually come by a row's age,
then among rows of one action,

    a row with a late reward weighs 1, and the others weigh so much that all together weigh ΣF,

which gives the rate of late rewards that the rows will show in the end.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel
from budgetrl.core.request import TERMINATED, Outcome, Steps
from budgetrl.core.spec import Spec
from budgetrl.core.spec_change import RETIRED, SpecChange
from budgetrl.models.counts import WEIGHT, Counts, count, is_full
from budgetrl.models.missing_rewards import with_known_rewards
from budgetrl.models.samples import erase_rows
from budgetrl.models.saving import counts_arrays, restored_counts
from budgetrl.models.summary import Summary, summarise

# The columns of a row. They are followed by the M costs that the learner takes, the state, the next state,
# the `Charge` and the action's features.
TIME, STEP, ACTION, ENDING, TICKET, CREDITED, REWARD = range(7)

_EDGES = np.linspace(0, 1, 25) ** 2  # of the bins of delays, as parts of the window
_LEAST_ARRIVED = 0.01
_MOST_ROWS = 2**16  # that a plan uses


class DelayedFeedback(NamedTuple):
    table: Steps  # a listed state is a feature that holds its position
    weight: Array


class Charge(NamedTuple):
    """What a correction must know of a step's money."""

    acted_at: float
    episode: int  # its number
    cost: list[float]  # as it was charged
    spent: list[float]  # by the episode before this step


class HeldOutcomes:
    """A queue. Rows are numbered as they come, and `first` is the number of the oldest that is still held."""

    def __init__(self, window: float, costs: int, features: int, action_features: int) -> None:
        self.window, self._costs, self._features = window, costs, features
        self.first = self.end = 0
        self.rewound_to = 0.0  # the time to which the clock last went back
        self._states = slice(REWARD + 1 + costs, REWARD + 1 + costs + 2 * features)
        self._charge = slice(self._states.stop, self._states.stop + 2 + 2 * costs)
        self._ring = np.zeros((64, self._charge.stop + action_features))
        self.delays = np.zeros(len(_EDGES) - 1, np.int64)  # first credits so far, by the bin of their delay

    def __len__(self) -> int:
        return self.end - self.first

    def row(self, number: int) -> Array:
        return self._ring[number % len(self._ring)]

    def rows(self, numbers: Array | None = None) -> Array:
        return self._ring[(np.arange(self.first, self.end) if numbers is None else numbers) % len(self._ring)]

    def times(self) -> Array:
        return self._ring[np.arange(self.first, self.end) % len(self._ring), TIME]

    def payoffs(self) -> Array:
        return self._ring[np.arange(self.first, self.end) % len(self._ring), REWARD : self._states.start]

    def since(self, times: Array, now: float) -> Array:
        """When the windows of these times began. One that lies ahead began when the clock went back."""
        return np.where(times > now, self.rewound_to, times)

    def add(self, row: list[float]) -> None:
        if len(self) == len(self._ring):
            self._ring = np.tile(self._ring, (2, 1))
        self._ring[self.end % len(self._ring)] = row
        self.end += 1

    def refill(self, first: int, rows: Array) -> None:
        self.first, self.end = first, first + len(rows)
        self._ring = np.zeros((len(rows) + len(self._ring), rows.shape[1]))
        self._ring[np.arange(self.first, self.end) % len(self._ring)] = rows

    def credit(self, row: Array, total: float, now: float) -> None:
        """A reward that was unknown is supplied, and says nothing of how long late rewards take."""
        if not row[CREDITED] and total != row[REWARD] and not np.isnan(row[REWARD]):
            self.delays[_EDGES[1:-1].searchsorted((now - self.since(row[TIME], now)) / self.window)] += 1
            row[CREDITED] = True
        row[REWARD] = total

    def charge_of(self, row: Array) -> Charge:
        acted_at, episode, *money = row[self._charge].tolist()
        return Charge(acted_at, int(episode), money[: self._costs], money[self._costs :])

    def amend(self, row: Array, reward: float, bounded: Array, cost: Array) -> None:
        row[REWARD : self._states.start] = reward, *bounded
        row[self._charge][2 : 2 + self._costs] = cost

    def states_of(self, rows: Array) -> Array:
        """(N, 2, d) a view of each row's state and next state."""
        return rows[:, self._states].reshape(len(rows), 2, self._features)

    def erase(self, outcomes: list[Outcome], keeps_states: bool) -> list[Outcome]:
        """As `erase_rows`."""
        others = erase_rows(self.as_steps(rows := self.rows()), outcomes, keeps_states)
        self._ring[np.arange(self.first, self.end) % len(self._ring)] = rows
        return others

    def as_steps(self, rows: Array) -> Steps:
        payoffs, (state, reached) = rows[:, REWARD : self._states.start], self.states_of(rows).swapaxes(0, 1)
        step, action, ending, ticket = rows[:, [STEP, ACTION, ENDING, TICKET]].T.astype(np.int64)
        described, progress = rows[:, self._charge.stop :], np.zeros(len(rows))
        return Steps(state, reached, step, action, payoffs.copy(), ending, ticket, progress, described)

    def to_teach(self, rows: Array) -> Steps:
        return self.as_steps(rows[rows[:, ACTION] != RETIRED])

    def under(self, change: SpecChange) -> "HeldOutcomes":
        """The rows of retired actions stay, since their money may still be corrected."""
        rows = self.rows()
        states, described = change.state_rows(self.states_of(rows)), rows[:, self._charge.stop :]
        described = change.action_rows(described)
        new = HeldOutcomes(self.window, self._costs, states.shape[2], described.shape[1])
        rows[:, ACTION] = np.append(change.actions, RETIRED)[rows[:, ACTION].astype(int)]
        before, charge = rows[:, : self._states.start], rows[:, self._charge]
        new.refill(self.first, np.hstack([before, states[:, 0], states[:, 1], charge, described]))
        new.delays, new.rewound_to = self.delays, self.rewound_to
        return new

    def delayed(self, now: float) -> DelayedFeedback | None:
        """A copy of the rows whose reward is known. Of very many, it takes every so many."""
        table, weight, _ = self._weighted(now)
        table, weight = table.take(table.action != RETIRED), weight[table.action != RETIRED]
        return (
            None
            if np.isnan(table.payoffs[:, 0]).all()
            else DelayedFeedback(*with_known_rewards(table, weight))
        )

    def premature_payoffs(self, now: float) -> Array:
        """(1 + M,) what to take off the totals, so that reward ÷ cost is what it will be in the end.

        While rewards have come with their outcomes and none was ever late, that is nothing.
        """
        table, weight, stride = self._weighted(now)
        is_known = ~np.isnan(table.payoffs[:, 0])
        may_grow = self.delays.any() or not table.payoffs[is_known, 0].any()
        return may_grow * stride * ((1 - weight[is_known]) @ table.payoffs[is_known])

    def _weighted(self, now: float) -> tuple[Steps, Array, int]:
        """Every so many rows, their weights, and that stride."""
        stride = len(self) // _MOST_ROWS + 1
        rows = self.rows(np.arange(self.first, self.end, stride))
        table, age = self.as_steps(rows), np.minimum((now - self.since(rows[:, TIME], now)) / self.window, 1)
        waited = self.first * np.diff(_EDGES) + stride * np.diff([np.minimum(age, e).sum() for e in _EDGES])
        arrived = np.maximum(np.interp(age, _EDGES, delay_curve(self.delays, waited)), _LEAST_ARRIVED)
        return table, weights(arrived, rows[:, CREDITED] > 0, table.action - RETIRED), stride


def delay_curve(credits: Array, waited: Array) -> Array:
    """The part of late rewards that has come by each edge, from each bin's credits and the time that rows
    have spent in it. A bin that no row has reached is taken to have the mean rate of the others."""
    widths, mean_rate = np.diff(_EDGES), (credits.sum() + 1) / (waited.sum() + 1)
    rates = (credits + widths) / (waited + widths / mean_rate)
    curve = np.append(0, np.cumsum(rates * widths))
    return curve / curve[-1]


def weights(arrived: Array, is_credited: Array, action: Array) -> Array:
    total, credited, waiting = (
        np.bincount(action, each)[action] for each in (arrived, is_credited, arrived * ~is_credited)
    )
    rest = np.maximum(total - credited, _LEAST_ARRIVED * waiting)
    return np.where(is_credited, 1.0, arrived * rest / np.maximum(waiting, 1e-300))


def summary_with(counts: Counts, spec: Spec, delayed: DelayedFeedback | None) -> Summary:
    """As if the rows had been counted at their weights. What those leave of a row is still pending."""
    if delayed is None:
        return summarise(counts)
    both = restored_counts(Counts.empty(spec, counts.half_life, counts.cost_grain), counts_arrays(counts))
    table, weight, row = *delayed, 0
    state, reached = (each[:, 0].astype(np.int64) for each in (table.features, table.reached))
    columns = table.step, state, table.action, table.payoffs, reached, table.ending == TERMINATED
    while (row := _count_rows(both, columns, weight, row)) < len(weight):
        both = both.grown()
    pending = counts.pending.astype(float)
    np.subtract.at(pending, (table.step * (len(pending) > 1), state, table.action), weight)
    return summarise(both)._replace(pending=np.maximum(pending, 0))


@kernel
def _count_rows(counts: Counts, columns: tuple[Array, ...], weight: Array, row: int) -> int:
    """While there is room. Returns the first row that is left."""
    step, state, action, payoffs, reached, ended = columns
    while row < len(weight) and not is_full(counts):
        at, reward, cost = (step[row], state[row], action[row]), payoffs[row, 0], payoffs[row, 1:]
        outcome = Outcome(at[0], at[1], at[2], reward, cost, reached[row], ended[row], True, -1, cost[:0])
        count(counts, outcome, counts.aging[WEIGHT] * weight[row])
        row += 1
    return row
