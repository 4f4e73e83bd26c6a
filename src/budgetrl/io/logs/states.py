"""The states of a log's rows, and the states that they reached."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.features import Features, column_codes
from budgetrl.core.labels import Labels
from budgetrl.io.logs.columns import StateColumns, has_sequence
from budgetrl.io.logs.episodes import Episodes
from budgetrl.io.tables.column import Column
from budgetrl.io.tables.states import categories_in, feature_rows, guessed_kind, states_in
from budgetrl.io.tables.table import Table
from budgetrl.io.tables.vectors import guessed_vector

ONLY_STATE = "all"
_AS_IT_STANDS = "Each is used as it stands"


class LoggedStates(NamedTuple):
    states: Labels | Features
    here: Array
    reached: Array  # as the row says, or else as the episode's next row does
    is_told: Array  # whether either does
    spellings: dict[str, dict[float, str]]


def logged_states(table: Table, columns: StateColumns, episodes: Episodes) -> LoggedStates:
    if not columns.here:
        only = np.zeros(len(table), np.int32)
        return LoggedStates(Labels("state", [ONLY_STATE]), only, only, only == 0, {})
    sides = [columns.here, columns.following] if columns.following and has_sequence(table) else [columns.here]
    return (
        _by_features(table, sides, _features(columns), episodes)
        if columns.kinds
        else _listed(table, sides, episodes)
    )


def _listed(table: Table, sides: list[list[Column]], episodes: Episodes) -> LoggedStates:
    states, (here, *given) = states_in(*sides)
    reached = np.where(episodes.is_last, np.int32(-1), np.roll(here, -1))
    if given:
        (told,) = given
        table.warn_of(
            np.roll((told >= 0) & (reached >= 0) & (told != reached), 1),
            lambda i: (
                f"state {shown(states[here[i]])} is not the step before's next_state, "
                f"{shown(states[told[i - 1]])}"
            ),
            _AS_IT_STANDS,
        )
        reached = np.where(told >= 0, told, reached)
    return LoggedStates(states, here, np.where(reached >= 0, reached, here), reached >= 0, {})


def _features(columns: StateColumns) -> Features:
    kinds, is_as_exported = {}, columns.is_export and not columns.are_named
    for (name, kind), column in zip(columns.kinds.items(), columns.here, strict=True):
        kind = guessed_vector(column) if kind is None else kind
        if kind is None and not is_as_exported and column.is_missing().all():
            raise InputError(f"{column.table.name}: the feature {column.heading!r} has no values")
        kinds[name] = guessed_kind(column, is_as_exported) if kind is None else kind
    return Features(kinds)


def _by_features(
    table: Table, sides: list[list[Column]], features: Features, episodes: Episodes
) -> LoggedStates:
    here, *given = (
        feature_rows(features, side, ", unless you declare the column a category") for side in sides
    )
    is_told = ~episodes.is_last
    reached = np.roll(here, -1, axis=0) if is_told.any() else here
    for told in given:
        is_given = np.count_nonzero(told == told, axis=1) > 0
        differs = ~np.isclose(told, reached, rtol=1e-12, equal_nan=True).all(axis=1)
        jumps = np.roll(is_given & is_told & differs, 1)
        table.warn_of(jumps, "its features are not the step before's next ones", _AS_IT_STANDS)
        reached, is_told = np.where(is_given[:, None], told, reached), is_told | is_given
    spellings = {}
    for j, name in enumerate(features.kinds):
        if features.kinds[name] is str:
            texts = [text for side in sides for text in categories_in(side[j])[0] if text]
            spellings[name] = dict(zip(column_codes(features, name, texts).tolist(), texts, strict=True))
    return LoggedStates(features, here, reached, is_told, spellings)
