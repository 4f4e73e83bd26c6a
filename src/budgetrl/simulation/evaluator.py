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
from budgetrl.core.problem import Problem
from budgetrl.core.spec import never_ends
from budgetrl.learners.plan import Playing
from budgetrl.learners.task import Task, episode_cap
from budgetrl.models.dynamics import Dynamics, dynamics_of, layer
from budgetrl.planning.capped import capped_model, solving_grid
from budgetrl.planning.criteria import criterion_for, thrifty_oracle
from budgetrl.planning.induction import Episodic, best_response, follow, mix, policy_values
from budgetrl.planning.plans import best_within, floors_out_of_reach
from budgetrl.planning.search import Mixture, Stopping, best_mixture, marginal_prices
from budgetrl.simulation.environment import SKIPPED, Environment
from budgetrl.simulation.run import Figures

_MOST_WORK = 2e9  # cells in a pass over the levels of spending


class Benchmark(NamedTuple):
    """The best that a run could do with the model known, which is what it is scored against."""

    mixture: Mixture
    reward: float  # per episode, played or not
    unplayed: float  # what an episode earns if the budget leaves it out: 0, or the worst policy's loss


def best_at_caps(problem: Problem, task: Task) -> Benchmark:
    """Costs that lie on no grid are rounded down, so that the benchmark never flatters a run."""
    criterion, cap, limits, budget = criterion_for(problem), episode_cap(task), task.cost_limit, task.budget
    least = min(task.spec.reward_range[0], 0.0)
    if cap.is_given and len((grid := solving_grid(problem, cap, most_work=_MOST_WORK)).cap):
        criterion = Episodic(capped_model(problem, cap, grid, rounds_down=True).dynamics._replace(idle=least))
        limits, budget = np.append(limits, cap.risk or np.inf), np.append(budget, np.inf)
    unplayed = min(0.0, float(criterion.corner(-1.0, np.zeros(len(limits))).reward)) if least else 0.0
    oracle = thrifty_oracle(criterion)
    stopping = Stopping(unplayed, budget / task.episodes) if np.isfinite(budget).any() else None
    best = best_mixture(oracle, limits, stopping) if stopping else best_within(problem, criterion, limits)
    if not task.floors:
        best = best._replace(prices=marginal_prices(oracle, best, limits, stopping)[0])
    elif not (best := best_mixture(oracle, limits, stopping, floors=task.mean_floors)).meets_floors:
        raise floors_out_of_reach(problem, criterion, limits, task.floors, stopping, task.episodes)
    return Benchmark(best, float(best.reward + (1 - best.shares.sum()) * unplayed), unplayed)


class Evaluator:
    """It only replaces each outcome by its mean. Under a cap on every episode, and where the problem never
    ends, the visit counts do not show where the run stood, so no more can be done."""

    def __init__(self, problem: Problem, task: Task, env: Environment) -> None:
        self._dynamics, self._cap, self._env = dynamics_of(problem), task.cap, env
        self._best, self.benchmark, self._unplayed = best_at_caps(problem, task)
        self.prices, self._idle = self._best.prices[: len(task.cap)], min(task.spec.reward_range[0], 0)
        self._episode, self._so_far = 0, np.zeros(1 + len(task.cap))  # at the last checkpoint

    def forfeit(self, unplayed: int) -> float:
        """What is earned, never above 0, for the episodes and steps that the budget left out."""
        env, cut = self._env, self._env.under_way()
        skipped = env.tally[SKIPPED] + (len(env.visits) - cut[0] if cut else 0)
        return float(unplayed * self._unplayed + skipped * self._idle)

    def measure(self, episode: int, played: int, playing: Playing) -> Figures:
        """The curve's figures after `episode` episodes. Call it with rising episodes. Arrays are (M,)."""
        totals = self._flows()[0]
        totals[0] += self.forfeit(0)
        lately, self._episode = self._since_last(totals, played), played
        return {
            "regret": episode * self.benchmark - totals[0] - (episode - played) * self._unplayed,
            "violation": np.maximum(totals[1:] - episode * self._cap, 0),
            **self._of_policy(lately, episode == played),
        }

    def _flows(self, started: int = 0) -> tuple[Array, Array]:
        """The (1 + M,) expected payoffs of the visits, and the (H + 1, S) expected less actual arrivals."""
        visits = self._env.visits
        totals, surplus = np.zeros(len(self._so_far)), np.zeros((len(visits) + 1, visits.shape[1]))
        surplus[0] = started * self._dynamics.start
        _add_flows(self._dynamics, visits, totals, surplus)
        return totals, surplus

    def _since_last(self, totals: Array, played: int) -> Array:
        """The mean per episode since the last checkpoint."""
        before, self._so_far = self._so_far, totals
        return (totals - before) / max(played - self._episode, 1)

    def _of_policy(self, payoffs: Array, is_playing: bool) -> Figures:
        reward = payoffs[0] if is_playing else self._unplayed
        return {"policy_reward": reward, "policy_cost": payoffs[1:] * is_playing}


