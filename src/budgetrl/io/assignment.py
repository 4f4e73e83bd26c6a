"""`Policy.assign`: the states in a table's rows, their actions, and a copy of the table with those."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError, shown, warn
from budgetrl.core.features import Features
from budgetrl.core.horizons import distinct_steps
from budgetrl.core.labels import Label
from budgetrl.core.limits import Cap, cap_array
from budgetrl.core.matching import matched
from budgetrl.io.slips import refuse_slips
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables.source import Header, standard
from budgetrl.io.tables.states import feature_rows, positions_among, states_in
from budgetrl.io.tables.table import Table, open_table
from budgetrl.io.writing import write_table
from budgetrl.planning.assignment import assigned_within
from budgetrl.policies.feature_policy import FeaturePolicy
from budgetrl.policies.policy import Policy, Seed, allowed_by, drawn_from, grid_of
from budgetrl.policies.policy_files import spent_columns
from budgetrl.policies.table_terms import Options
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.cells import ESCAPED


class StateRows(NamedTuple):
    table: Table
    steps: Array
    states: Array  # (N,) positions, or (N, d) codes
    spent: Array  # (N, M), or (N, 0) if the policy does not go by it


def read_states(source: TableSource, policy: Policy, check: bool) -> StateRows:
    own = [*(policy.states.kinds if isinstance(policy.states, Features) else policy._state_titles)]

    def title_of(name: str) -> str:
        return "episode_" * (name in map(standard, own)) + name

    grid, horizon = grid_of(policy), distinct_steps(policy.horizon)
    amounts = spent_columns(grid, policy._cost_names) if policy.horizon > 1 else {}
    titles = [*own, *map(title_of, [*amounts, *["step"] * (horizon > 1)])]
    with open_table(source, Header(titles)) as table:
        named = table.named(titles)
        table.start(keeps_empty_rows=True)
        columns, spent = [named[title] for title in own], np.zeros((len(table), len(grid.cap)))
        for name, i in amounts.items():
            spent[:, i] = named[title_of(name)].amounts()
        steps = named[title_of("step")].steps() if horizon > 1 else np.zeros(len(table), int)
        table.refuse(steps >= horizon, lambda row: f"step {steps[row]} is past the last step, {horizon - 1}")
        if isinstance(policy, FeaturePolicy):
            states = feature_rows(policy.states, columns)
        elif len(columns) == 1:
            states = positions_among(columns[0], policy.states)
        else:
            tuples, (which,) = states_in(columns)
            states = matched(tuples, policy.states)[which]
            table.refuse(states < 0, lambda row: f"the policy has no state {shown(tuples[which[row]])}")
    if check and isinstance(policy, FeaturePolicy):
        refuse_slips(table, policy.states, states, policy._rule.payoffs.predictor)
    return StateRows(table, steps, states, spent)


class Assignment(NamedTuple):
    """The two dictionaries are by cost, and empty unless the policy can set its price on a table."""

    table: Table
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
    rows.table.refuse(is_stuck, f"the policy has no available action there{within}")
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

    return Assignment(rows.table, [labels[action] for action in actions.tolist()], totals, expected_costs)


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


def write_with_actions(table: Table, title: str, actions: list[Label], out: PathLike) -> None:
    """The table's rows with all their columns, and one more."""
    source, columns = table.source, {}
    for i, own in enumerate(source.titles):
        cells = source.cells(i).str.replace(ESCAPED, "$1") if source.separator else source.cells(i)
        columns[f"{own} ({i + 1})" if own in columns else own] = (
            cells.replace("", None) if source.separator else cells
        )
    if title in columns:
        raise InputError(f"{table.name} already has a column {title!r}: name the new one with --column")
    labels = pl.Series([str(each) if isinstance(each, tuple) else each for each in actions], strict=False)
    write_table(out, {**columns, title: labels}, source.separator or ",")
