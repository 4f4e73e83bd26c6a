"""The best policy at given prices, by least-squares value iteration over afterstates.

    W_t = the regression, on the afterstates of the rows, of V_t at the states that they really reached
    V_{t+1}(x) = max over actions of  reward − prices·costs + going on·W_t(afterstate)

The regression's terms and prior are fitted once, to the last plan's values. It is then a fixed linear map,
and the reward and each cost go through it side by side, which gives the policy's expected totals.

Where outcomes depend on the step, it is a feature, and values end at the horizon by themselves. The last W
then serves every step.
"""

import copy

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel
from budgetrl.core.request import GOES_ON, Steps
from budgetrl.core.spec import Spec
from budgetrl.models.fitting import Fitter, with_step
from budgetrl.models.smoother import Smoother, afterstate_products, afterstate_regression, leverages
from budgetrl.planning.expected_states import ExpectedStates, States
from budgetrl.planning.feature_oracle import PricedOracle, of_best_action
from budgetrl.policies.rule import OPTIMISM, PricedRule, ValueModel, appraised
from budgetrl.policies.spend_model import next_levels
from budgetrl.regression.predictor import Draws
from budgetrl.regression.regressor import Regression

_MOST_STEPS = 50  # of looking ahead
_TIE = 1e-5  # of a step's reward, which is well above the rounding of single precision
_NOVELTY = 2.0  # the mean bonus for unfamiliar afterstates, as a multiple of that for uncertain rewards
_VALUE_SPREAD = 0.3  # The values' noise is mostly that of the moves, which exploring does not reduce.


