"""The evaluator, which alone holds the model and its exact optima.

Regret comes from the visit counts. For any payoff x and any reference values V,

    Σ visits·x(s, a) + Σ (expected arrivals − actual arrivals)·V_h(s)

is an unbiased estimate of the total of x. It equals the sum of the reference's advantages along the path,
so it has no noise at all while the learner follows the reference.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel, short_range
from budgetrl.core.horizons import never_ends
from budgetrl.core.problem import Problem
from budgetrl.learners.plan import Playing
from budgetrl.learners.task import Task, episode_cap
from budgetrl.models.dynamics import Dynamics, layer
from budgetrl.planning.dynamics import dynamics_of
from budgetrl.planning.induction import best_response, follow, mix, policy_values
from budgetrl.simulation.loop import SKIPPED, World
from budgetrl.simulation.optima import best_at_caps
from budgetrl.simulation.run import Figures


class _Reference(NamedTuple):
    """A payoff, as weights on reward and costs, with the values that steady the estimate of its total."""

    weights: Array  # (1 + M,)
    values: Array  # (H + 1, S)


class Evaluator:
    def __init__(self, problem: Problem, task: Task, prices: Array | None) -> None:
        """Priced regret uses `prices`, or those of the benchmark."""
        self._dynamics = model = dynamics_of(problem)
        self._cap, free = task.cap, np.zeros(len(task.cap))
        self._forfeits = np.minimum(-best_response(model, -1, free)[1], 0)
        best, self.benchmark, self._unplayed = best_at_caps(problem, task)
        self.prices = best.prices

        def optimum(weight: float, prices: Array) -> _Reference:
            return _Reference(np.append(weight, -prices), best_response(model, weight, prices)[1])

        self._best_reward = optimum(1, free)
        self._best_priced = optimum(1, best.prices if prices is None else prices)
        self._least_costs = [optimum(0, price) for price in np.eye(len(free))]
        payoffs = [model.reward, *np.moveaxis(model.cost, -1, 0)]
        values = [0 * self._forfeits] * len(payoffs)
        if best.corners:
            policy = mix(model, best.corners, best.shares)
            values = [policy_values(model, policy, payoff) for payoff in payoffs]
        self._along_benchmark = [_Reference(*each) for each in zip(np.eye(len(payoffs)), values, strict=True)]
        self._episode, self._excess, self._violation = 0, free, free
        self._so_far = np.append(0, free)

    def forfeit(self, world: World, unplayed: int) -> float:
        """What is earned, never above 0, for the episodes and steps that the budget left out."""
        cut = world.under_way()
        return float(unplayed * self._unplayed + (self._forfeits[cut] if cut else 0))

    def measure(self, world: World, episode: int, played: int, playing: Playing) -> Figures:
        """The curve's figures after `episode` episodes. Call it with rising episodes. Arrays are (M,)."""
        totals, surplus = np.zeros(1 + len(self._cap)), np.zeros(self._forfeits.shape)
        surplus[0] = played * self._dynamics.start
        _flows(self._dynamics, world.visits, totals, surplus)
        if cut := world.under_way():
            surplus[cut] -= 1
        totals[0] += self.forfeit(world, episode - played)

        def total(reference: _Reference) -> float:
            return float(reference.weights @ totals + (surplus * reference.values).sum())

        def regret(reference: _Reference, episodes: int = episode) -> float:
            return float(episodes * (self._dynamics.start @ reference.values[0]) - total(reference))

        reward, *costs = map(total, self._along_benchmark)
        now = sum((share * follow(self._dynamics, each)[0] for share, each in playing), 0 * totals)
        if (
            not playing
        ):  # The policy has no table, or the budget overrules it: take the mean since the last checkpoint.
            now = (np.array([reward, *costs]) - self._so_far) / max(min(episode, played) - self._episode, 1)
        self._so_far = np.array([reward, *costs])
        # Clipping noisy samples would be biased, so exact excesses are joined by straight lines.
        excess = np.maximum(now[1:] - self._cap, 0)
        mean_excess = (excess + self._excess) / 2 if self._episode and playing else excess
        self._violation = self._violation + (min(episode, played) - min(self._episode, played)) * mean_excess
        self._episode, self._excess = episode, excess
        return {
            "regret": episode * self.benchmark - reward,
            "reward_regret": regret(self._best_reward),
            "cost_regret": np.array([regret(each, played) for each in self._least_costs]),
            "priced_regret": regret(self._best_priced),
            "violation": np.maximum(np.array(costs) - episode * self._cap, 0),
            "strict_violation": self._violation,
            "policy_reward": now[0] if episode == played else self._unplayed,
            "policy_cost": now[1:] * (episode == played),
        }


class PlainEvaluator:
    """For a cap on every episode, and for problems that never end. The visit counts then do not show where
    the run stood, so it only replaces each outcome by its mean."""

    def __init__(self, problem: Problem, task: Task) -> None:
        self._dynamics, self._cap = dynamics_of(problem), task.cap
        best, self.benchmark, self._unplayed = best_at_caps(problem, task)
        self.prices, self._idle = best.prices[: len(task.cap)], min(task.spec.reward_range[0], 0)
        self._played, self._so_far = 0, np.zeros(1 + len(task.cap))

    def forfeit(self, world: World, unplayed: int) -> float:
        skipped = world.tally[SKIPPED] + (len(world.visits) - cut[0] if (cut := world.under_way()) else 0)
        return float(unplayed * self._unplayed + skipped * self._idle)

    def measure(self, world: World, episode: int, played: int, playing: Playing) -> Figures:
        totals = np.zeros(1 + len(self._cap))
        _flows(self._dynamics, world.visits, totals, np.zeros((len(world.visits) + 1, len(world.start))))
        totals[0] += self.forfeit(world, 0)
        lately = (totals - self._so_far) / max(played - self._played, 1)
        self._played, self._so_far = played, totals
        return {
            "regret": episode * self.benchmark - totals[0] - (episode - played) * self._unplayed,
            "violation": np.maximum(totals[1:] - episode * self._cap, 0),
            "policy_reward": lately[0] if episode == played else self._unplayed,
            "policy_cost": lately[1:] * (episode == played),
        }


def evaluator_for(problem: Problem, task: Task, prices: Array | None) -> Evaluator | PlainEvaluator:
    if never_ends(problem.horizon) or episode_cap(task).is_given:
        return PlainEvaluator(problem, task)
    return Evaluator(problem, task, prices)


@kernel
def _flows(model: Dynamics, visits: Array, totals: Array, surplus: Array) -> None:
    """Add the visits' expected payoffs to `totals`, and expected less actual arrivals to `surplus`."""
    horizon, n_states, n_actions = visits.shape
    for step in range(horizon):
        at = layer(model.available, step)
        for state in range(n_states):
            for action in short_range(n_actions):
                n = visits[step, state, action]
                if n:
                    surplus[step, state] -= n
                    totals[0] += n * model.reward[at, state, action]
                    for i in short_range(len(totals) - 1):
                        totals[1 + i] += n * model.cost[at, state, action, i]
                    pair = (at * n_states + state) * n_actions + action
                    for move in range(model.first[pair], model.first[pair + 1]):
                        surplus[step + 1, model.target[move]] += n * model.chance[move]
