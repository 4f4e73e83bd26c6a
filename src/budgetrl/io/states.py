"""A table of states: the columns that hold features, and the rows that a policy is asked about."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError, warn
from budgetrl.core.features import LARGEST, Features, column_codes
from budgetrl.core.horizons import distinct_steps
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import Cap, cap_array
from budgetrl.core.matching import matched
from budgetrl.io.headers import LABEL, NUMBER, Layout, standard, title_of
from budgetrl.io.slips import refuse_slips
from budgetrl.io.sources import open_source
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables import Table
from budgetrl.io.writing import write_table
from budgetrl.planning.assignment import assigned_within
from budgetrl.policies.feature_policy import FeaturePolicy
from budgetrl.policies.policy import Policy, Seed, allowed_by, drawn_from, grid_of
from budgetrl.policies.policy_files import spent_columns
from budgetrl.policies.table_terms import Options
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
            table.warn_of_lookalikes(column, texts, [which])
            rows[:, j] = column_codes(features, name, texts)[which]
    return rows


def positions_among(table: Table, column: str, labels: Labels, may_be_empty: bool = False) -> Array:
    """(N,) among the labels, or −1 for an empty cell."""
    texts, which = table.texts(column)
    positions, is_empty = matched(texts, labels)[which], (np.array(texts, object) == "")[which]
    table.refuse(
        (positions < 0) & ~(is_empty & may_be_empty),
        lambda row: (
            f"{table.title(column)} is {texts[which[row]]!r}, which is not among {labels[:7]}"
            + (" and the others" if len(labels) > 7 else "")
        ),
    )
    return positions


def joined(parts: list[tuple[Labels, list[Array]]]) -> tuple[Labels, list[Array]]:
    """From each column's labels and positions, those of the tuples that occur. −1 is an empty cell."""
    if len(parts) == 1:
        return parts[0]
    columns = [np.concatenate(positions) for _, positions in parts]
    joint = np.zeros(len(columns[0]), np.int64)
    is_whole = np.all([each >= 0 for each in columns], axis=0)
    for (labels, _), column in zip(parts, columns, strict=True):
        keys = (joint * len(labels) + column)[is_whole]
        _, first, joint[is_whole] = np.unique(keys, return_index=True, return_inverse=True)
    rows = np.flatnonzero(is_whole)[first]
    values = (
        [labels[i] for i in column[rows].tolist()] for (labels, _), column in zip(parts, columns, strict=True)
    )
    positions = np.where(is_whole, joint, -1).astype(np.int32)
    return Labels("state", zip(*values, strict=True)), np.split(positions, len(parts[0][1]))


class StateRows(NamedTuple):
    table: Table
    steps: Array
    states: Array  # (N,) positions, or (N, d) codes
    spent: Array  # (N, M), or (N, 0) if the policy does not go by it


def _spent_columns(policy: Policy) -> dict[str, int]:
    columns = spent_columns(grid_of(policy), policy._cost_names) if policy.horizon > 1 else {}
    own = policy.states.kinds if isinstance(policy.states, Features) else policy._state_titles
    return {NUMBER + "episode_" * (title in map(standard, own)) + title: i for title, i in columns.items()}


def _layout(policy: Policy) -> Layout:
    states = policy.states
    columns = tuple(LABEL + each for each in policy._state_titles)
    if isinstance(states, Features):
        columns = feature_columns(states, states.kinds)
    has_own_step = "step" in map(standard, map(title_of, columns))
    step = (
        ()
        if distinct_steps(policy.horizon) == 1
        else (NUMBER + "episode_step",)
        if has_own_step
        else ("step",)
    )
    return Layout((*_spent_columns(policy), *columns, *step), (), is_states=True, has_costs=False)


def read_states(source: TableSource, policy: Policy, check: bool) -> StateRows:
    layout, states, horizon = _layout(policy), policy.states, distinct_steps(policy.horizon)
    table, amounts = Table(opened := open_source(source, layout), layout), _spent_columns(policy)
    columns = layout.required[len(amounts) : len(layout.required) - (horizon > 1)]
    spent = np.zeros((len(table), len(grid_of(policy).cap)))
    for column, i in amounts.items():
        spent[:, i] = table.numbers(column)
        table.refuse_cells(spent[:, i] < 0, column, "0 or more")
    steps = table.whole_numbers(layout.required[-1]) if horizon > 1 else np.zeros(len(table), int)
    table.refuse(steps >= horizon, lambda row: f"step {steps[row]} is past the last step, {horizon - 1}")
    if isinstance(policy, FeaturePolicy):
        rows = feature_rows(table, policy.states, columns)
        if check:
            refuse_slips(opened, table, policy.states, rows, policy._rule.payoffs.predictor)
        return StateRows(table, steps, rows, spent)
    if len(columns) == 1:
        return StateRows(table, steps, positions_among(table, columns[0], states), spent)
    tuples, (which,) = joined([table.labels(column) for column in columns])
    positions = matched(tuples, states)[which]
    table.refuse(positions < 0, lambda row: f"the policy has no state {tuples[which[row]]!r}")
    return StateRows(table, steps, positions, spent)


