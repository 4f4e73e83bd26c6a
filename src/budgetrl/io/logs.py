"""`read_log`: a table of past decisions, in the user's own columns."""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from budgetrl.base.checks import Array, unknown
from budgetrl.base.errors import InputError, shown, warn
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels
from budgetrl.core.log import EARLY_STOPS, Log, LoggedRows, endings
from budgetrl.core.spec import Spec
from budgetrl.io.headers import GROUP, NUMBER, PROBABILITY, UNKNOWN, WEIGHT
from budgetrl.io.log_columns import FeatureColumns, Request, Titles, is_probability, listed, without
from budgetrl.io.log_costs import CostPerAction, costs_in
from budgetrl.io.log_episodes import Episodes, episodes_in, groups_in, numbered, single_steps, weights_in
from budgetrl.io.log_groups import assigned_groups
from budgetrl.io.log_probabilities import Choices, ColumnPerAction, probabilities_in
from budgetrl.io.log_states import feature_states, listed_states
from budgetrl.io.sources import open_source
from budgetrl.io.table_source import LogSource, TableSource
from budgetrl.io.tables import Table
from budgetrl.policies.policy import Policy


def read_log(
    source: TableSource,
    *,
    action: str | None = None,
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
        action, reward: what was done, and what it earned.
        cost: a column, a list of columns, or `{action: cost}`. Without one, nothing costs.
        state: a column, or several whose values together make a state.
        features: columns of numbers and categories, in place of `state`. To say which is which, give
            `Features`, or `{column: float, str or None}`.
        probability: the chance that the logged action had of being chosen. Or `{action: column}`, for
            columns that hold one action's chance on every row; one action may be left without.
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
    given = {"action": action, "reward": reward, "episode": episode, "time": time, "step": step}
    given |= {"terminated": terminated, "truncated": truncated, GROUP: group, WEIGHT: weight}
    if isinstance(probability, Mapping):
        given |= {NUMBER + title: title for title in listed("probability", [*probability.values()])}
    else:
        given[PROBABILITY] = probability
    request = Request.of(given, None if isinstance(cost, Mapping) else cost, state, features, next_state)
    opened = without(open_source(source, request.header_layout(), encoding, sheet), ignore)
    layout, columns = request.layout(opened, finds_costs=cost is None)
    table = Table(opened, layout)
    if early_stops and "terminated" in table:
        raise InputError(f"{table.name}: early_stops is not needed, since a column says which episodes ended")

    if time is not None and "episode" not in table:
        warn(f"{table.name}: with no episode column each row is an episode, so {time!r} is not used")
    episodes = episodes_in(table) if "episode" in table or request.may_have_sequence else single_steps(table)
    states = (listed_states if columns.kinds is None else feature_states)(table, columns, episodes)
    actions, (taken,) = table.labels("action")
    costs = costs_in(table, cost, actions, taken)
    rewards, order = table.numbers("reward"), episodes.order
    _refuse_totals(table, taken, rewards)
    groups, weights = groups_in(table, episodes), weights_in(table, episodes)
    group_title, notes = table.heading(GROUP) if GROUP in table else None, [request.found_note(table)]
    if groups is None and (found := assigned_groups(table, episodes, states, taken, rewards)):
        group_title, groups = found
        notes.append(found.note)
    chances = probabilities_in(table, probability, Choices.of(actions, taken, episodes, groups, weights))
    rows = LoggedRows(
        step=episodes.step,
        state=states.here,
        action=taken[order],
        payoffs=np.column_stack([rewards, costs.values])[order],
        reached=states.reached,
        ending=endings(episodes.terminated, states.is_told),
        is_last=episodes.is_last,
        probability=None if chances is None else chances[order],
    )
    stops_unexplained = episodes.is_last & ~episodes.truncated & ("terminated" not in table)

    if (is_unknown := table.flags(UNKNOWN)[order]).any():
        notes.append(_unknown_note(table, actions, rows.action, is_unknown))
        if (is_unknown & (episodes.step == 0)).any():
            weights = _weights_for_lost(episodes, taken, is_unknown) * (1 if weights is None else weights)
        rows = rows._replace(is_last=rows.is_last | np.roll(is_unknown, -1)).take(~is_unknown)
        order, stops_unexplained = np.arange(len(table))[order][~is_unknown], stops_unexplained[~is_unknown]
    return Log(
        table.name,
        states.states,
        costs.actions,
        costs.names or ["cost"],
        bool(randomized),
        None if groups is None else numbered(groups[order][rows.is_last]),
        None if weights is None else weights[order][rows.is_last],
        rows,
        _stops_unexplained=stops_unexplained,
        _early_stops=early_stops or ("ended" if "truncated" in table else None),
        _state_titles=tuple(table.title(column) for column in columns.here if column in table),
        _found_note=" ".join(filter(None, notes)),
        _unknown_outcomes=int(is_unknown.sum()),
        _probability_title=None if chances is None else _probability_title(table, probability),
        _group_title=group_title,
        _weight_title=table.heading(WEIGHT) if WEIGHT in table else None,
        _spellings=states.spellings,
        _has_costs=bool(costs.names),
        _prices=costs.prices,
        _place=table.places(order),
    )


def _refuse_totals(table: Table, taken: Array, rewards: Array) -> None:
    """Such a row passes for a decision if its word, in any language, stands among the actions."""
    if np.count_nonzero(rewards[:-1]) > 2 and taken[-1] not in taken[:-1]:
        is_total = np.isclose(rewards[-1], rewards[:-1].sum(), rtol=1e-6, atol=0) and rewards[-1] != 0
        table.refuse(
            (np.arange(len(table)) == len(table) - 1) & is_total,
            lambda _: "the row looks like the total of the others. Remove it",
        )


def _weights_for_lost(episodes: Episodes, taken: Array, is_unknown: Array) -> Array:
    """(N,) in the table's order. An episode whose first outcome is unknown is lost whole, so those with the
    same first action stand for it. Otherwise the practice would seem to take that action less often."""
    firsts = np.roll(episodes.is_last, 1)
    action, starts = taken[episodes.order][firsts], episodes.step[firsts] == 0
    begun, kept = (np.bincount(action, each) for each in (starts, starts & ~is_unknown[firsts]))
    return np.where(starts, (begun.clip(1) / kept.clip(1))[action], 1)[episodes.numbers()]


def _probability_title(table: Table, given: str | ColumnPerAction | None) -> str:
    return ", ".join(given.values()) if isinstance(given, Mapping) else table.heading(PROBABILITY)


def _unknown_note(table: Table, actions: Labels, action: Array, is_unknown: Array) -> str:
    if is_unknown.all():
        raise InputError(f"{table.name}: no row has a known outcome")
    shares = np.bincount(action, is_unknown) / np.bincount(action)
    return (
        f"Rows whose outcome is unknown, which are left out with their costs: {is_unknown.sum():,}. They "
        f"include {shares.max():.1%} of the rows of {shown(actions[shares.argmax()])}. Their episodes count "
        "as cut off before them, and the figures assume that they went like the other rows of their action."
    )


def as_log(source: LogSource, user: Spec | Policy | None = None) -> Log:
    """A table that is still unread has the state columns of the problem or the policy that it is for."""
    if isinstance(source, Log):
        return source
    columns = state_columns_of(user)

    def is_needless(title: str) -> bool:
        """A warm start has no use for probabilities."""
        return (
            isinstance(user, Spec)
            and is_probability(title)
            and not (isinstance(user.states, Features) and title in user.states.kinds)
        )

    return read_log(source, ignore=is_needless, **columns)  # type: ignore[arg-type]


def state_columns_of(user: Spec | Policy | None) -> dict[str, Features | Titles]:
    """As arguments of `read_log`."""
    if user is not None and isinstance(user.states, Features):
        return {"features": user.states}
    has_own = isinstance(user, Policy) and user._state_titles != Policy._state_titles
    return {"state": cast(Policy, user)._state_titles} if has_own else {}
