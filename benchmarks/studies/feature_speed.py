"""The time and memory of paced-features, beside Vowpal Wabbit's time. It needs an otherwise idle machine."""

import resource
import time

import loky
import numpy as np

import budgetrl as brl
from benchmarks.peers.features import vowpal_seconds
from benchmarks.problems.playing import rows_of
from benchmarks.runner import measurement, sized, table


def timed(episodes):
    """Seconds in all and peak gigabytes, with 10 numbers and 10 actions whose rewards are logistic."""
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(10)]
    weights, costs = rng.normal(0, 0.3, (10, 10)), np.linspace(0, 1, 10).tolist()
    spec = brl.Spec(brl.Features(dict.fromkeys(names, float)), 10, 1, (0, 1), 1, action_max_costs=costs)
    agent, seconds = brl.Agent(spec, episodes, budget=0.2 * episodes), 0.0
    for _ in range(episodes // 1000):
        rows = rng.normal(size=(1000, 10))
        rewards = (1.0 * (rng.logistic(size=(1000, 10)) < rows @ weights + costs - 2)).tolist()
        states, began = rows_of(dict(zip(names, rows.T, strict=True))), time.perf_counter()
        for state, reward in zip(states, rewards, strict=True):
            action = agent.act(state)
            agent.observe(reward[action], costs[action], None)
        seconds += time.perf_counter() - began
    return {"seconds": seconds, "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


@measurement(paths=["src"])
def ours(episodes):
    """In a process of its own, for the memory's sake. The first run there may compile."""
    with loky.ProcessPoolExecutor(1) as process:
        return list(process.map(timed, [1000, sized(episodes, 1000)]))[1]


@measurement()
def vowpal():
    return vowpal_seconds(sized(20_000, 100))


@table("feature-speed")
def speed_table():
    yield "episodes", "in all", "`act` plus `observe`", "Vowpal Wabbit", "peak memory"
    for episodes in (10**4, 10**5, 10**6):
        seconds, gigabytes = ours(episodes).values()
        each = (f"{value * 1e6:.0f} µs" for value in (seconds / episodes, vowpal()))
        yield f"{episodes:,}", f"{seconds:.1f} s", *each, f"{gigabytes:.2f} GB"
