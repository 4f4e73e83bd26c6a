"""`Policy.assign`: the states in a table's rows, their actions, and a copy of the table with those."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from budgetrl.base.errors import InputError, shown
from budgetrl.core.features import Features
from budgetrl.core.labels import Label, Labels, matched
from budgetrl.core.limits import Cap
from budgetrl.core.spec import distinct_steps
from budgetrl.io.slips import refuse_slips
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables.offers import ARGUMENTS, offers_of
from budgetrl.io.tables.source import Header, standard
from budgetrl.io.tables.states import feature_rows, positions_among, states_in
from budgetrl.io.tables.table import Table, open_table
from budgetrl.io.writing import write_table
from budgetrl.planning.assignment import allocated
from budgetrl.policies.policy import Policy, Seed, grid_of, labels_of, requests_for
from budgetrl.policies.spending_grid import spent_columns
from budgetrl.policies.strategy import Requests
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.cells import ESCAPED


def read_requests(
    source: TableSource, policy: Policy, mask: ArrayLike | None, check: bool
) -> tuple[Table, Requests, list[list[Label]] | None]:
    """With each row's keys, if its actions are candidates."""
    candidates = policy.actions if isinstance(policy.actions, Features) else None
    if candidates is not None and mask is not None:
        raise InputError("each row has candidates of its own, so give their mask in a column named mask")
    own = [*(policy.states.kinds if isinstance(policy.states, Features) else policy._state_titles)]

    def title_of(name: str) -> str:
        return "episode_" * (name in map(standard, own)) + name

    grid, horizon = grid_of(policy), distinct_steps(policy.horizon)
    amounts = spent_columns(grid, policy._cost_names) if policy.horizon > 1 else {}
    titles = [*own, *map(title_of, [*amounts, *["step"] * (horizon > 1)])]
    with open_table(source, Header(titles or ARGUMENTS[:1])) as table:
        named = table.named(titles)
        if candidates is not None:
            table.find(ARGUMENTS[:1], ARGUMENTS[1:])
        table.start(keeps_empty_rows=True)
        columns, spent = [named[title] for title in own], np.zeros((len(table), len(grid.cap)))
        for name, i in amounts.items():
            spent[:, i] = named[title_of(name)].amounts()
        steps = named[title_of("step")].steps() if horizon > 1 else np.zeros(len(table), int)
        table.refuse(steps >= horizon, lambda row: f"step {steps[row]} is past the last step, {horizon - 1}")
        if isinstance(policy.states, Features):
            states = feature_rows(policy.states, columns) if columns else np.zeros((len(table), 0))
        elif len(columns) == 1:
            states = positions_among(columns[0], policy.states)
        else:
            tuples, (which,) = states_in(columns)
            states = matched(tuples, policy.states)[which]
            table.refuse(states < 0, lambda row: f"the policy has no state {shown(tuples[which[row]])}")
    if check and columns and isinstance(policy.states, Features) and (seen := policy._strategy.predictor):
        refuse_slips(columns, policy.states, states, seen)
    if candidates is None:
        return table, requests_for(policy, steps, states, spent, mask), None
    keys, offered, features = offers_of(table, candidates, Labels("cost", policy._cost_names))
    return table, Requests(steps, states, spent, offered, features), keys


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
    table, requests, keys = read_requests(source, policy, mask, check)
    choices, cap = policy._strategy.choose(requests), policy.episode_budget
    within = "" if cap is None else f" that fits its episode_budget of {cap}"
    table.refuse(~choices.weights.any(axis=1), f"the policy has no available action there{within}")
    actions, totals, costs = allocated(policy, requests, choices, budget, np.random.default_rng(rng))
    labels = (
        [own[at] for own, at in zip(keys, actions, strict=True)]
        if keys
        else labels_of(policy, requests, actions)
    )
    return Assignment(table, labels, totals, costs)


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
