"""Unused columns that go with both the actions and the rewards, beyond what state and action explain.

One such as a customer's id shows groups that were given their actions together, so that intervals which count
rows are too narrow. One such as the week shows that the chances changed, so that the estimates are biased.
"""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.io.logs.episodes import Episodes
from budgetrl.io.logs.probabilities import MISFIT, LoggedActions
from budgetrl.io.tables.column import Column
from budgetrl.io.tables.source import standard
from budgetrl.io.tables.table import Table

_FRACTION, _SCREENED = r"^-?\d*[.,]\d*[1-9]\d*$", 1000  # No id is a fraction, which the first rows show.
_ID = re.compile(r"(?i:(^|[\W_])(id|key|uuid))$|[a-z]I[dD]$")
# The least correlation of a group's actions, for a column that is titled as an id and for any other.
_LEAST_FOR_ID, _LEAST = 0.1, 0.5
# Two actions need this many effective groups each, or the column may just describe the action. Fewer do for
# an id, and for groups that were assigned whole.
_SEVERAL, _FEW, _WHOLE = 2.5, 1.5, 0.95
_SETTING = re.compile(  # No other word may come first: `spend_next_week` is an outcome.
    r"((trial|test|experiment|campaign|assignment|send|signup|start)_)?"
    r"(date|timestamp|day|weekday|week|month|quarter|year|period|phase|wave|batch|cohort|block|stratum|region"
    r"|country|city|market|site|store|shop|branch|center|centre|clinic|school)(_id|_no|_number)?"
)
_NOTHING = r"(?i)^(0|f|false|n|no)$"
_BIASED = 3  # standard errors
_MOST_ACTIONS = 10  # that are checked, the most frequent first
_PER_LEVEL = 50  # rows on average. Finer values, such as timestamps, are joined with their neighbours.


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


def refuse_confounders(
    table: Table, choices: LoggedActions, chances: Array | None, state: Array, reward: Array
) -> None:
    """For a log that says its actions were random. Without `chances`, they may go by a listed state.

    An action's estimate is off by the mean of (1 if taken ÷ its chance − 1) × the reward that goes with the
    row's level. That must be unlikely by chance, and more than the estimate's standard error.
    """
    if not (settings := [*_settings(table)]):
        return
    state, weight = state if state.ndim == 1 else 0 * choices.taken, choices.weight
    known, reward = weight * ~np.isnan(reward), np.nan_to_num(reward / (np.nanmax(abs(reward)) or 1))
    residuals = (reward - _means(crossed(state, choices.taken), reward, known)) * (known > 0)
    expected = {title: _means(level, residuals, known) for title, level in settings}
    for action in np.argsort(-np.bincount(choices.taken))[:_MOST_ACTIONS]:
        is_taken = choices.taken == action
        chance = _means(state, is_taken, weight) if chances is None else chances
        surplus = (is_taken / chance.clip(1e-50) - 1) * (chance > 0)
        if choices.misfit(surplus) > MISFIT:  # It was not always on offer.
            continue
        error = max(float(np.linalg.norm(surplus * residuals * weight)), 1e-9)
        for title, effect in expected.items():
            if abs(surplus * effect @ weight) > error and choices.misfit(surplus * effect) > _BIASED:
                raise InputError(
                    f"{table.name}: the unused column {title!r} predicts both the reward and the action, "
                    "which the log says was drawn at random. If the chances went by it, give each row's own "
                    "as `probability`, or add it to `features` and claim no randomization. If whole groups "
                    f"got one action, give `group`. If it came after the action, give ignore={title!r}"
                )


def _unused(table: Table) -> Iterator[tuple[Column, pl.Series]]:
    for column in (each for each in table.unused() if each.title):
        kind = (cells := table.source.cells(column.position)).dtype
        if not (kind.is_nested() or kind in (pl.Object, pl.Binary, pl.Duration, pl.Boolean, pl.Null)):
            yield column, cells


def _possible_ids(table: Table) -> Iterator[tuple[str, Array]]:
    """Each unused column's title, and a number from 0 for each cell. An empty cell is a group of its own."""
    for column, cells in _unused(table):
        if not cells.head(_SCREENED).cast(pl.String).str.contains(_FRACTION).any():
            hashes = np.where(column.is_empty(), table.rows, column.array(cells.hash()))
            if 2 < pl.Series(hashes).n_unique() < len(table):
                yield column.title, np.unique(hashes, return_inverse=True)[1]


def _settings(table: Table) -> Iterator[tuple[str, Array]]:
    """Likewise, for those that the action cannot have changed.

    No statistic tells a week from a click. So it takes a title that names a time or a place, or values that
    stand in blocks, without the 0 or "no" that a file sorted by an outcome would have.
    """
    for column, cells in _unused(table):
        is_in_blocks = cells.rle_id()[-1] + 1 == cells.n_unique() <= len(table) / _PER_LEVEL
        if (
            _SETTING.fullmatch(standard(column.title))
            or (is_in_blocks and not column.text().str.contains(_NOTHING).any())
        ) and not column.is_missing().any():  # as a date of purchase would be
            level = column.array(column.cells().rank("dense")).astype(np.int64) - 1
            yield column.title, level // (level.max() * _PER_LEVEL // len(table) + 1)


def _means(group: Array, values: Array, weight: Array) -> Array:
    """(N,) of each row's group."""
    return (np.bincount(group, values * weight) / np.bincount(group, weight).clip(1e-300))[group]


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
        if not pairs or expected == 1 or not self.residuals.any():
            return 0
        cell = crossed(group, self.action)
        actions_alike = (_over_pairs(cell, self.episode_action, self.ones) / pairs - expected) / (
            1 - expected
        )
        rewards_alike = _over_pairs(group, self.episode, self.residuals) / pairs / np.mean(self.residuals**2)
        error = np.sqrt(2 / pairs) * len(group) / (self.episode[-1] + 1)
        fewest_groups = _FEW if is_id or actions_alike > _WHOLE else _SEVERAL
        if (
            group.max() < 2 * fewest_groups
            or actions_alike < max(_LEAST_FOR_ID if is_id else _LEAST, 4 * error)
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
