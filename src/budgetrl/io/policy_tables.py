"""A policy from a file or a table: one that `Policy.save` or `to_csv` wrote, or the user's own list."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from budgetrl.core.labels import Label, Matcher
from budgetrl.core.outcomes import SUM_TOLERANCE
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables.column import labels_in
from budgetrl.io.tables.source import Header, standard
from budgetrl.io.tables.states import states_in
from budgetrl.io.tables.table import open_table
from budgetrl.io.tables.workbooks import WORKBOOKS
from budgetrl.policies.policy import Policy
from budgetrl.policies.policy_functions import PolicyFunction


def read_policy(source: TableSource, state_titles: Sequence[str] = ()) -> Policy | PolicyFunction:
    """A table without `step` holds at every step, and so suits any horizon. A log's `state_titles` may
    stand in place of `state`."""
    if (
        isinstance(source, str | os.PathLike)
        and Path(source).suffix.lower() not in WORKBOOKS
        and zipfile.is_zipfile(source)
    ):
        return Policy.load(source)
    with open_table(source, Header([*dict.fromkeys(["state", "action", *state_titles])])) as table:
        has_own = {*map(standard, state_titles)} <= {*map(standard, table.titles)}
        own = [*table.named(state_titles).values()] if has_own else []
        table.find(["action"] if own else ["state", "action"], ["step", "probability"])
        table.refuse_misspelt("step", "probability")
        table.start()
        states, (state,) = states_in(own or [table["state"]])
        actions, (action,) = labels_in("action", table["action"])
        step = table["step"].steps() if "step" in table else 0 * state
        chance = table["probability"].amounts() if "probability" in table else np.ones(len(table))
    table.refuse(
        ~np.isin(step - 1, [-1, *np.unique(step)]),
        lambda i: f"no row has step {step[i] - 1}; steps count from 0",
    )
    chances = np.zeros((step.max() + 1, len(states), len(actions)))
    np.add.at(chances, (step, state, action), chance)
    totals = chances.sum(axis=2)[step, state]
    has_amounts = any(standard(title).partition("_")[0] == "spent" for title in table.titles)
    hint = ". For a policy that goes by what is spent, give its saved policy.zip" * has_amounts
    table.refuse(
        abs(totals - 1) > SUM_TOLERANCE,
        lambda i: f"the probabilities of state {states[state[i]]!r} sum to {totals[i]:.6g}, not 1{hint}",
    )
    if "step" in table:
        return Policy.from_probabilities(chances, states, actions)
    find = Matcher(states)

    def policy(step: int, state: Label) -> Mapping[Label, float]:
        own = chances[0, position] if (position := find(state)) >= 0 else np.zeros(0)
        return {actions[i]: own[i] / own.sum() for i in np.flatnonzero(own)}

    return policy
