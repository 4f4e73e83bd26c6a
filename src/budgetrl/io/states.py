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
from budgetrl.io.tables import Table, write_table
from budgetrl.model.features import LARGEST, Features, column_codes
from budgetrl.model.labels import Label, Labels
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
            rows[:, j] = column_codes(features, name, texts)[which]
    return rows


def positions_among(table: Table, column: str, labels: Labels, may_be_empty: bool = False) -> Array:
    """(N,) among the labels, or −1 for an empty cell. Letter case counts only where it tells labels apart."""
    spellings = [(str(label).strip(), position) for position, label in enumerate(labels)]
    spellings += [
        (f"{label:.0f}", i) for i, label in enumerate(labels) if isinstance(label, float) and label % 1 == 0
    ]
    folded: dict[str, int] = {}
    for text, position in spellings:
        folded[text.casefold()] = position if folded.get(text.casefold(), position) == position else -2
    exact = {"": -1 if may_be_empty else -2, **dict(spellings)}
    texts, which = table.texts(column)
    positions = np.array([exact.get(text, folded.get(text.casefold(), -2)) for text in texts])[which]
    table.refuse(
        positions == -2,
        lambda row: (
            f"{title_of(column)} is {texts[which[row]]!r}, which is not among {labels[:7]}"
            + (" and the others" if len(labels) > 7 else "")
        ),
    )
    return positions


class StateRows(NamedTuple):
    table: Table
    steps: Array
    states: Array  # (N,) positions, or (N, d) codes


def _layout(states: Labels | Features, horizon: int) -> Layout:
    columns = feature_columns(states, states.kinds) if isinstance(states, Features) else (LABEL + "state",)
    has_own_step = "step" in map(standard, map(title_of, columns))
    step = () if horizon == 1 else (NUMBER + "episode_step",) if has_own_step else ("step",)
    return Layout((*columns, *step), (), is_states=True)


def read_states(source: TableSource, states: Labels | Features, horizon: int) -> StateRows:
    layout = _layout(states, horizon)
    table = Table(source, layout)
    steps = table.whole_numbers(layout.required[-1]) if horizon > 1 else np.zeros(len(table), int)
    table.refuse(steps >= horizon, lambda row: f"step {steps[row]} is past the last step, {horizon - 1}")
    if isinstance(states, Features):
        return StateRows(table, steps, feature_rows(table, states, layout.required[: len(states.kinds)]))
    return StateRows(table, steps, positions_among(table, layout.required[0], states))


def write_with_actions(
    source: PathLike, states: Labels | Features, horizon: int, title: str, actions: list[Label], out: PathLike
) -> None:
    """The rows that `read_states` reads, with all their columns, and one more."""
    opened = open_source(source, _layout(states, horizon))
    whole = opened.whole()
    if title in whole.columns:
        raise InputError(f"{source} already has a column {title!r}: name the new one with --column")
    labels = pl.Series([str(each) if isinstance(each, tuple) else each for each in actions], strict=False)
    write_table(out, {**whole.to_dict(), title: labels}, opened.separator or ",")
