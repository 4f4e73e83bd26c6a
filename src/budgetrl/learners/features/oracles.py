"""The oracle for features that does not look ahead."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.spec import Spec
from budgetrl.learners.features.spend_fitting import first_step_risks
from budgetrl.learners.features.states import ExpectedStates, States
from budgetrl.models.fitting import with_step
from budgetrl.planning.feature_oracle import PricedOracle, no_values
from budgetrl.policies.rule import Rule
from budgetrl.policies.rule_batches import appraised
from budgetrl.policies.spending_grid import levels


class Myopic(PricedOracle):
    """For episodes of one step, and for longer ones until a move has been seen."""

    def __init__(self, spec: Spec, rule: Rule, entering: States, expected: ExpectedStates) -> None:
        inputs = with_step(spec, entering.features, entering.step)
        last_step = 0 * entering.step + spec.horizon - 1
        self._payoffs = appraised(rule, last_step, inputs, entering.spent, entering.offered).payoffs
        self._offered = expected.declared(entering.step) & entering.offered.T
        self._steps = entering.weight * (spec.horizon - entering.step)
        least_reward = float(self._payoffs[0].min(axis=0) @ self._steps)
        values = no_values(rule.payoffs, rule.moves)
        if len((spending := rule.spending).grid.cap):
            risks, fitting = first_step_risks(rule, inputs, entering.step)
            self._payoffs, self._offered = np.vstack([self._payoffs, risks[None]]), self._offered & fitting
            values = values._replace(weights=values.weights.repeat(levels(spending.grid), axis=1))
        super().__init__(values, least_reward)

    def _solve(self, objective: Array) -> tuple[Array, Array]:
        return of_best_action(objective, self._payoffs, self._offered) @ self._steps, self._values.weights[0]


def of_best_action(objective: Array, totals: Array, offered: Array) -> Array:
    """(1 + M, N) from (1 + M, A, N) `totals`, for the best of the (A, N) offered actions."""
    scores = (objective @ totals.reshape(len(totals), -1)).reshape(offered.shape)
    return totals[:, np.where(offered, scores, -np.inf).argmax(axis=0), np.arange(offered.shape[1])]