class _Reference(NamedTuple):
    """A payoff, as weights on reward and costs, with the values that steady the estimate of its total."""

    weights: Array  # (1 + M,)
    values: Array  # (H + 1, S)


class EpisodicEvaluator(Evaluator):
    """It gives every kind of regret, with the references' values as control variates."""

    def __init__(self, problem: Problem, task: Task, env: Environment, prices: Array | None) -> None:
        """Priced regret uses `prices`, or those of the benchmark."""
        super().__init__(problem, task, env)
        model, best, free = self._dynamics, self._best, np.zeros(len(task.cap))
        self._forfeits = np.minimum(-best_response(model, -1, free)[1], 0)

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
        self._along_benchmark = list(map(_Reference, np.eye(len(payoffs)), values))
        self._excess = self._violation = free

    def forfeit(self, unplayed: int) -> float:
        cut = self._env.under_way()
        return float(unplayed * self._unplayed + (self._forfeits[cut] if cut else 0))

    def measure(self, episode: int, played: int, playing: Playing) -> Figures:
        totals, surplus = self._flows(played)
        if cut := self._env.under_way():
            surplus[cut] -= 1
        totals[0] += self.forfeit(episode - played)

        def total(reference: _Reference) -> float:
            return float(reference.weights @ totals + (surplus * reference.values).sum())

        def regret(reference: _Reference, episodes: int = episode) -> float:
            return float(episodes * (self._dynamics.start @ reference.values[0]) - total(reference))

        payoffs = np.array([total(each) for each in self._along_benchmark])
        now = self._since_last(payoffs, min(episode, played))
        if playing:  # If not, the policy has no table, or the budget overrules it.
            now = sum((share * follow(self._dynamics, each)[0] for share, each in playing), 0 * totals)
        # Clipping noisy samples would be biased, so exact excesses are joined by straight lines.
        excess = np.maximum(now[1:] - self._cap, 0)
        mean_excess = (excess + self._excess) / 2 if self._episode and playing else excess
        self._violation = self._violation + (min(episode, played) - min(self._episode, played)) * mean_excess
        self._episode, self._excess = episode, excess
        return {
            "regret": episode * self.benchmark - payoffs.item(0),
            "reward_regret": regret(self._best_reward),
            "cost_regret": np.array([regret(each, played) for each in self._least_costs]),
            "priced_regret": regret(self._best_priced),
            "violation": np.maximum(payoffs[1:] - episode * self._cap, 0),
            "strict_violation": self._violation,
            **self._of_policy(now, episode == played),
        }


def evaluator_for(problem: Problem, task: Task, env: Environment, prices: Array | None = None) -> Evaluator:
    if never_ends(problem.horizon) or episode_cap(task).is_given:
        return Evaluator(problem, task, env)
    return EpisodicEvaluator(problem, task, env, prices)


@kernel
def _add_flows(model: Dynamics, visits: Array, totals: Array, surplus: Array) -> None:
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