class Lookahead(PricedOracle):
    """Its points are the states that the rows reached, and then the `entering` ones."""

    most_rows = 3000

    def __init__(
        self,
        spec: Spec,
        rule: PricedRule,
        last: PricedRule,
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
        if spec.time_varying:
            self._products *= steps < spec.horizon - 1
        self._payoffs, self._rewards = _optimistic_payoffs(rule, points, regression, self._products)
        # Where rewards tie, rounding could choose the cheap action here and the dear one in the policy.
        reward, *costs = abs(self._payoffs).max(axis=(1, 2))
        self.tie_prices = np.array([_TIE * reward / cost if cost else 0.0 for cost in costs])
        self._steps, self._knows_step = steps, spec.time_varying
        if spec.time_varying:
            self._payoffs *= steps < spec.horizon
            self._rewards *= steps < spec.horizon
        self._survival = float(going_on[:, : self._rows].max(axis=0) @ self._smooth.row_shares)

        deviations = _value_deviations(regression, draws)
        steps_left = entering.weight @ _geometric_sum(self._survival, spec.horizon - entering.step)
        super().__init__(
            ValueModel(basis, factors, np.zeros((1, 1, *deviations.shape[1:])), deviations),
            float(self._payoffs[0].min(axis=0).mean() * steps_left),
        )
        self._prepare(rule, points)

    def _prepare(self, rule: PricedRule, points: Array) -> None:
        """For what a subclass needs to know of the points."""

    def _plain_reward(self, objective: Array, with_bonuses: float) -> float:
        """It is carried along as one more payoff, which has no weight."""
        wider, place = copy.copy(self), len(self._payoffs)
        wider._payoffs = np.vstack([self._payoffs, self._rewards[None]])
        return float(wider._solve(np.insert(objective, place, 0))[0][place])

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
    spec: Spec, rule: PricedRule, last: PricedRule, table: Steps, weight: Array, offered: Array, fit: Fitter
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
    drawn = root @ draws.rng.standard_normal((len(root), draws.number))
    deviations = np.column_stack([np.zeros(len(root)), drawn])
    return np.ascontiguousarray(regression.design.table(deviations).transpose(1, 2, 0))


def _optimistic_payoffs(
    rule: PricedRule, points: Array, values: Regression, products: Array
) -> tuple[Array, Array]:
    """(1 + M, A, N) means, made optimistic so that uncertainty attracts from afar; and the plain rewards.

    The reward's bonus is the spread of its draws. A regression can be sure of a reward where it has no rows,
    so more is shared out by the leverage in that of `values`. Only what exceeds the mean bonus counts, or
    it would pay to put off the episode's end. It is never negative, or stopping would beat idling.

    An uncertain cost is lowered where the leverage is high, or the near edge of a costly patch would pass for
    a wall. That doubt must not enter the reward at a price: the search would answer a higher bonus with a
    higher price, and so on from plan to plan, until real rewards counted for nothing.
    """
    mean, *drawn = rule.payoffs.draws(points)
    rewards = mean[0].astype(np.float32)
    if drawn:
        leverage = leverages(values, products)
        doubt = OPTIMISM * np.sqrt(np.mean([(each - mean) ** 2 for each in drawn], axis=0))
        novelty = leverage / (leverage.mean() or 1.0)
        bonus = doubt[0] + _NOVELTY * doubt[0].mean() * novelty
        mean[0] += (bonus - bonus.mean()).clip(0)
        mean[1:] = (mean[1:] - doubt[1:] * (novelty - 1).clip(0)).clip(0)
    return mean.astype(np.float32, order="C"), rewards


def _geometric_sum(ratio: float, terms: Array) -> Array:
    return terms if ratio > 1 - 1e-6 else (1 - ratio**terms) / (1 - ratio)


def _spread_rows(
    table: Steps, weight: Array, rule: PricedRule, spec: Spec, most: int, rng: np.random.Generator
) -> Array:
    """Rows that went on, and at most `most` of them. Rare states are the likelier to be kept."""
    rows = np.flatnonzero(table.ending == GOES_ON)
    if len(rows) <= most:
        return rows
    rows, basis = np.sort(rng.permutation(rows)[: 8 * most]), rule.moves.predictor.basis
    columns = basis.columns(with_step(spec, table.reached[rows], table.step[rows] + 1))
    rarity = 1 + (columns[1:][basis.is_straight.ravel()] ** 2).sum(axis=0)
    return np.sort(rows[np.argsort(rng.exponential(size=len(rows)) / (rarity * weight[rows]))[:most]])


class SpendingLookahead(Lookahead):
    """Under a cap on every episode, it keeps a value for each level of spending. Its last cost is the chance
    of going over the cap, or under a hard cap, of coming to a state in which nothing fits."""

    most_rows = 800

    def _prepare(self, rule: PricedRule, points: Array) -> None:
        model, rewards = rule.spending, self._payoffs[0]
        self._next_levels = next_levels(model, rule.payoffs, points, model.grid.amounts())
        self._fitting = model.grid.fitting(model.worst)
        self._level = model.grid.levels_of(self._entering.spent)
        self._idle = min(float(rewards.min()), 0.0)
        # To be ended for lack of money counts as losing the reward of a good episode.
        self.stranding_price = float(model.worst.any() * self._horizon * abs(rewards).max(axis=0).mean())

    def _solve(self, objective: Array) -> tuple[Array, Array]:
        n, count, horizon = self._rows, self._fitting.shape[1], self._horizon
        payoffs = np.ascontiguousarray(self._payoffs.transpose(2, 1, 0))
        low = np.append(payoffs.min(axis=(0, 1)).clip(max=0), 0)
        high = np.append(payoffs.max(axis=(0, 1)).clip(min=0), 1)
        totals, weights, points = np.zeros(len(objective)), [], np.arange(n, len(payoffs))
        futures = np.zeros((payoffs.shape[1], len(payoffs), count, len(objective)), np.float32)
        best, products = np.zeros(futures.shape[1:], np.float32), self._products.transpose(0, 2, 1)
        read_at = horizon if self._knows_step else horizon - self._entering.step
        for steps in range(1, horizon + 1):
            at = self._steps if self._knows_step else np.full(len(payoffs), horizon - steps)
            offered = np.ascontiguousarray((self._offered & self._expected.declared(at)).T)
            fitting_at, left = np.minimum(at, len(self._fitting) - 1), np.maximum(horizon - at, 0)
            allowed = (offered, self._fitting, fitting_at)
            bounds = (steps * low, np.append(steps * high[:-1], 1))
            _back_up(
                objective, payoffs, futures, *self._next_levels, *allowed, left, self._idle, *bounds, best
            )
            totals += (self._entering.weight * (read_at == steps)) @ best[points, self._level]
            if steps < horizon:
                table = self._smooth(best[:n].reshape(n, -1).T)
                by_level = table.reshape(len(table), count, len(objective), -1).transpose(1, 0, 2, 3)
                weights.append(objective @ by_level)
                futures = (products @ table.transpose(0, 2, 1)).reshape(futures.shape)
        return totals, np.concatenate(weights[-1:] if self._knows_step else weights)


@allocating_kernel
def _back_up(
    objective: Array,
    payoffs: Array,
    futures: Array,
    reached: Array,
    chances: Array,
    offered: Array,
    fitting: Array,
    fitting_at: Array,
    steps_left: Array,
    idle: float,
    low: Array,
    high: Array,
    best: Array,
) -> None:
    """Fill the (N, levels, 2 + M) totals of the best action that fits, from (A, N, levels, 2 + M)
    `futures`."""
    (points, count, outputs), actions, over = best.shape, payoffs.shape[1], best.shape[1] - 1
    now, later = np.zeros(actions), np.zeros((actions, count))
    for point in range(points):
        for action in range(actions):
            now[action] = 0.0
            for i in range(outputs - 1):
                now[action] += objective[i] * payoffs[point, action, i]
            for level in range(count):
                later[action, level] = objective[-1] * (level == over)
                for i in range(outputs):
                    later[action, level] += objective[i] * futures[action, point, level, i]
        for level in range(count):
            highest, chosen = -np.inf, -1
            for action in range(actions):
                if offered[point, action] and fitting[fitting_at[point], level, action]:
                    score = now[action]
                    for j in range(reached.shape[3]):
                        to = reached[point, level, action, j]
                        score += chances[point, level, action, j] * later[action, to]
                    if score > highest:
                        highest, chosen = score, action
            for i in range(outputs):
                best[point, level, i] = payoffs[point, chosen, i] if chosen >= 0 and i < outputs - 1 else 0.0
            if steps_left[point] == 0:
                continue
            if chosen < 0:
                best[point, level, 0], best[point, level, -1] = idle * steps_left[point], level != over
                continue
            for j in range(reached.shape[3]):
                chance, to = chances[point, level, chosen, j], reached[point, level, chosen, j]
                best[point, level, -1] += chance * (to == over and level != over)
                for i in range(outputs):
                    best[point, level, i] += chance * futures[chosen, point, to, i]
            for i in range(outputs):
                best[point, level, i] = min(max(best[point, level, i], low[i]), high[i])
