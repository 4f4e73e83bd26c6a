"""The time of `act` plus `observe` as states grow, and the slowest call when plans are made in the
background."""

import time
from unittest import mock

import numpy as np
from common import publish

import budgetrl as brl

REQUESTS = 100_000


def serve(states, horizon, requests=REQUESTS, background=False):
    """The seconds of each call, and of each plan."""
    spec = brl.Spec(states, 4, horizon, (0, 1), 1.0, action_max_costs=[0, 0.25, 0.5, 1])
    rng, calls, plans, make_plan = (
        np.random.default_rng(0),
        np.zeros((requests, 2)),
        [],
        brl.PacedModel.make_plan,
    )
    visited, luck = rng.integers(states, size=requests + 1).tolist(), rng.random(requests).tolist()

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
            agent.observe(
                float(luck[request] < 0.1 + 0.1 * action), (0.0, 0.25, 0.5, 1.0)[action], visited[request + 1]
            )
            calls[request] = between - began, time.perf_counter() - between
    return calls, plans


if __name__ == "__main__":
    serve(16, 10, 1000)  # compiles
    rows = [
        ["states", "horizon", "`act` plus `observe`", "÷ 16 states", "plans", "median plan", "slowest call"]
    ]
    for horizon in (1, 10):
        means = []
        for states, background in (
            (16, False),
            (10**3, False),
            (10**4, False),
            (10**5, False),
            (10**5, True),
        ):
            calls, plans = serve(states, horizon, background=background)
            means.append(calls.sum() / REQUESTS)
            name = f"{states:,}" + ", `background=True`" * background
            times = (f"{1000 * each:.1f} ms" for each in (np.median(plans), calls.max()))
            rows.append(
                [
                    name,
                    horizon,
                    f"{1e6 * means[-1]:.0f} µs",
                    f"{means[-1] / means[0]:.1f}",
                    len(plans),
                    *times,
                ]
            )
    publish("live-speed", rows)
