"""The best that a run could do with the model known, which is what it is scored against."""

from typing import NamedTuple

import numpy as np

from budgetrl.core.problem import Problem
from budgetrl.learners.task import Task, episode_cap
from budgetrl.planning.capped import capped_model, solving_grid
from budgetrl.planning.criteria import criterion_for, thrifty_oracle
from budgetrl.planning.induction import Episodic
from budgetrl.planning.plans import best_within
from budgetrl.planning.search import Mixture, Stopping, best_mixture, marginal_prices

_MOST_WORK = 2e9  # cells in a pass over the levels of spending


class Benchmark(NamedTuple):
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
    best = best._replace(prices=marginal_prices(oracle, best, limits, stopping)[0])
    return Benchmark(best, best.reward + (1 - best.shares.sum()) * unplayed, unplayed)
