"""The best policy at given prices, by least-squares value iteration over afterstates.

    W_t = the regression, on the afterstates of the rows, of V_t at the states that they really reached
    V_{t+1}(x) = max over actions of  reward − prices·costs + going on·W_t(afterstate)

The regression's terms and prior are fitted once, to the last plan's values. It is then a fixed linear map,
and the reward and each cost go through it side by side, which gives the policy's expected totals.

Where outcomes depend on the step, it is a feature, and values end at the horizon by themselves. The last W
then serves every step.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.spec import Spec
from budgetrl.core.steps import GOES_ON, Steps
from budgetrl.learners.features.oracles import of_best_action
from budgetrl.learners.features.states import ExpectedStates, States
from budgetrl.models.fitting import Fitter, with_step
from budgetrl.models.smoother import Smoother, afterstate_products, afterstate_regression
from budgetrl.planning.feature_oracle import PricedOracle
from budgetrl.policies.rule import OPTIMISM, Rule, ValueModel
from budgetrl.policies.rule_batches import appraised
from budgetrl.regression.predictor import Draws
from budgetrl.regression.regressor import Regression

_MOST_STEPS = 50  # of looking ahead
_VALUE_SPREAD = 0.3  # The values' noise is mostly that of the moves, which exploring does not reduce.


class Lookahead(PricedOracle):
    """Its points are the states that the rows reached, and then the `entering` ones."""

    most_rows = 3000

    def __init__(
        self,
        spec: Spec,
        rule: Rule,
        last: Rule,
        table: Steps,
        weight: Array,
        entering: States,
        expected: ExpectedStates,
        fit: Fitter,
        draws: Draws,
    ) -> None:
        """`rule` has the payoffs and moves, and `last` the last values. `table` is sorted by action."""
        self._horizon, self._entering, self._expected = spec.horizon, entering, expected
        rows = _spread_rows(table, weight, rule, spec, self.most_rows, draws.rng)
        table, weight, self._rows = table.take(rows), weight[rows], len(rows)
        offered = expected.nearest(table.reached)
        regression = _value_regression(spec, rule, last, table, weight, offered, fit)
        basis, factors = regression.inputs.basis, regression.design.factors
        self._smooth, self._offered = Smoother(regression), np.vstack([offered, entering.offered]).T

        features = np.vstack([table.reached, entering.features])
        steps = np.append(table.step + 1, entering.step)
        points = with_step(spec, features, steps)
        going_on, afterstates = rule.moves.means(points)
        self._products = afterstate_products(going_on, afterstates, basis, factors)
        self._payoffs = _optimistic_payoffs(rule, points)
        self._steps, self._knows_step = steps, spec.time_varying
        if spec.time_varying:
            self._products *= steps < spec.horizon - 1
            self._payoffs *= steps < spec.horizon
        self._survival = float(going_on[:, : self._rows].max(axis=0) @ self._smooth.row_shares)

        deviations = _value_deviations(regression, draws)
        steps_left = entering.weight @ _geometric_sum(self._survival, spec.horizon - entering.step)
        super().__init__(
            ValueModel(basis, factors, np.zeros((1, 1, *deviations.shape[1:])), deviations),
            float(self._payoffs[0].min(axis=0).mean() * steps_left),
        )
        self._prepare(rule, points)

    def _prepare(self, rule: Rule, points: Array) -> None:
        """For what a subclass needs to know of the points."""

    def _solve(self, objective: Array) -> tuple[Array, Array]:
        objective, n, depth = objective.astype(np.float32), self._rows, min(self._horizon, _MOST_STEPS)
        to_go, episodes, weights = self._horizon - self._entering.step, self._entering.weight, []
        low, high = (extreme(self._payoffs, axis=(1, 2))[:, None] for extreme in (np.min, np.max))
        totals, choices, best = np.zeros(len(objective)), self._payoffs, np.zeros((len(objective), 1))
        read_at = depth if self._knows_step else np.minimum(to_go, depth)
        for steps in range(1, depth + 1):
            at = self._steps if self._knows_step else np.array([self._horizon - steps])
            offered = self._offered & self._expected.declared(at)
            before, best = best, of_best_action(objective, choices, offered)
            best = best.clip(np.minimum(low, steps * low), np.maximum(high, steps * high))
            totals += best[:, n:] @ (episodes * (read_at == steps))
            if steps < self._horizon:
                table = self._smooth(best[:, :n])
                weights.append(objective @ table)
                choices = self._payoffs + (table @ self._products).transpose(1, 0, 2)
        # Beyond the steps that were looked ahead, each further one adds what the last did.
        beyond = self._survival * _geometric_sum(self._survival, np.maximum(to_go - depth, 0))
        totals += ((best - before)[:, :n] @ self._smooth.row_shares) * (episodes @ beyond)
        return totals, np.array(weights[-1:] if self._knows_step else weights, float)


def _value_regression(
    spec: Spec, rule: Rule, last: Rule, table: Steps, weight: Array, offered: Array, fit: Fitter
) -> Regression:
    """Of the last plan's values, with two thirds of the lookahead to go, on the rows' afterstates."""
    step = np.full(len(weight), spec.horizon - (2 * min(spec.horizon, _MOST_STEPS) + 2) // 3)
    reached = with_step(spec, table.reached, table.step + 1)
    step = table.step + 1 if spec.time_varying else step
    caps = last.spending.grid.cap
    spent = np.where(np.isfinite(caps), caps, 0) * step[:, None] / spec.horizon
    targets = appraised(last, step, reached, spent, offered).values * (step < spec.horizon)
    return afterstate_regression(spec, rule.moves, table, weight, targets, fit)


def _value_deviations(regression: Regression, draws: Draws) -> Array:
    """As in `ValueModel`."""
    root = regression.posterior.root * regression.outcome.unit * draws.spread * _VALUE_SPREAD
    deviations = np.column_stack(
        [0 * root[:, 0], root @ draws.rng.standard_normal((len(root), draws.number))]
    )
    return np.ascontiguousarray(regression.design.table(deviations).transpose(1, 2, 0))


def _optimistic_payoffs(rule: Rule, points: Array) -> Array:
    """(1 + M, A, N) means. The draws' spread raises the reward, so that uncertainty attracts from afar."""
    mean, *drawn = rule.payoffs.draws(points)
    if drawn:
        priced = np.tensordot(np.append(1, -rule.draw_prices), drawn - mean, (0, 1))
        mean[0] += OPTIMISM * np.sqrt((priced**2).mean(axis=0))
    return mean.astype(np.float32, order="C")


def _geometric_sum(ratio: float, terms: Array) -> Array:
    return terms if ratio > 1 - 1e-6 else (1 - ratio**terms) / (1 - ratio)


def _spread_rows(
    table: Steps, weight: Array, rule: Rule, spec: Spec, most: int, rng: np.random.Generator
) -> Array:
    """Rows that went on, and at most `most` of them. Rare states are the likelier to be kept."""
    rows = np.flatnonzero(table.ending == GOES_ON)
    if len(rows) <= most:
        return rows
    rows, basis = np.sort(rng.permutation(rows)[: 8 * most]), rule.moves.predictor.basis
    columns = basis.columns(with_step(spec, table.reached[rows], table.step[rows] + 1))
    rarity = 1 + (columns[1:][basis.is_straight.ravel()] ** 2).sum(axis=0)
    return np.sort(rows[np.argsort(rng.exponential(size=len(rows)) / (rarity * weight[rows]))[:most]])
