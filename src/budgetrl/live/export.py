"""A journal's steps as a log. It needs only the events and the labels, and no learner.

A credit changes an earlier row, so the rows are gathered in a temporary database, which keeps them on disk.
"""

import contextlib
import datetime
import json
import sqlite3
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import polars as pl

from budgetrl.base.errors import warn
from budgetrl.io.headers import cost_column
from budgetrl.io.log_columns import feature_titles
from budgetrl.io.writing import label_column, write_parts
from budgetrl.live.keys import identity_of, key_from_json
from budgetrl.model.bounds import snapped
from budgetrl.model.horizons import never_ends
from budgetrl.model.labels import Labels, as_label
from budgetrl.model.spec import Spec
from budgetrl.storage.archive import Document, Json, reading
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.journal_reader import JournalReader

Columns = dict[str, pl.Series]
_ROWS_AT_ONCE = 10_000
_UNKNOWN = {"reward": None, "next_state": None, "terminated": False, "truncated": True}
_CREDIT = "UPDATE steps SET reward = reward + ? WHERE id = (SELECT max(id) FROM steps WHERE key = ?)"
_IN_ORDER = """
    SELECT body, reward, step, min(step) OVER (PARTITION BY episode) > 0,
        row_number() OVER (PARTITION BY episode ORDER BY id) - 1
    FROM steps ORDER BY id
"""


def warn_of_open_window(path: PathLike, creditable: int) -> None:
    if creditable:
        warn(
            f"the last {creditable:,} steps of {path} can still be credited, so their rewards may be too low"
        )


def export_log(source: PathLike, spec: Spec, path: PathLike) -> None:
    with contextlib.closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE steps (id INTEGER PRIMARY KEY, key, episode, step, reward, body)")
        db.execute("CREATE INDEX by_key ON steps (key)")
        db.execute("CREATE INDEX by_episode ON steps (episode)")
        with JournalReader(source) as journal, reading(source, "journal"):
            _gather(db, journal.events(0, journal.last_event()))
        write_parts(path, _parts(db, spec))


def _gather(db: sqlite3.Connection, events: Iterable[Document]) -> None:
    acted_at: dict[Hashable, float | None] = {}  # of the pending actions

    def add(step: Document) -> None:
        key = key_from_json(step["key"])
        body = json.dumps({**step, "time": acted_at.pop(key, None), "key": None if key is None else str(key)})
        row = (
            identity_of(key) if step["reward"] is not None else None,
            step["episode"],
            step["step"],
            step["reward"],
        )
        db.execute("INSERT INTO steps VALUES (NULL, ?, ?, ?, ?, ?)", (*row, body))

    for event in events:
        for lost in event.get("lost", ()):
            add(lost | _UNKNOWN)
        key = key_from_json(event["key"])
        match event["kind"]:
            case "act":
                acted_at[key] = event.get("time")
            case "cancel" | "abandon":
                acted_at.pop(key, None)
            case "observe":
                add(event)
            case "credit":
                db.execute(_CREDIT, (event["reward"], identity_of(key)))


def _parts(db: sqlite3.Connection, spec: Spec) -> Iterator[pl.DataFrame]:
    query = "SELECT 1 FROM steps WHERE reward IS NULL UNION ALL SELECT 0"
    has_unknown = db.execute(query).fetchone()[0]
    query = "SELECT 1 FROM steps GROUP BY episode HAVING min(step) > 0 UNION ALL SELECT 0"
    has_continued = db.execute(query).fetchone()[0]
    unused = ["outcome_unknown"] * (not has_unknown) + ["began_earlier"] * (not has_continued)
    cursor = db.execute(_IN_ORDER)
    yield _frame(cursor.fetchmany(_ROWS_AT_ONCE), spec).drop(unused)
    while rows := cursor.fetchmany(_ROWS_AT_ONCE):
        yield _frame(rows, spec).drop(unused)


def _frame(rows: list[tuple[Json, ...]], spec: Spec) -> pl.DataFrame:
    bodies, rewards, steps, began_earlier, counted = zip(*rows, strict=True) if rows else [()] * 5
    events = [json.loads(each) for each in bodies]

    def column(name: str) -> list[Json]:
        return [each.get(name) for each in events]

    states, next_states = _state_columns(spec, column("state"), column("next_state"))
    reward = pl.Series(snapped(np.array(rewards, float), *spec.reward_range), nan_to_null=True)
    costs = np.array(column("cost"), float).reshape(-1, len(spec.cost_names))
    return pl.DataFrame(
        {
            "episode": pl.Series(column("episode"), dtype=pl.Int64),
            # Where the problem never ends, the events count no steps.
            "step": pl.Series(counted if never_ends(spec.horizon) else steps, dtype=pl.Int64),
            **states,
            "action": label_column(spec.actions, np.array(column("action"), int)),
            "reward": reward,
            **next_states,
            **{name: pl.Series(column(name), dtype=pl.Boolean) for name in ("terminated", "truncated")},
            "probability": pl.Series(column("probability"), dtype=pl.Float64),
            "time": pl.Series(map(_as_time, column("time")), dtype=pl.String),
            "key": pl.Series(map(_as_text, column("key")), dtype=pl.String),
            **{cost_column(name): costs[:, i] for i, name in enumerate(spec.cost_names)},
            "began_earlier": pl.Series(map(bool, began_earlier), dtype=pl.Boolean),
            "outcome_unknown": reward.is_null(),
        }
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
        return pl.Series((_as_text(as_label(each)) for each in values), dtype=pl.String)

    following = {f"next_{title}": column(reached, j) for j, title in enumerate(titles) if spec.horizon > 1}
    return {title: column(states, j) for j, title in enumerate(titles)}, following


def _as_text(label: Hashable) -> str | None:
    """A journal of format version 2 may hold half of a surrogate pair, which no file can."""
    return None if label is None else str(label).encode(errors="backslashreplace").decode()


def _as_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="microseconds")
