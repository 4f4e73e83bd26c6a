"""Finding a column, such as a customer's id, whose groups of episodes were given their actions together.

Rows of such a group are not independent, so intervals that count them one by one are too narrow. It takes
both: rows of a group share their action, and their rewards are alike beyond what state and action explain.
"""

import re
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.io.headers import UNKNOWN
from budgetrl.io.log_episodes import Episodes
from budgetrl.io.log_states import LoggedStates
from budgetrl.io.tables import Table

_ID = re.compile(r"(?i:(^|[\W_])(id|key|uuid))$|[a-z]I[dD]$")
# For a column that is titled as an id, and for any other: the least correlation of a group's actions, and the
# fewest effective groups in each of two actions. A column with fewer may just describe the action.
_LEAST_FOR_ID, _LEAST = (0.1, 1.5), (0.5, 2.5)


class Found(NamedTuple):
    title: str
    groups: Array  # (N,) from 0, in the table's order

    @property
    def note(self) -> str:
        return (
            f"Rows with the same {self.title!r} tended to have the same action, so it is the `group`. "
            f"If each action was drawn on its own, give ignore={self.title!r}."
        )


def assigned_groups(
    table: Table, episodes: Episodes, states: LoggedStates, action: Array, reward: Array
) -> Found | None:
    """The unused column that would widen the intervals most."""
    best, found, rows, order = 0.0, None, None, episodes.order
    known = np.flatnonzero(~table.flags(UNKNOWN)[order])
    state = states.here if states.here.ndim == 1 else np.zeros(len(table), int)
    for title, codes in table.unused_codes() if len(known) else ():
        group = codes[order]
        if (group == np.roll(group, 1))[~np.roll(episodes.is_last, 1)].all():
            columns = episodes.numbers()[order], state, action[order], reward[order]
            rows = rows or _Rows(*(each[known] for each in columns))
            if (effect := rows.design_effect(group[known], bool(_ID.search(title.strip())))) > best:
                best, found = effect, Found(title, codes)
    return found


class _Rows:
    """Pairs are ordered, and only those from different episodes count."""

    def __init__(self, episode: Array, state: Array, action: Array, reward: Array) -> None:
        self.episode, self.action, self.reward, self.ones = episode, action, reward, np.ones(len(action))
        self.episode_action, cell = _crossed(self.episode, action), _crossed(state, action)
        sizes = np.bincount(cell)[cell]
        self.chance_agreement = float(np.mean(sizes / np.bincount(state)[state]))
        residuals = reward - np.bincount(cell, reward)[cell] / sizes
        self.residuals = residuals / (abs(residuals).max() or 1)

    def design_effect(self, group: Array, is_id: bool) -> float:
        """About how much the groups add to an estimate's variance, as a share of it; or 0 if in doubt."""
        pairs, expected = _over_pairs(group, self.episode, self.ones), self.chance_agreement
        least_alike, fewest_groups = _LEAST_FOR_ID if is_id else _LEAST
        if group.max() < 2 * fewest_groups or not pairs or expected == 1 or not self.residuals.any():
            return 0
        cell = _crossed(group, self.action)
        actions_alike = (_over_pairs(cell, self.episode_action, self.ones) / pairs - expected) / (
            1 - expected
        )
        rewards_alike = _over_pairs(group, self.episode, self.residuals) / pairs / np.mean(self.residuals**2)
        error = np.sqrt(2 / pairs) * len(group) / (self.episode[-1] + 1)
        if (
            actions_alike < max(least_alike, 4 * error)
            or rewards_alike < 2 * error
            or np.count_nonzero(self._effective_groups(cell) >= fewest_groups) < 2
            # Such a column is another measure of the outcome, as profit is of revenue.
            or (not is_id and _crossed(cell, self.reward).max() == cell.max())
        ):
            return 0
        return float(actions_alike * rewards_alike * pairs / len(group))

    def _effective_groups(self, cell: Array) -> Array:
        """(A,) Kish's number."""
        return np.bincount(self.action) ** 2 / np.bincount(self.action, np.bincount(cell)[cell]).clip(1)


def _crossed(first: Array, second: Array) -> Array:
    """A number from 0 for each pair of values that occurs."""
    second = np.unique(second, return_inverse=True)[1] if second.dtype.kind == "f" else second
    return np.unique(first * (np.int64(second.max()) + 1) + second, return_inverse=True)[1]


def _over_pairs(group: Array, part: Array, values: Array) -> float:
    """The sum of the products of two rows' values, over pairs from one group but from different parts."""
    return float((np.bincount(group, values) ** 2).sum() - (np.bincount(part, values) ** 2).sum())
