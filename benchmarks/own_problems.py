"""Environments without a model, fits to logs, and warm starts."""

import gymnasium as gym
import numpy as np
from common import publish
from helpers import sample_log, uniform

import budgetrl as brl
from budgetrl.experiments.dispatch import local_executor
from budgetrl.problems.packaged import sepsis_files


class WithoutModel(gym.Env):
    """Only `reset` and `step` of another environment."""

    def __init__(self, env):
        self.observation_space, self.action_space, self.reset, self.step = (
            env.observation_space,
            env.action_space,
            env.reset,
            env.step,
        )


def lake_share(seed):
    env, fell = (
        WithoutModel(gym.make("FrozenLake-v1")),
        lambda state, action, reached, reward, ended: ended and not reward,
    )
    run = brl.learn(
        env, 10_000, budget=500, cost=fell, horizon=30, reward_range=(0, 1), max_cost=1, seed=seed
    )
    return run.total_reward / (10_000 * brl.solve(brl.problems.load("frozen-lake"), 0.05).reward)


def sepsis_fit(seed):
    problem = brl.problems.load("icu-sepsis")
    clinicians = (
        np.load(sepsis_files() / "dynamics.npz")["expert_policy"] * problem.spec.mask
        + 1e-12 * problem.spec.mask
    )
    log = sample_log(problem, clinicians / clinicians.sum(axis=1, keepdims=True), 100_000, seed)
    fitted = brl.fit(log, 50, 1.0)
    true = brl.evaluate(problem, fitted.policy)
    return true.reward, true.costs[0], fitted.reward_interval[0] <= true.reward <= fitted.reward_interval[1]


def cold_and_warm(seed):
    problem = brl.problems.load("frozen-lake")
    logs = None, sample_log(problem, uniform(problem), 1000, seed)
    return [brl.learn(problem, 1000, budget=50, seed=seed, warm_start=log).share for log in logs]


if __name__ == "__main__":
    pool = local_executor()
    lake, sepsis, starts = (
        np.array(list(pool.map(work, range(count))))
        for work, count in ((lake_share, 20), (sepsis_fit, 10), (cold_and_warm, 20))
    )
    (survival, cost, inside), (cold, warm) = sepsis.T, starts.mean(axis=0)
    publish(
        "own-problems",
        [
            ["task", "result"],
            [
                "`FrozenLake-v1` through `step`, 10⁴ episodes, 20 seeds",
                f"share {lake.mean():.3f} (worst {lake.min():.2f})",
            ],
            [
                "`fit` at limit 1 on 100,000 icu-sepsis episodes under the clinicians' policy, 10 logs",
                f"exact survival {survival.min():.3f} to {survival.max():.3f} "
                f"at a cost of {cost.min():.3f} to {cost.max():.3f}; "
                f"{((survival >= 0.85) & (cost <= 1.02)).sum()} logs have "
                "at least 0.85 at no more than 1.02; "
                f"{inside.sum():.0f} reward intervals hold the truth",
            ],
            [
                "frozen-lake, 10³ episodes, warm from 1,000 uniformly played ones, 20 seeds",
                f"share {warm:.2f}, against {cold:.2f} cold",
            ],
        ],
    )
