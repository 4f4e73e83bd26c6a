"""A `Rule` applied to many states at once, for planning and for `assign`."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel, kernel
from budgetrl.policies.rule import (
    MoveModel,
    PayoffModel,
    Rule,
    Workspace,
    find_afterstates,
    find_chances,
    find_payoffs,
    score_of,
)
from budgetrl.regression.basis import Basis
from budgetrl.regression.design import multiplied
from budgetrl.regression.predictor import take_row


class Appraisal(NamedTuple):
    """Of N states."""

    chances: Array  # (N, A)
    values: Array  # (N,) the best score without a bonus, at the first prices
    payoffs: Array  # (1 + M, A, N) means. The reward includes a bonus, for which the draws take turns.


def appraised(rule: Rule, steps: Array, rows: Array, spent: Array, allowed: Array) -> Appraisal:
    """For (N, d) features. With a further column, that is the step on which the outcomes depend."""
    payoffs = np.zeros((*rule.payoffs.floor.shape, len(rows)))
    result = Appraisal(np.zeros(allowed.shape), np.full(len(rows), -np.inf), payoffs)
    rows, spent = (np.array(each, float, order="C") for each in (rows, spent))
    _appraise(
        rule, np.array(steps, np.int64), rows, spent, np.array(allowed, order="C"), Workspace.of(rule), result
    )
    return result


@kernel
def _appraise(
    rule: Rule, steps: Array, rows: Array, spent: Array, allowed: Array, work: Workspace, result: Appraisal
) -> None:
    draws, actions = work.bonuses.shape
    for row in range(len(rows)):
        find_chances(rule, steps[row], rows[row], spent[row], allowed[row], work)
        for action in range(actions):
            result.chances[row, action] = work.chances[action]
            if allowed[row, action]:
                result.values[row] = max(result.values[row], score_of(rule, 0, 0, action, work))
            for i in range(len(result.payoffs)):
                result.payoffs[i, action, row] = work.payoffs[0, i, action]
            result.payoffs[0, action, row] += work.bonuses[draws - 1 - row % max(draws - 1, 1), action]


@allocating_kernel
def predicted_payoffs(model: PayoffModel, inputs: Array, draws: int, work: Workspace) -> Array:
    """(draws, 1 + M, A, N), where the first is the mean."""
    payoffs, actions = model.floor.shape
    result = np.empty((draws, payoffs, actions, len(inputs)))
    for row in range(len(inputs)):
        take_row(model.predictor, inputs[row], work.payoff_scratch)
        for draw in range(draws):
            find_payoffs(model, draw, work)
            for i in range(payoffs):
                for action in range(actions):
                    result[draw, i, action, row] = work.payoffs[draw, i, action]
    return result


@allocating_kernel
def predicted_moves(model: MoveModel, inputs: Array, work: Workspace) -> tuple[Array, Array]:
    """The (A, N) chances of going on, and the (A, N, E) afterstates."""
    actions, entries = work.afterstates.shape
    going_on, afterstates = np.empty((actions, len(inputs))), np.empty((actions, len(inputs), entries))
    for row in range(len(inputs)):
        find_afterstates(model, inputs[row], work)
        for action in range(actions):
            going_on[action, row] = work.changes[action]
            for j in range(entries):
                afterstates[action, row, j] = work.afterstates[action, j]
    return going_on, afterstates


def afterstate_products(going_on: Array, afterstates: Array, basis: Basis, factors: Array) -> Array:
    """(A, D, N) the products that values are linear in, times the chance of going on."""
    products = np.array([multiplied(basis.columns(each), factors) for each in afterstates])
    return products * going_on[:, None].astype(np.float32)
