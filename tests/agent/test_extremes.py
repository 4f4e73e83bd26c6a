"""Amounts near the ends of what a float can hold are refused at the door, or else do no harm."""

import itertools
import math
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import arms

import budgetrl as brl
from budgetrl.storage.archive import save_archive, unpack

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def spec_of(states=1, horizon=1, reward=1.0, cost=1.0):
    return brl.Spec(states, 2, horizon, (0, reward), cost, action_max_costs=[0, cost])


def purchases(agent, steps, state=0, reward=1.0, cost=1.0):
    """Action 1 earns and costs a random part of those amounts."""
    rng, bought = np.random.default_rng(0), 0
    for _ in range(steps):
        bought += (action := agent.act(state))
        agent.observe(action * reward * rng.random(), action * cost * rng.random(), state)
    return bought


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("reward_range", lambda: spec_of(reward=1e300)),
        ("max_cost", lambda: spec_of(cost=1e300)),
        ("max_cost", lambda: spec_of(brl.Features({"x": float}), cost=1e40)),
        ("max_return", lambda: brl.Spec(1, 2, 1, (0, 1), 1, max_return=1e300)),
        ("budget", lambda: brl.Agent(spec_of(), 10, budget=1e300)),
        ("budget", lambda: brl.Agent(spec_of(), 10, budget=5).adjust(budget=1e300)),
        ("cost_limit", lambda: brl.solve(arms((1, 1)), 1e300)),
        ("episode_budget", lambda: brl.learn(arms((1, 1)), 10, episode_budget={"cost": 1e300})),
    ],
)
def test_an_amount_that_could_overflow_is_refused(name, make):
    with pytest.raises(brl.InputError, match=f"{name}.* must be within ±1e"):
        make()


@pytest.mark.parametrize("horizon", [2, pytest.param(math.inf, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("declared", "real"),
    [
        ({"reward": 1e100}, {"reward": 1e100}),
        ({"cost": 1e100}, {"cost": 1e98}),
        ({}, {"reward": 1e-300}),
        ({}, {"cost": 1e-300}),
    ],
)
def test_a_learner_plans_with_the_largest_and_the_smallest_amounts(horizon, declared, real):
    length = {"steps": 40} if horizon == math.inf else {"episodes": 20}
    agent = brl.Agent(spec_of(1, horizon, **declared), budget=1e100, **length)
    assert purchases(agent, 40, **real) > 0
    assert np.isfinite(agent.policy.probabilities()).all()


@pytest.mark.slow
def test_paced_q_learns_under_the_largest_budget():
    assert brl.learn(arms((0, 0), (1, 1)), 500, budget=1e100, algorithm="paced-q").total_reward > 450


def test_an_agent_that_was_saved_with_a_larger_bound_still_opens(tmp_path):
    brl.Agent(spec_of(), 100, budget=50).save(path := tmp_path / "agent.zip")
    document, arrays = unpack(path, "agent")
    document["spec"]["reward_range"] = [0, 1e300]
    save_archive(path, "agent", document, arrays)
    assert purchases(brl.Agent.load(path), 100) > 50


def most_memory(call):
    """In bytes, of what Python and NumPy allocate."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(("states", "state"), [(1, 0), (brl.Features({"x": float}), {"x": 0.5})])
def test_the_work_of_act_does_not_grow_with_the_pending_actions(states, state):
    """Calls of Python functions stand for time, which a test cannot measure reliably."""

    def calls_with(pending):
        agent, counter = brl.Agent(spec_of(states), pending + 300, budget=pending + 5), itertools.count()
        for key in range(pending):
            agent.act(state, [False, True], key)
        sys.setprofile(lambda *_: next(counter))
        try:
            for key in range(200):
                agent.act(state, episode=-1 - key)
        finally:
            sys.setprofile(None)
        return next(counter)

    assert calls_with(150_000) < 2 * calls_with(10_000)


@pytest.mark.slow
def test_the_memory_of_an_export_does_not_grow_with_the_journal(tmp_path, monkeypatch):
    monkeypatch.setattr("budgetrl.agent.export._ROWS_AT_ONCE", 100)
    with brl.Agent(spec_of(), 10_000, budget=5000, journal=tmp_path / "j") as agent:
        peaks = []
        for steps in (10, 1500, 4500):
            purchases(agent, steps)
            peaks.append(most_memory(lambda: agent.export_log(tmp_path / "log.csv")))
    assert peaks[2] < 1.5 * peaks[1]
