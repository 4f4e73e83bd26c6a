"""A journal's observed steps as a log. It needs only the events and the labels, and no learner."""

import collections
import datetime
import itertools
from collections.abc import Hashable, Iterator

import numpy as np
import polars as pl

from budgetrl.base.errors import warn
from budgetrl.io.headers import cost_column
from budgetrl.io.log_columns import feature_titles
from budgetrl.io.writing import label_column, write_table
from budgetrl.live.keys import key_from_json
from budgetrl.model.bounds import snapped
from budgetrl.model.horizons import never_ends
from budgetrl.model.labels import Labels, as_label
from budgetrl.model.spec import Spec
from budgetrl.storage.archive import Json, reading
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.journal_reader import JournalReader

Columns = dict[str, pl.Series]
_OBSERVED = ("episode", "step", "state", "action", "reward", "cost", "next_state", "terminated", "truncated")


def warn_of_open_window(path: PathLike, creditable: int) -> None:
    if creditable:
        warn(
            f"the last {creditable:,} steps of {path} can still be credited, so their rewards may be too low"
        )


def export_log(source: PathLike, spec: Spec, path: PathLike) -> None:
    columns: dict[str, list[Json]] = {name: [] for name in (*_OBSERVED, "probability", "time", "key")}
    acted_at = {}
    last_row: dict[Hashable, int] = {}
    with JournalReader(source) as journal, reading(source, "journal"):
        for event in journal.events(0, journal.last_event()):
            key = key_from_json(event["key"])
            if event["kind"] == "act":
                acted_at[key] = event.get("time")
            elif event["kind"] == "credit" and key in last_row:
                row = last_row[key]
                total = columns["reward"][row] + event["reward"]
                columns["reward"][row] = float(snapped(total, *spec.reward_range))
            elif event["kind"] == "observe":
                last_row[key] = len(columns["reward"])
                for name in _OBSERVED:
                    columns[name].append(event[name])
                columns["probability"].append(event.get("probability"))
                columns["time"].append(_as_text(acted_at.pop(key, None)))
                columns["key"].append(None if key is None else str(key))

    if never_ends(spec.horizon):  # Its events count no steps.
        counters: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)
        columns["step"] = [next(counters[episode]) for episode in columns["episode"]]
    costs = np.reshape(columns.pop("cost"), (-1, len(spec.cost_names)))
    states, next_states = _state_columns(spec, columns["state"], columns["next_state"])
    written = {"state": states, "next_state": next_states}
    written["action"] = {"action": label_column(spec.actions, np.array(columns["action"], int))}
    episode, step = np.array(columns["episode"]), np.array(columns["step"])
    continued = ~np.isin(episode, episode[step == 0])
    write_table(
        path,
        {
            **{
                title: each
                for name in columns
                for title, each in written.get(name, {name: columns[name]}).items()
            },
            **{cost_column(name): costs[:, i] for i, name in enumerate(spec.cost_names)},
            **({"began_earlier": continued} if continued.any() else {}),
        },
    )


def _state_columns(spec: Spec, states: list[Json], reached: list[Json]) -> tuple[Columns, Columns]:
    if isinstance(spec.states, Labels):
        reached = [state if each is None else each for state, each in zip(states, reached, strict=True)]
        return (
            {"state": label_column(spec.states, np.array(states, int))},
            {"next_state": label_column(spec.states, np.array(reached, int))},
        )
    kinds, titles = list(spec.states.kinds.values()), feature_titles(list(spec.states.kinds))

    def column(rows: list[Json], j: int) -> pl.Series:
        values = [None if row is None else row[j] for row in rows]
        if kinds[j] is float:
            return pl.Series(values, dtype=pl.Float64)
        return pl.Series([None if each is None else str(as_label(each)) for each in values], dtype=pl.String)

    following = {f"next_{title}": column(reached, j) for j, title in enumerate(titles) if spec.horizon > 1}
    return {title: column(states, j) for j, title in enumerate(titles)}, following


def _as_text(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="microseconds")
