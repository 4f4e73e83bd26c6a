"""Logged episodes whose states are features: a column for each, and `next_<feature>` for the next state."""

import numpy as np

from budgetrl.base.errors import InputError
from budgetrl.io.headers import Layout, is_cost, standard, title_of
from budgetrl.io.logs import FLAGS, episodes_in, payoffs_for
from budgetrl.io.states import feature_columns, feature_rows, positions_among
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables import Table
from budgetrl.model.features import Features
from budgetrl.model.spec import Spec, features_of
from budgetrl.model.steps import GOES_ON, NOT_TOLD, TERMINATED, Steps

_TAKEN = ("episode", "step", "action", "reward", "probability", "time", "key", *FLAGS)


def feature_titles(features: Features) -> tuple[list[str], list[str]]:
    """Of the state's columns and the next state's. If a name would be mistaken, all begin with `state_`."""
    names = [standard(name) for name in features.kinds]
    clashes = any(name in _TAKEN or is_cost(name) or f"next_{name}" in names for name in names)
    titles = ["state_" * clashes + name for name in features.kinds]
    return titles, [f"next_{title}" for title in titles]


def read_steps_for(source: TableSource, spec: Spec) -> Steps:
    """Without `next_` columns, a row's next state is the state of its episode's next row."""
    features, numbering = features_of(spec), ("episode", "step")
    here, following = (feature_columns(features, titles) for titles in feature_titles(features))
    required = ("action", "reward", *here, *numbering * (spec.horizon > 1))
    table = Table(source, Layout(required, (*numbering, *FLAGS, *following)))
    episodes, payoffs = episodes_in(table, spec.horizon), payoffs_for(table, spec)
    order, states = episodes.order, feature_rows(table, features, here)

    is_told = np.roll(episodes.continues, -1)
    reached = np.roll(states[order], -1, axis=0)
    if spec.horizon > 1 and any(column in table for column in following):
        if absent := [title_of(column) for column in following if column not in table]:
            raise InputError(
                f"{table.name}: no column named {absent[0]}, though other features have a next one"
            )
        reached = feature_rows(table, features, following)[order]
        is_told |= ~np.isnan(reached).all(axis=1)
    reached[~is_told] = np.nan
    return Steps(
        features=states[order],
        reached=reached[:, : len(here) * (spec.horizon > 1)],
        step=episodes.step[order].astype(np.int64),
        action=positions_among(table, "action", spec.actions)[order].astype(np.int64),
        payoffs=payoffs[order],
        ending=np.where(episodes.terminated[order], TERMINATED, np.where(is_told, GOES_ON, NOT_TOLD)),
        ticket=np.arange(-len(table), 0),
        progress=np.zeros(len(table)),
    )
