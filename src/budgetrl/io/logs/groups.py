"""Finding a column, such as a customer's id, whose groups of episodes were given their actions together.

Rows of such a group are not independent, so intervals that count them one by one are too narrow. It takes
both: rows of a group share their action, and their rewards are alike beyond what state and action explain.
"""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.io.logs.episodes import Episodes
from budgetrl.io.tables.table import Table

_FRACTION, _SCREENED = r"^-?\d*[.,]\d*[1-9]\d*$", 1000  # No id is a fraction, which the first rows show.
_ID = re.compile(r"(?i:(^|[\W_])(id|key|uuid))$|[a-z]I[dD]$")
# For a column that is titled as an id, and for any other: the least correlation of a group's actions, and the
# fewest effective groups in each of two actions. A column with fewer may just describe the action.
_LEAST_FOR_ID, _LEAST = (0.1, 1.5), (0.5, 2.5)


def assigned_groups(
    table: Table, episodes: Episodes, state: Array, action: Array, reward: Array
) -> tuple[str, Array] | None:
    """The title and the codes of the unused column that would widen the intervals most."""
    best, found, rows, is_known = 0.0, None, None, ~np.isnan(reward)
    for title, group in _possible_ids(table):
        if not episodes.vary_in(group).any():
            columns = episodes.numbers(), state if state.ndim == 1 else 0 * action, action, reward
            rows = rows or _Rows(*(each[is_known] for each in columns))
            if (effect := rows.design_effect(group[is_known], bool(_ID.search(title)))) > best:
                best, found = effect, (title, group)
    return found


def _possible_ids(table: Table) -> Iterator[tuple[str, Array]]:
    """Each unused column's title, and a number from 0 for each cell. An empty cell is a group of its own."""
    for column in (each for each in table.unused() if each.title):
        cells = table.source.cells(column.position)
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Boolean, pl.Null):
            continue
        if not cells.head(_SCREENED).cast(pl.String).str.contains(_FRACTION).any():
            hashes = np.where(column.is_empty(), table.rows, column.array(cells.hash()))
            if 2 < pl.Series(hashes).n_unique() < len(table):
                yield column.title, np.unique(hashes, return_inverse=True)[1]


class _Rows:
    """Pairs are ordered, and only those from different episodes count."""

    def __init__(self, episode: Array, state: Array, action: Array, reward: Array) -> None:
        self.episode, self.action, self.reward, self.ones = episode, action, reward, np.ones(len(action))
        self.episode_action, cell = crossed(self.episode, action), crossed(state, action)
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
        cell = crossed(group, self.action)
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
            or (not is_id and crossed(cell, self.reward).max() == cell.max())
        ):
            return 0
        return float(actions_alike * rewards_alike * pairs / len(group))

    def _effective_groups(self, cell: Array) -> Array:
        """(A,) Kish's number."""
        return np.bincount(self.action) ** 2 / np.bincount(self.action, np.bincount(cell)[cell]).clip(1)


def crossed(first: Array, second: Array) -> Array:
    """A number from 0 for each pair of values that occurs."""
    second = np.unique(second, return_inverse=True)[1] if second.dtype.kind == "f" else second
    return np.unique(first * (np.int64(second.max()) + 1) + second, return_inverse=True)[1]


def _over_pairs(group: Array, part: Array, values: Array) -> float:
    """The sum of the products of two rows' values, over pairs from one group but from different parts."""
    return float((np.bincount(group, values) ** 2).sum() - (np.bincount(part, values) ** 2).sum())
