"""A `Rule` applied to many states at once, for planning and for `assign`."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel
from budgetrl.policies.rule import Rule, Workspace, find_chances, score_of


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
