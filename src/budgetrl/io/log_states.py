"""The states of a log's rows, and the states that they reached."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.features import Features, column_codes
from budgetrl.core.labels import Labels
from budgetrl.io.headers import EITHER
from budgetrl.io.log_columns import StateColumns
from budgetrl.io.log_episodes import Episodes
from budgetrl.io.states import feature_rows, joined
from budgetrl.io.tables import Table

ONLY_STATE = "all"


class LoggedStates(NamedTuple):
    """The arrays are in the episodes' order."""

    states: Labels | Features
    here: Array
    reached: Array
    is_told: Array
    spellings: dict[str, dict[float, str]]


def _sides(table: Table, described: StateColumns, episodes: Episodes) -> list[tuple[str, ...]]:
    """The state's columns, and those of the next state if they are there and of any use."""
    if episodes.is_single:
        return [described.here]
    absent = [table.title(column) for column in described.following if column not in table]
    if 0 < len(absent) < len(described.following):
        raise InputError(
            f"{table.name}: no column named {absent[0]}, though other parts of the state have a next one"
        )
    return [described.here] if absent else [described.here, described.following]


def listed_states(table: Table, described: StateColumns, episodes: Episodes) -> LoggedStates:
    if described.here[0] not in table:
        only = np.zeros(len(table), np.int32)
        return LoggedStates(Labels("state", [ONLY_STATE]), only, only, only == 0, {})
    sides = _sides(table, described, episodes)
    states, positions = joined([table.labels(*each, may_be_empty=True) for each in zip(*sides, strict=True)])
    here, *given = (each[episodes.order] for each in positions)
    reached = np.where(episodes.is_last, np.int32(-1), np.roll(here, -1))
    if given:
        told, jumps, before = given[0], np.zeros(len(table), bool), np.zeros(len(table), np.int32)
        jumps[episodes.order] = np.roll((told >= 0) & (reached >= 0) & (told != reached), 1)
        before[episodes.order], reached = np.roll(told, 1), np.where(told >= 0, told, reached)
        table.warn_of(
            jumps,
            lambda i: (
                f"state {shown(states[positions[0].item(i)])} is not the step before's next_state, "
                f"{shown(states[before.item(i)])}"
            ),
            "Each is used as it stands",
        )
    return LoggedStates(states, here, np.where(reached >= 0, reached, here), reached >= 0, {})


def feature_states(table: Table, described: StateColumns, episodes: Episodes) -> LoggedStates:
    for column in () if table.is_export else described.here:
        if column.startswith(EITHER) and table.is_number(column) and table.is_empty(column):
            raise InputError(f"{table.name}: the feature {table.heading(column)!r} has no values")
    kinds = zip((described.kinds or {}).items(), described.here, strict=True)
    features = Features(
        {name: table.kind(column) if kind is None else kind for (name, kind), column in kinds}
    )
    sides = _sides(table, described, episodes)
    here, *given = (feature_rows(table, features, columns)[episodes.order] for columns in sides)
    is_told = ~episodes.is_last
    reached = np.roll(here, -1, axis=0) if is_told.any() else here
    for told in given:
        is_given, jumps = np.count_nonzero(told == told, axis=1) > 0, np.zeros(len(table), bool)
        differs = ~np.isclose(told, reached, rtol=1e-12, equal_nan=True).all(axis=1)
        jumps[episodes.order] = np.roll(is_given & is_told & differs, 1)
        table.warn_of(
            jumps, lambda _: "its features are not the step before's next ones", "Each is used as it stands"
        )
        reached, is_told = np.where(is_given[:, None], told, reached), is_told | is_given
    spellings = {}
    for j, name in enumerate(features.kinds):
        if features.kinds[name] is str:
            texts = [text for columns in sides for text in table.texts(columns[j])[0] if text]
            spellings[name] = dict(zip(column_codes(features, name, texts).tolist(), texts, strict=True))
    return LoggedStates(features, here, reached, is_told, spellings)