class Assignment(NamedTuple):
    """The two dictionaries are by cost, and empty unless the policy can set its price on a table."""

    actions: list[Label]
    budget: dict[str, float]  # infinite for a cost that has none
    expected_costs: Callable[[], dict[str, float]]  # of all the rows together


def assigned(
    policy: Policy, source: TableSource, rng: Seed, mask: ArrayLike | None, budget: Cap, check: bool
) -> Assignment:
    """As `Policy.assign` describes it."""
    rows, labels, cap = read_states(source, policy, check), list(policy.actions), policy.episode_budget
    allowed, everyone = allowed_by(mask, len(rows.steps), len(labels)), np.arange(len(rows.steps))
    offers = policy._offers(rows.steps, rows.states, rows.spent, allowed)
    within = "" if cap is None else f" that fits its episode_budget of {cap}"
    is_stuck = ~offers.weights.any(axis=1)
    rows.table.refuse(is_stuck, lambda _: f"the policy has no available action there{within}")
    totals = _table_budget(policy, budget, len(everyone))
    options = functools.cache(lambda: policy._options(rows.states))
    if min(totals.values(), default=math.inf) == math.inf:
        actions = drawn_from(offers, rng)
    else:
        own = np.zeros(allowed.T.shape)
        np.add.at(own, (offers.actions.T, everyone), offers.weights.T / offers.weights.sum(axis=1))
        actions = _priced(policy, own, allowed.T, options(), totals, rng)
        if budget is None and (options().payoffs[1:, own > 0].max(axis=1) > [*totals.values()]).any():
            warn(
                f"the policy's limit allows this table {_named(totals)}, which is less than one action "
                "costs. To decide for a few rows at a time, give budget=math.inf, or --budget inf"
            )

    def expected_costs() -> dict[str, float]:
        return {name: options().payoffs[i, actions, everyone].sum() for i, name in enumerate(totals, 1)}

    return Assignment([labels[action] for action in actions.tolist()], totals, expected_costs)


def _priced(
    policy: Policy, own: Array, allowed: Array, options: Options, budget: dict[str, float], rng: Seed
) -> Array:
    """`own` and `allowed` are (A, N)."""
    if policy.episode_budget is not None:  # A dearer action than its own might pass that more often.
        costs = options.payoffs[1:]
        allowed = allowed & (costs <= (costs * own).sum(axis=1, keepdims=True)).all(axis=0)
    options = options._replace(hurdles=np.where(allowed, options.hurdles, np.inf))
    usable = policy._terms.usable if policy._terms else np.ones(len(budget))
    try:
        return assigned_within(usable * [*budget.values()], own, options, np.random.default_rng(rng))
    except Infeasible as error:
        least = error.least_costs / usable
        needed = {name: each for name, each in zip(budget, least, strict=True) if budget[name] < math.inf}
        raise Infeasible(
            f"the table's {own.shape[1]:,} rows may cost {_named(budget)}, but even the cheapest actions "
            f"need {_named(needed)}. Give a larger budget, or math.inf for none",
            least,
        ) from None


def _table_budget(policy: Policy, budget: Cap, rows: int) -> dict[str, float]:
    """What the whole table may cost."""
    is_row_by_row = isinstance(budget, float) and budget == math.inf
    if policy._terms:
        totals = dict(zip(policy._cost_names, (rows * policy._terms.limit).tolist(), strict=True))
    elif policy.horizon == 1 and isinstance(policy, FeaturePolicy):  # from a file of version 2
        prices = policy._rule.objectives[:, 1:]
        numbered = [f"cost_{i + 1}" for i in range(prices.shape[1])] if prices.shape[1] > 1 else ["cost"]
        totals = dict.fromkeys(policy._cost_names or numbered, math.inf)
        if budget is None and prices.any():
            warn("this policy was saved without its limit, so it decides row by row unless you give budget")
    elif budget is None or is_row_by_row:
        return {}
    else:
        lack = "has several steps" if policy.horizon > 1 else "does not know what its actions cost"
        raise InputError(f"budget is for a one-step policy from fit, solve or a learner, and this one {lack}")
    if is_row_by_row:
        return dict.fromkeys(totals, math.inf)
    if isinstance(budget, Mapping):
        lifted = {name: each for name, each in budget.items() if name in totals and each == math.inf}
        totals, budget = totals | lifted, {name: each for name, each in budget.items() if name not in lifted}
    given = zip(totals, cap_array("budget", budget, [*totals]).tolist(), strict=True)
    return totals | {name: each for name, each in given if each < math.inf}


def _named(amounts: Mapping[str, float]) -> str:
    finite = {name: each for name, each in amounts.items() if each < math.inf}
    return " and ".join(f"{each:,.6g}" + f" of {name}" * (name != "cost") for name, each in finite.items())


def write_with_actions(
    source: PathLike, policy: Policy, title: str, actions: list[Label], out: PathLike
) -> None:
    """The rows that `read_states` reads, with all their columns, and one more."""
    opened = open_source(source, _layout(policy))
    whole = opened.whole()
    if title in whole.columns:
        raise InputError(f"{source} already has a column {title!r}: name the new one with --column")
    labels = pl.Series([str(each) if isinstance(each, tuple) else each for each in actions], strict=False)
    write_table(out, {**whole.to_dict(), title: labels}, opened.separator or ",")
