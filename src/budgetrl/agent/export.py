"""A journal's steps as a log, written a part at a time."""

import contextlib
import datetime
import itertools
import json
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from budgetrl.agent import events
from budgetrl.agent.history import History, Step
from budgetrl.base.errors import warn
from budgetrl.core.actions import Range
from budgetrl.core.features import Features, Vector
from budgetrl.core.keys import ErasedKey
from budgetrl.core.labels import Labels, as_label
from budgetrl.core.limits import snapped
from budgetrl.core.spec import Spec, declared_mask, never_ends
from budgetrl.core.spec_change import RETIRED, named_apart, union
from budgetrl.io.logs.actions import action_titles
from budgetrl.io.logs.candidates import ARGUMENTS
from budgetrl.io.logs.columns import feature_titles
from budgetrl.io.tables.source import cost_column, standard
from budgetrl.io.writing import label_column, write_parts
from budgetrl.storage.archive import Document, Json, reading
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.journals import reader_of

Columns = dict[str, pl.Series]
_ROWS_AT_ONCE = 10_000


def warn_of_open_window(path: PathLike, creditable: int) -> None:
    if creditable:
        warn(
            f"the last {creditable:,} steps of {path} can still be credited, so their rewards may be too low"
        )


def export_log(source: PathLike, specs: Sequence[Spec], path: PathLike) -> None:
    """With the features and the actions of all the specs that the agent has had."""
    specs = named_apart(specs)
    spec = union(specs) if len(specs) > 1 else specs[0]
    with reader_of(source) as journal, reading(journal.name, "journal"):
        if journal.archived():
            warn(f"{path} lacks the steps that were archived. Export those from their archives")
        documents = _with_declared_masks(journal.events(0, journal.last_event()), specs)
        history = History(events.read(documents, events.straight_to(spec, specs)))
    with contextlib.closing(history):
        write_parts(path, _parts(history, spec))


def _with_declared_masks(documents: Iterable[Document], specs: Sequence[Spec]) -> Iterator[Document]:
    """A log that lists `candidates` takes all to be on offer that its `mask` does not rule out."""
    masks = {
        i: declared_mask(each)[0]
        for i, each in enumerate(specs)
        if each.mask is not None and each.horizon == 1 and isinstance(each.actions, Labels)
    }
    for document in documents:
        table = masks.get(document.get("edition", 0))
        if table is not None and ("max_costs" in document or "expected" in document):
            declared = table[document["state"] if len(table) > 1 else 0]
            document["mask"] = (declared & document.get("mask", True)).tolist()
        yield document


def _request_columns(history: History, spec: Spec) -> list[str]:
    """`candidates` has a log fitted by what each request says, which needs episodes of one step."""
    has_prices = history.has_bounds and spec.horizon == 1 and isinstance(spec.actions, Labels)
    if has_prices or history.has_predictions or isinstance(spec.actions, Features):
        return list(ARGUMENTS)
    return ["mask"] * history.has_masks + ["max_costs"] * history.has_bounds


def _parts(history: History, spec: Spec) -> Iterator[pl.DataFrame]:
    steps = iter(history)
    needed = {
        "outcome_unknown": history.has_unknown_rewards(),
        _account_title(spec): history.has_accounts(),
        "chosen_by": history.has_baselines,
        "began_earlier": history.has_continued_episodes(),
    }
    unused = [name for name in needed if not needed[name]]
    # A column `probability` with gaps would be refused as a log.
    titles = {"probability": "recorded_chance"} if history.lacks_probabilities() else {}
    said = _request_columns(history, spec)
    parts = iter(lambda: list(itertools.islice(steps, _ROWS_AT_ONCE)), [])
    for part in itertools.chain([next(parts, [])], parts):
        frame = _frame(part, spec)
        if said:
            cells = [_request_cells(spec, *(step.request or [None] * 4)) for step in part]
            frame = frame.hstack(
                pl.DataFrame(cells, dict.fromkeys(ARGUMENTS, pl.String), orient="row").select(said)
            )
        yield frame.drop(unused).rename(titles)


