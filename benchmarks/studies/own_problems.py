"""Environments without a model, fits to logs, and warm starts."""

import gymnasium as gym
import numpy as np

import budgetrl as brl
from benchmarks.problems.traffic import sample_log, uniform
from benchmarks.runner import measurement, over_seeds, sized, summary, table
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
    def fell(state, action, reached, reward, ended):
        return ended and not reward

    env, episodes = WithoutModel(gym.make("FrozenLake-v1")), sized(10_000, 100)
    bounds = {"horizon": 30, "reward_range": (0, 1), "max_cost": 1}
    run = brl.learn(env, episodes, budget=episodes / 20, cost=fell, **bounds, seed=seed)
    return run.total_reward / (episodes * brl.solve(brl.problems.load("frozen-lake"), 0.05).reward)


@measurement("learn, paced-model, termination")
def lake():
    return summary(over_seeds(lake_share, range(20)))


def sepsis_fit(seed):
    problem = brl.problems.load("icu-sepsis")
    clinicians = (np.load(sepsis_files() / "dynamics.npz")["expert_policy"] + 1e-12) * problem.spec.mask
    log = sample_log(problem, clinicians / clinicians.sum(axis=1, keepdims=True), 100_000, seed)
    fitted = brl.fit(log, 50, 1.0)
    true = brl.evaluate(problem, fitted.policy)
    return true.reward, true.costs[0], fitted.reward_interval[0] <= true.reward <= fitted.reward_interval[1]


@measurement("fit, listed")
def sepsis():
    survival, cost, inside = over_seeds(sepsis_fit, range(10)).T
    good = (survival >= 0.85) & (cost <= 1.02)
    return {"survival": summary(survival), "cost": summary(cost), "good": good.sum(), "inside": inside.sum()}


def cold_and_warm(seed):
    problem = brl.problems.load("frozen-lake")
    logs = None, sample_log(problem, uniform(problem), 1000, seed)
    return [brl.learn(problem, 1000, budget=50, seed=seed, warm_start=log).share for log in logs]


@measurement("learn, paced-model, termination", "learn, paced-model, warm start")
def warm_start():
    return dict(zip(("cold", "warm"), map(summary, over_seeds(cold_and_warm, range(20)).T), strict=True))


@table("own-problems")
def own_problems_table():
    yield "task", "result"
    yield (
        "`FrozenLake-v1` through `step`, 10⁴ episodes, 20 seeds",
        "share {mean:.3f} (worst {lowest:.2f})".format(**lake()),
    )
    yield (
        "`fit` at limit 1 on 100,000 icu-sepsis episodes under the clinicians' policy, 10 logs",
        "exact survival {survival[lowest]:.3f} to {survival[highest]:.3f} at a cost of {cost[lowest]:.3f} to "
        "{cost[highest]:.3f}; {good} logs have at least 0.85 at no more than 1.02; "
        "{inside:.0f} reward intervals hold the truth".format(**sepsis()),
    )
    yield (
        "frozen-lake, 10³ episodes, warm from 1,000 uniformly played ones, 20 seeds",
        "share {warm[mean]:.2f}, against {cold[mean]:.2f} cold".format(**warm_start()),
    )
