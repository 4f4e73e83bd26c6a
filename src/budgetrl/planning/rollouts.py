"""Whole episodes of a rule, simulated on the fitted one-step models.

Value iteration can mislead itself over many steps: it smooths its own values, and then seeks out their
errors. A rollout uses no values. Each step is the models' prediction plus the residual of a real step that
took the same action in a similar state, which supplies both the noise and the models' local error.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import arm_count
from budgetrl.core.request import GOES_ON, Steps
from budgetrl.core.spec import Spec, never_ends, with_finite_horizon
from budgetrl.models.fitting import with_step
from budgetrl.planning.expected_states import ExpectedStates, States
from budgetrl.policies.choices import drawn
from budgetrl.policies.rule import PricedRule, appraised, fitting_actions

_MOST_ROWS, _MOST_CELLS = 8000, 2**22  # that lend their residuals; and those rows × actions × features
_LONG_RUN = 200  # steps, where the problem never ends
_NEIGHBOURS = 1024  # rows that are drawn at each step, of which the nearest is taken


class Rollouts:
    def __init__(
        self,
        spec: Spec,
        rule: PricedRule,
        table: Steps,
        entering: States,
        expected: ExpectedStates,
        seed: int,
    ) -> None:
        """`rule` has the payoffs and moves. Some row of `table` must have gone on."""
        self._spec, self._entering, self._expected = with_finite_horizon(spec, _LONG_RUN), entering, expected
        self._seed, self._per = seed, _LONG_RUN if never_ends(spec.horizon) else 1
        self._moves = rule.moves
        most = min(
            _MOST_ROWS, _MOST_CELLS // (arm_count(spec.actions) * len(rule.moves.source)) + _NEIGHBOURS
        )
        self._table = table = table.take(np.random.default_rng(seed).permutation(len(table.step))[:most])
        inputs, rows = with_step(spec, table.features, table.step), np.arange(len(table.step))
        self._places = self._placed(inputs)
        means = rule.payoffs.means(inputs)
        self._payoff_residuals = table.payoffs - means[:, table.action, rows].T
        afterstates = rule.moves.means(inputs)[1][table.action, rows]
        residuals = table.reached - afterstates[:, : table.reached.shape[1]]
        self._move_residuals = np.nan_to_num(residuals) * (table.ending == GOES_ON)[:, None]
        seen = np.vstack([table.features, table.reached, entering.features])
        self._range = np.fmin.reduce(seen), np.fmax.reduce(seen)

    def totals(self, rule: PricedRule, episodes: int) -> Array:
        """(episodes, 1 + M) reward and costs, or where the problem never ends, their means per step.

        Every rule meets the same first states.
        """
        rng, expected, weight = np.random.default_rng(self._seed), self._expected, self._entering.weight
        first = rng.choice(len(weight), episodes, p=weight / weight.sum())
        features, offered = self._entering.features[first], self._entering.offered[first]
        totals, alive = np.zeros((episodes, len(rule.payoffs.floor))), np.arange(episodes)
        for step in range(self._spec.horizon):
            steps, spent = np.full(len(alive), step), totals[alive, 1:].clip(0)
            allowed = offered & expected.declared(steps).T & fitting_actions(rule, steps, spent)
            acts = allowed.any(axis=1)
            if not len(alive := alive[acts]):
                break
            inputs, rows = with_step(self._spec, features[acts], step), np.arange(len(alive))
            found = appraised(rule, steps[acts], inputs, spent[acts], allowed[acts])
            action = drawn(found.chances, rng)
            like = self._neighbours(inputs, action, rng)
            totals[alive] += found.payoffs[:, action, rows].T + self._payoff_residuals[like]
            going_on, afterstates = (each[action, rows] for each in self._moves.means(inputs))
            goes_on = rng.random(len(alive)) < going_on
            features, alive = self._reached(afterstates, like, rng)[goes_on], alive[goes_on]
            offered = expected.nearest(features)
        return totals / self._per

    def _placed(self, inputs: Array) -> Array:
        basis = self._moves.predictor.basis
        return basis.columns(inputs)[1:][basis.is_straight.ravel()].T

    def _neighbours(self, inputs: Array, action: Array, rng: np.random.Generator) -> Array:
        rows = rng.integers(len(self._places), size=_NEIGHBOURS)
        places = self._places[rows]
        distances = (places**2).sum(axis=1) - 2 * self._placed(inputs) @ places.T
        is_other = action[:, None] != self._table.action[rows]
        return rows[(distances + is_other * (1 + np.ptp(distances))).argmin(axis=1)]

    def _reached(self, afterstates: Array, like: Array, rng: np.random.Generator) -> Array:
        """A category that changes has the chances of its frequent levels at the end of the afterstate."""
        basis, count = self._moves.predictor.basis, self._table.reached.shape[1]
        reached = (afterstates[:, :count] + self._move_residuals[like]).clip(*self._range)
        first = len(basis.knots)
        for j in np.flatnonzero(self._moves.source[:count] < 0):
            codes = basis.knots[j][np.isfinite(basis.knots[j])]
            chances = afterstates[:, first : (first := first + len(codes))]
            level = drawn(np.column_stack([chances, (1 - chances.sum(axis=1)).clip(0)]), rng)
            reached[:, j] = np.where(
                level < len(codes), np.append(codes, 0)[level], self._table.reached[like, j]
            )
        return reached
