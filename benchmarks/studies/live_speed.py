"""The time of `act` plus `observe` as states grow, and the slowest call with plans in the background."""

import time
from unittest import mock

import numpy as np

import budgetrl as brl
from benchmarks.runner import measurement, sized, table
from benchmarks.timing import duration

COSTS = [0.0, 0.25, 0.5, 1.0]


def serve(states, horizon, background, requests):
    spec, rng = brl.Spec(states, 4, horizon, (0, 1), 1.0, action_max_costs=COSTS), np.random.default_rng(0)
    visited, luck = rng.integers(states, size=requests + 1).tolist(), rng.random(requests).tolist()
    calls, plans, make_plan = np.zeros((requests, 2)), [], brl.PacedModel.make_plan

    def timed(*arguments):
        began, plan = time.perf_counter(), make_plan(*arguments)
        plans.append(time.perf_counter() - began)
        return plan

    with mock.patch.object(brl.PacedModel, "make_plan", timed):
        agent = brl.Agent(spec, requests // horizon, budget=0.2 * requests, background=background)
        for request in range(requests):
            began = time.perf_counter()
            action = agent.act(visited[request])
            between = time.perf_counter()
            agent.observe(float(luck[request] < 0.1 + 0.1 * action), COSTS[action], visited[request + 1])
            calls[request] = between - began, time.perf_counter() - between
    return {
        "mean": calls.sum() / requests,
        "plans": len(plans),
        "plan": np.median(plans),
        "slowest": calls.max(),
    }


@measurement(paths=["src"])
def served(states, horizon, background):
    serve(16, 10, False, 1000)  # It may compile.
    return serve(states, horizon, background, sized(100_000, 100))


@table("live-speed")
def live_table():
    yield "states", "horizon", "`act` plus `observe`", "÷ 16 states", "plans", "median plan", "slowest call"
    for horizon in (1, 10):
        least = served(16, horizon, False)["mean"]
        for states, background in (
            (16, False),
            (10**3, False),
            (10**4, False),
            (10**5, False),
            (10**5, True),
        ):
            mean, plans, *times = served(states, horizon, background).values()
            name = f"{states:,}" + ", `background=True`" * background
            yield name, horizon, duration(mean), f"{mean / least:.1f}", plans, *map(duration, times)