def _frame(steps: list[Step], spec: Spec) -> pl.DataFrame:
    def column(name: str) -> list[Json]:
        return [getattr(each, name) for each in steps]

    states, next_states = _state_columns(spec, column("state"), column("next_state"))
    reward = pl.Series(snapped(np.array(column("reward"), float), *spec.reward_range), nan_to_null=True)
    costs = np.array(column("cost"), float).reshape(-1, len(spec.cost_names))
    return pl.DataFrame(
        {
            "episode": pl.Series(column("episode"), dtype=pl.Int64),
            "step": pl.Series(column("place" if never_ends(spec.horizon) else "step"), dtype=pl.Int64),
            **states,
            **_action_columns(spec, column("action"), column("label")),
            "reward": reward,
            **next_states,
            **{name: pl.Series(column(name), dtype=pl.Boolean) for name in ("terminated", "truncated")},
            "probability": pl.Series(column("probability"), dtype=pl.Float64),
            "time": pl.Series(map(_as_time, column("time")), dtype=pl.String),
            "key": pl.Series(map(_as_text, column("key")), dtype=pl.String),
            **{cost_column(name): costs[:, i] for i, name in enumerate(spec.cost_names)},
            _account_title(spec): pl.Series(column("account"), dtype=pl.String),
            "chosen_by": pl.Series(column("chosen_by"), dtype=pl.String),
            "began_earlier": pl.Series(column("began_earlier"), dtype=pl.Boolean),
            "outcome_unknown": reward.is_null(),
        }
    )


def _action_columns(spec: Spec, positions: list[int], labels: list[Json]) -> Columns:
    if isinstance(spec.actions, Labels):
        positions = [
            spec.actions.index(as_label(label)) if position == RETIRED else position
            for position, label in zip(positions, labels, strict=True)
        ]
        return {"action": label_column(spec.actions, np.array(positions, int))}
    if not isinstance(spec.actions, Range):
        return {"action": pl.Series([_as_text(str(as_label(key))) for key in labels], dtype=pl.String)}
    numbers = np.reshape(labels, (-1, spec.actions.low.size)).T.astype(float)
    return dict(zip(action_titles(len(numbers)), map(pl.Series, numbers), strict=True))


def _request_cells(spec: Spec, actions: Json, mask: Json, bounds: Json, expected: Json) -> list[str | None]:
    """The arguments of `act`, as JSON."""

    def by_cost(table: Json) -> Json:
        named = zip(spec.cost_names, zip(*table, strict=True), strict=True) if table else ()
        columns = {name: column for name, column in named if None not in column}
        return columns if len(spec.cost_names) > 1 else columns.get(spec.cost_names[0])

    if isinstance(spec.actions, Features):
        kinds = spec.actions.kinds
        actions = {
            str(as_label(key)): row and dict(zip(kinds, row, strict=True)) for key, row in actions or ()
        }
    elif isinstance(spec.actions, Labels):
        actions = list(spec.actions)
    rewards = [reward for reward, *_ in expected or () if reward is not None]
    said = actions, mask, by_cost(bounds), by_cost([costs for _, *costs in expected or ()]), rewards
    return [json.dumps(each) if each else None for each in said]


def _account_title(spec: Spec) -> str:
    """A feature may have the name."""
    taken = [] if isinstance(spec.states, Labels) else list(map(standard, spec.states.kinds))
    return next(title for n in itertools.count() if (title := "paying_" * n + "account") not in taken)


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
        if isinstance(kinds[j], Vector):
            return pl.Series(values, dtype=pl.List(pl.Float64))
        return pl.Series((_as_text(as_label(each)) for each in values), dtype=pl.String)

    following = {f"next_{title}": column(reached, j) for j, title in enumerate(titles) if spec.horizon > 1}
    return {title: column(states, j) for j, title in enumerate(titles)}, following


def _as_text(label: Hashable) -> str | None:
    """A journal of format version 2 may hold half of a surrogate pair, which no file can."""
    if label is None or isinstance(label, ErasedKey):
        return None
    return str(label).encode(errors="backslashreplace").decode()


def _as_time(seconds: float) -> str | None:
    if not seconds:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="microseconds")
