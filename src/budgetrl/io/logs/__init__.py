"""`read_log`: a table of past decisions, in the user's own columns.

It finds the `columns`, sorts the rows into `episodes`, and reads their `states` and `probabilities`. `groups`
looks through those that the user did not name, and `missing` deals with outcomes that never came.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array, real, unknown
from budgetrl.base.errors import InputError, shown, warn
from budgetrl.core.actions import Range
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels, matched
from budgetrl.core.log import EARLY_STOPS, Log, LoggedRows, endings
from budgetrl.io.logs.actions import ActionKind, actions_in
from budgetrl.io.logs.candidates import requests_in, with_actions_offered
from budgetrl.io.logs.columns import (
    FeatureColumns,
    StateColumns,
    Titles,
    Wanted,
    feature_kinds,
    listed,
)
from budgetrl.io.logs.episodes import groups_in, numbered, sort_into_episodes, weights_in
from budgetrl.io.logs.groups import assigned_groups, refuse_confounders
from budgetrl.io.logs.missing import erased_rows, with_estimated_rewards, without_lost
from budgetrl.io.logs.probabilities import ColumnPerAction, LoggedActions, probabilities_in
from budgetrl.io.logs.states import logged_states
from budgetrl.io.table_source import LogSource, TableSource
from budgetrl.io.tables.table import Table, open_table
from budgetrl.policies.policy import Policy

CostPerAction = Mapping[Hashable, float | Mapping[str, float]]


def read_log(
    source: TableSource,
    *,
    action: Titles | None = None,
    actions: ActionKind = None,
    reward: str | None = None,
    cost: Titles | CostPerAction | None = None,
    state: Titles | None = None,
    features: FeatureColumns | None = None,
    probability: str | ColumnPerAction | None = None,
    randomized: bool = False,
    group: str | None = None,
    weight: str | None = None,
    episode: str | None = None,
    time: str | None = None,
    step: str | None = None,
    next_state: Titles | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    early_stops: str | None = None,
    ignore: Titles | Callable[[str], bool] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Log:
    """Read a table of past decisions, for `fit`, `evaluate` or a warm start.

    Most arguments name a column. One that is left out is looked for under its own name, as docs/formats.md
    describes.

    Args:
        source: a CSV, Parquet or Excel file, a data frame, or `{column: values}`.
        action, reward: what was done, and what it earned. An action of several numbers has several columns.
        actions: a `Range`, or "listed". By default, a column with very many different fractions, such as
            doses or bids, holds numbers in a range, and any other holds labels.
        cost: a column, a list of columns, or `{action: cost}`. Without one, nothing costs.
        state: a column, or several whose values together make a state.
        features: columns of numbers and categories, in place of `state`. To say which is which, give
            `Features`, or `{column: float, str or None}`.
        probability: the chance that the logged action had of being chosen. Or `{action: column}`, for
            columns that hold one action's chance on every row; one action may be left without. For a
            range, it is the density.
        randomized: true if the actions were drawn at random, with chances that went by the state at most.
        group: an id, such as a customer's, that episodes share if they were given their actions together
            or are otherwise alike. The intervals then count groups, not episodes.
        weight: how many episodes each one stands for, if the log is a sample. It is looked for as
            `sample_weight`.
        episode: the id that the rows of one episode share. Without one, each row is an episode.
        time, step: what orders an episode's rows: any number or ISO date, or the count from 0.
        next_state: without it, the state in the episode's next row.
        terminated, truncated: true where the episode ended, and where only the log of it did.
        early_stops: "ended" or "cut", for episodes that stop before the horizon with no flag to say why.
        ignore: columns that must not be used, or a function that tells them by their names.
        encoding: of a CSV file, if not UTF-8.
        sheet: of a workbook.

    Examples:
        >>> import budgetrl as brl
        >>> table = {"age": [31, 58, 44], "offer": ["mail", "none", "mail"], "revenue": [0, 12.5, 30]}
        >>> prices = {"mail": 1, "none": 0}
        >>> brl.read_log(table, features=["age"], action="offer", reward="revenue", cost=prices)
        <Log: 3 rows, 3 episodes, 2 actions, Features({'age': float})>
    """
    if early_stops not in (None, *EARLY_STOPS):
        raise unknown("early_stops", early_stops, EARLY_STOPS)
    if not isinstance(randomized, bool | np.bool_):
        raise InputError(f"randomized must be True or False, not {randomized!r}")
    for first, second, both in (("state", "features", (state, features)), ("time", "step", (time, step))):
        if all(each is not None for each in both):
            raise InputError(f"give {first} or {second}, not both")
    if not (isinstance(actions, Range | None) or actions == "listed"):
        raise InputError(
            f'actions must be a Range or "listed", not {actions!r}. To name a column, use action'
        )
    action, *further = [None] if action is None else listed("action", action)
    given = {f"action_{j}": title for j, title in enumerate(further, 1)}
    given |= {"action": action, "reward": reward, "episode": episode, "time": time, "step": step}
    given |= {"terminated": terminated, "truncated": truncated, "group": group, "sample_weight": weight}
    if isinstance(probability, Mapping):
        given |= {f"probability_{title}": title for title in listed("probability", [*probability.values()])}
    else:
        given["probability"] = probability
    costs = [] if cost is None or isinstance(cost, Mapping) else listed("cost", cost)
    given |= {"cost": costs[0]} if len(costs) == 1 else {f"cost_{title}": title for title in costs}
    if wrong := [title for title in given.values() if not isinstance(title, str | None)]:
        raise InputError(f"a column's name must be a string, not {wrong[0]!r}")
    wanted = Wanted(
        {name: title for name, title in given.items() if title is not None},
        [] if state is None else listed("state", state),
        {} if features is None else feature_kinds(features),
        [] if next_state is None else listed("next_state", next_state),
        cost is None,
        ignore,
    )
    with open_table(source, wanted.header(), encoding, sheet) as table:
        columns = wanted.find_in(table)
        if early_stops and "terminated" in table:
            raise InputError(
                f"{table.name}: early_stops is not needed, since a column says which episodes ended"
            )
        if time is not None and "episode" not in table:
            warn(f"{table.name}: with no episode column each row is an episode, so {time!r} is not used")
            del table.columns["time"]
        table.start()
        prices = cost if isinstance(cost, Mapping) else None
        return _read(
            table,
            columns,
            actions,
            prices,
            probability,
            bool(randomized),
            early_stops,
            wanted.found_note(table),
        )


def _read(
    table: Table,
    columns: StateColumns,
    kind: ActionKind,
    prices: CostPerAction | None,
    probability: str | ColumnPerAction | None,
    randomized: bool,
    early_stops: str | None,
    found_note: str,
) -> Log:
    episodes, notes = sort_into_episodes(table), [found_note]
    states, is_unknown = logged_states(table, columns, episodes), table.flags("outcome_unknown")
    actions, action, within, numbers, bands = logged = actions_in(
        table, "listed" if "candidates" in table else kind
    )
    notes.append(logged.note)
    if within and (prices is not None or isinstance(probability, Mapping)):
        raise InputError(
            f"{table.name}: the actions are numbers in a range, so cost and probability must each name "
            'a column. If they are a list, give actions="listed"'
        )
    costs = _costs(table, prices, actions, action, is_unknown)
    reward = np.where(is_unknown, np.nan, table["reward"].numbers(may_be_missing=is_unknown))
    if is_unknown.all():
        raise InputError(f"{table.name}: no row has a known outcome")
    _refuse_totals(table, action, reward)

    weights = weights_in(table["sample_weight"], episodes) if "sample_weight" in table else None
    group_title, groups = None, None
    if "group" in table:
        group_title, groups = table["group"].heading, groups_in(table["group"], episodes)
    elif found := assigned_groups(table, episodes, states.here, action, reward):
        group_title, groups = found
        notes.append(
            f"Rows with the same {group_title!r} tended to have the same action, so it is the `group`. "
            f"If each action was drawn on its own, give ignore={group_title!r}."
        )
    units = episodes.numbers() if groups is None else groups
    choices = LoggedActions(
        actions, action, units, np.ones(len(table)) if weights is None else weights / weights.max()
    )
    widths = bands.widths(numbers[:, 0]) if bands and numbers is not None else None
    probability_title, chances = probabilities_in(table, probability, choices, widths)
    if randomized or chances is not None:
        refuse_confounders(table, choices, chances, states.here, reward)

    payoffs, is_last = np.column_stack([reward, costs.values]), episodes.is_last
    ending = endings(episodes.terminated, states.is_told)
    log = Log(
        table.name,
        states.states,
        costs.actions,
        within,
        costs.names or ["cost"],
        randomized,
        None if groups is None else numbered(groups[is_last]),
        None if weights is None else weights[is_last],
        LoggedRows(
            episodes.step,
            states.here,
            action,
            payoffs,
            states.reached,
            ending,
            is_last,
            chances,
            numbers,
            requests_in(table),
        ),
        _stops_unexplained=is_last & ~episodes.truncated & ~is_unknown & ("terminated" not in table),
        _early_stops=early_stops or ("ended" if "truncated" in table else None),
        _state_titles=columns.titles,
        _found_note=" ".join(filter(None, notes)),
        _unknown_outcomes=0,
        _probability_title=probability_title,
        _group_title=group_title,
        _weight_title=table["sample_weight"].heading if "sample_weight" in table else None,
        _spellings=states.spellings,
        _bands=bands,
        _has_costs=bool(costs.names),
        _prices=costs.prices,
        _place=table.places(),
    )
    # An action that an agent gave up on is exported as truncated, with the worst case that it was charged.
    lacks_cost = episodes.truncated | np.isnan(costs.values).any(axis=1)
    lost = {"whose outcome is unknown": is_unknown & lacks_cost}
    if columns.is_export and columns.kinds:
        lost["that were erased"] = erased_rows(table, states.here) & ~(is_unknown & lacks_cost)
    log = without_lost(log, lost)
    return log if log._rows.requests is None else with_actions_offered(log)


class _Costs(NamedTuple):
    names: list[str]  # empty if the log has none
    values: Array  # (N, M)
    actions: Labels  # the log's, and then any others that were given a price
    prices: Array | None  # (A, M), unless the costs are in columns


def _costs(
    table: Table, given: CostPerAction | None, actions: Labels, action: Array, is_unknown: Array
) -> _Costs:
    if given is None:
        names, values = table.costs(may_be_missing=is_unknown)
        return _Costs(names, values, actions, None if names else np.zeros((len(actions), 1)))
    named = [each if isinstance(each, Mapping) else {"cost": each} for each in given.values()]
    names = list(dict.fromkeys(name for each in named for name in each))
    prices = [
        [real(f"the {name} of {label!r}", each.get(name, np.nan), 0) for name in names]
        for label, each in zip(given, named, strict=True)
    ]
    position = matched(actions, given)
    table.refuse(
        position[action] < 0,
        lambda i: f"cost has no entry for the action {shown(actions[action[i]])}; it has {list(given)[:20]}",
    )
    others = {
        i: str(each) if isinstance(actions[0], str) else each
        for i, each in enumerate(given)
        if i not in position
    }
    ordered = np.array(prices)[[*position, *others]]
    return _Costs(names, ordered[action], Labels("action", [*actions, *others.values()]), ordered)


def _refuse_totals(table: Table, action: Array, reward: Array) -> None:
    """Rows that hold the sum of an action's rewards, or of all. Their word may be in any language."""
    reward, last_rows = np.nan_to_num(reward), np.zeros(action.max() + 1, table.rows.dtype)
    np.maximum.at(last_rows, action, table.rows)
    is_final, is_sole = table.rows == table.rows.max(), (np.bincount(action) == 1)[action]
    # One grand total; totals under names of their own, such as "mail Total"; a total under each action.
    for may_be in (is_final & is_sole, is_sole, table.rows == last_rows[action]):
        others = reward * ~may_be
        sums, terms = (np.append(np.bincount(action, each), each.sum()) for each in (others, others != 0))
        is_total = may_be & (reward != 0) & ((abs(reward) > abs(others).max()) | (is_final & is_sole))
        is_total[is_total] = np.isclose(reward[is_total, None], sums[terms > 2], 1e-6, 0).any(axis=1)
        table.refuse(is_total, "the row looks like the total of other rows. Remove it")


def as_log(source: LogSource, policy: Policy | None = None) -> Log:
    """For an estimate, which needs a reward in every row. An unread table has the policy's state columns."""
    log = source if isinstance(source, Log) else read_log(source, **state_columns_of(policy))  # type: ignore[arg-type]
    if log.action_range and not log._bands:
        raise InputError(
            f"{log.name}: an action has several numbers. Such a log can warm-start a learner, but fit and "
            "evaluate take one number"
        )
    return with_estimated_rewards(log)


def state_columns_of(policy: Policy | None) -> dict[str, Features | Range | Titles]:
    """As arguments of `read_log`."""
    if policy is not None and isinstance(policy.states, Features):
        return {"features": policy.states}
    return (
        {"state": policy._state_titles}
        if policy is not None and policy._state_titles != Policy._state_titles
        else {}
    )
