"""A table of states: the columns that hold features, and the rows that a policy is asked about."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.io.headers import LABEL, NUMBER, Layout, standard, title_of
from budgetrl.io.sources import open_source
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables import Table
from budgetrl.io.writing import write_table
from budgetrl.model.features import LARGEST, Features, column_codes
from budgetrl.model.horizons import distinct_steps
from budgetrl.model.labels import Label, Labels
from budgetrl.model.matching import matched
from budgetrl.model.policy import Policy, grid_of
from budgetrl.model.policy_files import spent_columns
from budgetrl.storage.atomic import PathLike


def feature_columns(features: Features, titles: Iterable[str]) -> tuple[str, ...]:
    """For a `Layout`, given each feature's title."""
    kinds = features.kinds.values()
    return tuple(
        (NUMBER if kind is float else LABEL) + title for kind, title in zip(kinds, titles, strict=True)
    )


def feature_rows(table: Table, features: Features, columns: Sequence[str]) -> Array:
    """(N, d) codes."""
    rows = np.empty((len(table), len(columns)))
    for j, ((name, kind), column) in enumerate(zip(features.kinds.items(), columns, strict=True)):
        if kind is float:
            rows[:, j] = table.numbers(column, blank=np.nan, largest=LARGEST)
        elif isinstance(kind, Labels):
            positions = positions_among(table, column, kind, may_be_empty=True)
            rows[:, j] = np.where(positions < 0, np.nan, positions)
        else:
            texts, which = table.texts(column)
            table.warn_of_lookalikes(column, texts, [which])
            rows[:, j] = column_codes(features, name, texts)[which]
    return rows


def positions_among(table: Table, column: str, labels: Labels, may_be_empty: bool = False) -> Array:
    """(N,) among the labels, or −1 for an empty cell."""
    texts, which = table.texts(column)
    positions, is_empty = matched(texts, labels)[which], (np.array(texts, object) == "")[which]
    table.refuse(
        (positions < 0) & ~(is_empty & may_be_empty),
        lambda row: (
            f"{table.title(column)} is {texts[which[row]]!r}, which is not among {labels[:7]}"
            + (" and the others" if len(labels) > 7 else "")
        ),
    )
    return positions


def joined(parts: list[tuple[Labels, list[Array]]]) -> tuple[Labels, list[Array]]:
    """From each column's labels and positions, those of the tuples that occur. −1 is an empty cell."""
    if len(parts) == 1:
        return parts[0]
    columns = [np.concatenate(positions) for _, positions in parts]
    joint = np.zeros(len(columns[0]), np.int64)
    is_whole = np.all([each >= 0 for each in columns], axis=0)
    for (labels, _), column in zip(parts, columns, strict=True):
        keys = (joint * len(labels) + column)[is_whole]
        _, first, joint[is_whole] = np.unique(keys, return_index=True, return_inverse=True)
    rows = np.flatnonzero(is_whole)[first]
    values = (
        [labels[i] for i in column[rows].tolist()] for (labels, _), column in zip(parts, columns, strict=True)
    )
    positions = np.where(is_whole, joint, -1).astype(np.int32)
    return Labels("state", zip(*values, strict=True)), np.split(positions, len(parts[0][1]))


class StateRows(NamedTuple):
    table: Table
    steps: Array
    states: Array  # (N,) positions, or (N, d) codes
    spent: Array  # (N, M), or (N, 0) if the policy does not go by it


def _spent_columns(policy: Policy) -> dict[str, int]:
    columns = spent_columns(grid_of(policy), policy._cost_names) if policy.horizon > 1 else {}
    own = policy.states.kinds if isinstance(policy.states, Features) else policy._state_titles
    return {NUMBER + "episode_" * (title in map(standard, own)) + title: i for title, i in columns.items()}


def _layout(policy: Policy) -> Layout:
    states = policy.states
    columns = tuple(LABEL + each for each in policy._state_titles)
    if isinstance(states, Features):
        columns = feature_columns(states, states.kinds)
    has_own_step = "step" in map(standard, map(title_of, columns))
    step = (
        ()
        if distinct_steps(policy.horizon) == 1
        else (NUMBER + "episode_step",)
        if has_own_step
        else ("step",)
    )
    return Layout((*_spent_columns(policy), *columns, *step), (), is_states=True, has_costs=False)


def read_states(source: TableSource, policy: Policy) -> StateRows:
    layout, states, horizon = _layout(policy), policy.states, distinct_steps(policy.horizon)
    table, amounts = Table(open_source(source, layout), layout), _spent_columns(policy)
    columns = layout.required[len(amounts) : len(layout.required) - (horizon > 1)]
    spent = np.zeros((len(table), len(grid_of(policy).cap)))
    for column, i in amounts.items():
        spent[:, i] = table.numbers(column)
        table.refuse_cells(spent[:, i] < 0, column, "0 or more")
    steps = table.whole_numbers(layout.required[-1]) if horizon > 1 else np.zeros(len(table), int)
    table.refuse(steps >= horizon, lambda row: f"step {steps[row]} is past the last step, {horizon - 1}")
    if isinstance(states, Features):
        return StateRows(table, steps, feature_rows(table, states, columns), spent)
    if len(columns) == 1:
        return StateRows(table, steps, positions_among(table, columns[0], states), spent)
    tuples, (which,) = joined([table.labels(column) for column in columns])
    positions = matched(tuples, states)[which]
    table.refuse(positions < 0, lambda row: f"the policy has no state {tuples[which[row]]!r}")
    return StateRows(table, steps, positions, spent)


def write_with_actions(
    source: PathLike, policy: Policy, title: str, actions: list[Label], out: PathLike
) -> None:
    """The rows that `read_states` reads, with all their columns, and one more."""
    opened = open_source(source, _layout(policy))
    whole = opened.whole()
    if title in whole.columns:
        raise InputError(f"{source} already has a column {title!r}: name the new one with --column")
    labels = pl.Series([str(each) if isinstance(each, tuple) else each for each in actions], strict=False)
    write_table(out, {**whole.to_dict(), title: labels}, opened.separator or ",")
