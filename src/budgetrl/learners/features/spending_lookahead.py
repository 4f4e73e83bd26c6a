"""The lookahead under a cap on every episode: it keeps a value for each level of spending.

Its last cost is the chance of going over the cap, or under a hard cap, of coming to a state in which nothing
fits.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel
from budgetrl.learners.features.lookahead import Lookahead
from budgetrl.learners.features.spend_fitting import next_levels
from budgetrl.policies.rule import Rule


class SpendingLookahead(Lookahead):
    most_rows = 800

    def _prepare(self, rule: Rule, points: Array) -> None:
        model, rewards = rule.spending, self._payoffs[0]
        self._reached, self._chances = next_levels(rule, points, model.grid.amounts())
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
            rules = (
                offered,
                self._fitting,
                fitting_at,
                left,
                self._idle,
                steps * low,
                np.append(steps * high[:-1], 1),
            )
            _back_up(objective, payoffs, futures, self._reached, self._chances, *rules, best)
            totals += (self._entering.weight * (read_at == steps)) @ best[points, self._level]
            if steps < horizon:
                table = self._smooth(best[:n].reshape(n, -1).T)
                weights.append(
                    objective @ table.reshape(len(table), count, len(objective), -1).transpose(1, 0, 2, 3)
                )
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
                        score += (
                            chances[point, level, action, j] * later[action, reached[point, level, action, j]]
                        )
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
