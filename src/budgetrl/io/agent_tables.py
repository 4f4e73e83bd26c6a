"""The tables of `act_all` and `observe_all`, read and checked against a spec."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.actions import Offer, checked_offer
from budgetrl.core.features import Features, TableRow
from budgetrl.core.keys import as_key
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import snapped
from budgetrl.core.spec import Spec
from budgetrl.io.slips import refuse_slips_for_agent
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables.column import Column
from budgetrl.io.tables.offers import ARGUMENTS, argument_texts, parsed
from budgetrl.io.tables.source import Header, cost_column, is_cost, standard
from budgetrl.io.tables.states import categories_in, positions_among, state_codes
from budgetrl.io.tables.table import Table, open_table
from budgetrl.storage.archive import Json
from budgetrl.storage.cells import ESCAPED

Titles = str | Sequence[str]
WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})$"  # as Python writes it
_KEYS = "episode", "id"  # the usual titles of the key
_OF_OUTCOMES = "reward", "terminated", "truncated", "outcome_unknown", "action"


class Rows(NamedTuple):
    """N requests. A list is empty if no row has such a thing."""

    keys: list[Hashable]
    states: list[Label]  # as an agent keeps them
    codes: Array  # (N,) positions or (N, d)
    place: Callable[[int], str]  # begins a message about a row
    offers: Sequence[Offer] = ()
    accounts: Sequence[str | None] = ()
    baselines: Sequence[Label] = ()
    steps: Sequence[int] = ()


class Outcomes(NamedTuple):
    """Of N actions."""

    keys: list[Hashable]
    rewards: list[float | None]
    costs: Array  # (N, M)
    next_states: Sequence[Label]  # None where there is none
    terminated: Array
    truncated: Array
    place: Callable[[int], str]
    actions: Sequence[int] = ()  # as the table says that they were taken


def _listed(episode: Titles | None) -> list[str]:
    titles = (
        [episode] if isinstance(episode, str) else list(episode) if isinstance(episode, list | tuple) else []
    )
    if episode is not None and not (titles and all(isinstance(each, str) for each in titles)):
        raise InputError(f"episode must be the title of a column, or a list of them, not {shown(episode)}")
    return titles


def _state_titles(spec: Spec, prefix: str = "") -> list[str]:
    return [prefix + name for name in (spec.states.kinds if isinstance(spec.states, Features) else ["state"])]


def request_header(spec: Spec, episode: Titles | None) -> Header:
    return Header([*(_listed(episode) or _KEYS), *_state_titles(spec)])


def _outcome_header(episode: Titles | None) -> Header:
    return Header([*(_listed(episode) or _KEYS), "reward", "cost"])


def _key_columns(table: Table, episode: Titles | None) -> list[Column]:
    if titles := _listed(episode):
        return list(table.named(titles).values())
    if not (found := table.named([], _KEYS)):
        raise table.header_error("no column named episode or id: say which has each row's key, with episode")
    return [next(iter(found.values()))]


def _keys(columns: list[Column]) -> list[Hashable]:
    """In a text file, a cell that is a plain whole number is one."""
    table, parts = columns[0].table, []
    for column in columns:
        column.refuse(column.is_empty(), "the episode's key")
        cells = column.cells()[table.rows]
        if cells.dtype.is_float() and (cells == cells.round()).all():
            cells = cells.cast(pl.Int64)
        if table.source.separator:
            is_whole, cells = cells.str.contains(WHOLE_NUMBER), cells.str.replace(ESCAPED, "$1")
            parts.append([int(cell) if whole else cell for cell, whole in zip(cells, is_whole, strict=True)])
        else:
            parts.append(cells.to_list())
    return _each(table, as_key, parts[0] if len(parts) == 1 else list(zip(*parts, strict=True)))


def _each(table: Table, read: Callable[[Json], Json], cells: Sequence[object] | Array) -> list[Json]:
    found: list[Json] = []
    try:
        found.extend(map(read, cells))
    except InputError as error:
        raise InputError(f"{table.places()(len(found))}{error}") from None
    return found


def _states(spec: Spec, columns: list[Column], table: Table) -> tuple[list[Label], Array]:
    codes = state_codes(features := spec.states, columns, table)
    if not isinstance(features, Features):
        return codes.tolist(), codes
    texts = []
    for column, kind in zip(columns, features.kinds.values(), strict=True):
        if kind is str:
            distinct, positions = categories_in(column)
            texts.append(np.array(distinct, object)[positions].tolist())
    own = zip(*texts, strict=True) if texts else [()] * len(codes)
    return [TableRow(features, row, each) for row, each in zip(codes, own, strict=True)], codes


def read_rows(
    source: TableSource,
    spec: Spec,
    episode: Titles | None,
    account: str | None,
    baseline: str | None,
    usual: Sequence[str],
    learned: Array | None = None,
) -> Rows:
    """The columns named `usual` are needed even if the user does not name them. Slips are looked for if the
    features of the rows that were `learned` from are given."""
    with open_table(source, request_header(spec, episode)) as table:
        keys, titles = _key_columns(table, episode), _state_titles(spec)
        is_sole = isinstance(spec.states, Labels) and len(spec.states) == 1
        columns = list((table.named([], titles) if is_sole else table.named(titles)).values())
        for name, title in {"account": account, "baseline": baseline}.items():
            if title is not None:
                (table.columns[name],) = table.named([title]).values()
        table.find(
            [*usual, *ARGUMENTS[: isinstance(spec.actions, Features)]],
            [*ARGUMENTS, *["step"] * (1 < spec.horizon < np.inf)],
        )
        table.start(keeps_empty_rows=True)
        states, codes = (
            ([0] * len(table), np.zeros(len(table), int))
            if is_sole and not columns
            else _states(spec, columns, table)
        )
        rows = Rows(_keys(keys), states, codes, table.places())
        if learned is not None and columns and isinstance(spec.states, Features):
            refuse_slips_for_agent(columns, spec.states, codes, learned)
        if any(name in table for name in ARGUMENTS):

            def offer(texts: Array) -> Offer:
                return checked_offer(
                    spec.actions, spec.cost_names, spec.horizon, *map(parsed, ARGUMENTS, texts)
                )

            rows = rows._replace(offers=_each(table, offer, argument_texts(table)))
        if "account" in table:
            names, positions = table["account"].texts()
            rows = rows._replace(
                accounts=np.array([each or None for each in names], object)[positions].tolist()
            )
        if "baseline" in table:
            rows = rows._replace(baselines=_actions(spec, table["baseline"]))
        return rows._replace(steps=table["step"].steps().tolist() if "step" in table else ())


def _actions(spec: Spec, column: Column) -> list[Label]:
    if isinstance(spec.actions, Labels):
        return [spec.actions[each] for each in positions_among(column, spec.actions).tolist()]
    if isinstance(spec.actions, Features):
        return column.array(column.text()).tolist()
    return column.numbers().tolist()


def read_outcomes(source: TableSource, spec: Spec, episode: Titles | None) -> Outcomes:
    with open_table(source, _outcome_header(episode)) as table:
        keys, costs = _key_columns(table, episode), [*map(cost_column, spec.cost_names)]
        if len(costs) == 1 and not table.called(costs[0]) and table.called("cost"):
            costs = ["cost"]
        following = list(table.named([], _state_titles(spec, "next_") * (spec.horizon > 1)).values())
        table.find(["reward", *costs], _OF_OUTCOMES)
        table.refuse_misspelt("terminated", "truncated")
        if strangers := [each.title for each in table.unused() if is_cost(standard(each.title))]:
            raise table.header_error(f"the agent has no cost for the column {strangers[0]!r}. It has {costs}")
        table.start()
        is_unknown, ended = table.flags("outcome_unknown"), table.flags("terminated")
        hint = ". If it is not known, put true in a column outcome_unknown"
        rewards = snapped(table["reward"].numbers(is_unknown, hint=hint), *(bounds := spec.reward_range))
        table["reward"].refuse(
            ((rewards < bounds[0]) | (rewards > bounds[1])) & ~is_unknown, f"within reward_range, {bounds}"
        )
        amounts = np.column_stack([table[name].amounts() for name in costs])
        known = np.where(is_unknown, None, rewards).tolist()  # type: ignore[call-overload]
        found = Outcomes(
            _keys(keys), known, amounts, [None] * len(table), ended, table.flags("truncated"), table.places()
        )
        if "action" in table and isinstance(spec.actions, Labels):
            found = found._replace(actions=positions_among(table["action"], spec.actions).tolist())
        return found._replace(next_states=_next_states(spec, table)) if following else found


def _next_states(spec: Spec, table: Table) -> list[Label]:
    """A row that has nothing in those columns has none."""
    columns = list(table.named(_state_titles(spec, "next_")).values())
    is_given, rows, found = (
        ~np.all([each.is_empty() for each in columns], axis=0),
        table.rows,
        [None] * len(table),
    )
    table.rows = rows[is_given]
    for row, state in zip(np.flatnonzero(is_given).tolist(), _states(spec, columns, table)[0], strict=True):
        found[row] = state
    table.rows = rows
    return found


def plain_columns(
    source: TableSource, spec: Spec, episode: Titles | None, *others: str | None
) -> dict[str, list[Json]]:
    """For a server: the cells of the columns that an agent may read, and of no others."""
    titles = [
        *(_listed(episode) or _KEYS),
        *_state_titles(spec),
        *filter(None, others),
        *ARGUMENTS,
        *_OF_OUTCOMES,
    ]
    titles += [*_state_titles(spec, "next_"), "account", "baseline", "step"]
    header = Header([*(_listed(episode) or _KEYS), *_state_titles(spec), "reward"])
    wanted = {*map(standard, titles)} | {name for each in titles for name in header.other_names.get(each, ())}
    with open_table(source, header) as table:
        keys, columns = _key_columns(table, episode), {}
        table.start(keeps_empty_rows=True)
        for column in table.unused():
            if (name := standard(column.title)) in wanted or is_cost(name):
                cells = table.source.cells(column.position)
                cells = cells.str.replace(ESCAPED, "$1") if table.source.separator else cells
                columns[column.title] = (cells.fill_nan(None) if cells.dtype.is_float() else cells).to_list()
        for column in keys:
            own = _keys([column])
            columns[column.title] = own if {*map(type, own)} in ({int}, {float}) else list(map(str, own))

    return columns
