"""A policy over features in a form that can be read: which features matter, and a few rules that imitate
it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.report.words import mixture, number

_MOST_RULES, _MOST_CUTS, _MOST_SHOWN = 7, 12, 12
_LEAST_GAIN = 0.01  # of the policy's own variation, for one more rule
_RARE = 0.1  # A rule leaves out the actions that the policy takes less often than this.


class Column(NamedTuple):
    name: str
    spell: Callable[[float], str] | None  # a category's text for its code; None for a number


class Condition(NamedTuple):
    column: int
    value: float
    holds: bool  # value ≥ it for a number, and value = it for a category

    def met_by(self, rows: Array, columns: Sequence[Column]) -> Array:
        values = rows[:, self.column]
        return (
            values >= self.value if columns[self.column].spell is None else values == self.value
        ) == self.holds


class Leaf(NamedTuple):
    conditions: tuple[Condition, ...]
    chances: Array  # (A,)

    def covers(self, rows: Array, columns: Sequence[Column]) -> Array:
        return np.all(
            [np.ones(len(rows), bool), *(each.met_by(rows, columns) for each in self.conditions)], axis=0
        )


class FeatureView(TypedDict):
    importance: list[tuple[str, float]]
    rules: list[list[str]]  # with a header
    kept: str  # what the rules earn


def importance(
    rows: Array, columns: Sequence[Column], chances_of: Callable[[Array], Array]
) -> list[tuple[str, float]]:
    """The part of the decisions that change when one column's values are shuffled, the highest first."""
    rng, before, found = np.random.default_rng(0), chances_of(rows), []
    for j, column in enumerate(columns):
        shuffled = rows.copy()
        shuffled[:, j] = rng.permutation(rows[:, j])
        found.append((column.name, float(abs(chances_of(shuffled) - before).sum(axis=1).mean() / 2)))
    return sorted(found, key=lambda each: -each[1])[:_MOST_SHOWN]


def imitation(rows: Array, columns: Sequence[Column], chances: Array) -> list[Leaf]:
    """A small tree, grown by the split that most reduces the squared error in the (N, A) chances."""
    paths: list[tuple[Condition, ...]] = [()]
    while len(paths) < _MOST_RULES:
        splits = [
            (*split, i) for i, path in enumerate(paths) for split in _splits(path, rows, columns, chances)
        ]
        gain, condition, i = max(splits, default=(0.0, Condition(0, 0, True), 0))
        if gain <= _LEAST_GAIN * _error(chances) + 1e-9:
            break
        paths[i : i + 1] = [(*paths[i], condition._replace(holds=False)), (*paths[i], condition)]
    means = (chances[Leaf(path, chances[0]).covers(rows, columns)].mean(axis=0) for path in paths)
    common = (each * (each >= min(_RARE, each.max())) for each in means)
    return [Leaf(path, each / each.sum()) for path, each in zip(paths, common, strict=True)]


def _splits(
    path: tuple[Condition, ...], rows: Array, columns: Sequence[Column], chances: Array
) -> Iterator[tuple[float, Condition]]:
    is_within = Leaf(path, chances[0]).covers(rows, columns)
    rows, chances = rows[is_within], chances[is_within]
    for j, column in enumerate(columns):
        values, counts = np.unique(known := rows[np.isfinite(rows[:, j]), j], return_counts=True)
        if column.spell is None and len(values) > _MOST_CUTS:
            values = np.array(
                [float(f"{each:.3g}") for each in np.quantile(known, np.linspace(0.05, 0.95, _MOST_CUTS))]
            )
        elif column.spell is not None:
            values = values[np.argsort(-counts)[:_MOST_CUTS]]
        for condition in (Condition(j, value, True) for value in values.tolist()):
            is_met = condition.met_by(rows, columns)
            yield _error(chances) - _error(chances[is_met]) - _error(chances[~is_met]), condition


def _error(chances: Array) -> float:
    return float(((chances - chances.mean(axis=0)) ** 2).sum()) if len(chances) else 0.0


def chances_by(leaves: Sequence[Leaf], rows: Array, columns: Sequence[Column]) -> Array:
    """(N, A)."""
    return np.array([leaf.covers(rows, columns) for leaf in leaves]).T @ np.array(
        [leaf.chances for leaf in leaves]
    )


def rule_table(
    leaves: Sequence[Leaf], rows: Array, columns: Sequence[Column], actions: Sequence[str]
) -> list[list[str]]:
    """A missing number counts as below every cut."""

    def said(condition: Condition) -> str:
        name, spell = columns[condition.column]
        if spell is None:
            return f"{name} {'≥' if condition.holds else '<'} {number(condition.value)}"
        return f"{name} is {'not ' * (not condition.holds)}{spell(condition.value)}"

    def condition_of(leaf: Leaf) -> str:
        # A later cut on the same side of a number is the tighter one, and a category's value excludes others.
        settled = {each.column for each in leaf.conditions if each.holds}
        last = {
            (each.column, each.holds, columns[each.column].spell and each.value): each
            for each in leaf.conditions
            if each.holds or not (columns[each.column].spell and each.column in settled)
        }
        return " and ".join(map(said, last.values())) or "always"

    listed = (
        [condition_of(leaf), mixture(leaf.chances, actions), f"{leaf.covers(rows, columns).mean():.0%}"]
        for leaf in leaves
    )
    return [["where", "action", "of the decisions"], *listed]
