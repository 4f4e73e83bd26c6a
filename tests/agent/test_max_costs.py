"""A request's own bounds: only what it can cost is reserved."""

from collections import deque
from datetime import UTC, datetime

import numpy as np
import pytest
from helpers import Clock

import budgetrl as brl

SPEC = brl.Spec(1, ["skip", "call"], 1, (0, 1), 10, action_max_costs=[0, 10])
CALL = [False, True]


def unspent(gives_bounds):
    """Of a budget for half the calls, with 100 in flight and prices from 0.01 to 10."""
    prices = 10 ** np.random.default_rng(0).uniform(-2, 1, 3000)
    agent, in_flight = brl.Agent(SPEC, len(prices), budget=prices.sum() / 3), deque()
    for key, price in enumerate([*prices, *[None] * 100]):
        if price is not None:
            called = agent.act(0, episode=key, max_costs=[0, price] if gives_bounds else None) == "call"
            in_flight.append((key, float(called), price * called))
        if key >= 100:
            done, reward, cost = in_flight.popleft()
            agent.observe(reward, cost, None, episode=done)
    return 1 - agent.spent[0] / agent.budget[0]


def test_the_budget_is_used_although_prices_vary_a_thousandfold():
    assert 0 <= unspent(True) < 0.02 < unspent(False)


@pytest.mark.parametrize("restart", ["none", "save", "resume"])
def test_each_reservation_keeps_its_own_amount(tmp_path, restart):
    agent = brl.Agent(SPEC, 100, budget=5, journal=tmp_path / "j" if restart == "resume" else None)
    for key, price in enumerate([0.25, 3]):
        agent.act(0, CALL, key, max_costs=[0, price])
    if restart == "save":
        agent.save(tmp_path / "saved")
        agent = brl.Agent.load(tmp_path / "saved")
    elif restart == "resume":
        agent.close()
        agent = brl.Agent.resume(tmp_path / "j")
    with agent:
        assert agent.spent + agent.reserved == 3.25
        with pytest.raises(brl.BudgetExhausted):
            agent.act(0, CALL, 2, max_costs=[0, 2])
        agent.abandon(0), agent.cancel(1)
        assert (agent.spent[0], agent.reserved[0]) == (0.25, 0)


@pytest.mark.parametrize("cap", [{"episode_budget": 10}, {"period": "day", "period_budget": 10}])
def test_a_requests_bound_counts_in_every_hard_cap(cap):
    spec = brl.Spec(1, ["skip", "call"], 9, (0, 1), 10, action_max_costs=[0, 10])
    agent = brl.Agent(spec, 10, clock=Clock(datetime(2030, 1, 1, tzinfo=UTC)), **cap)
    for _ in range(3):
        agent.act(0, CALL, max_costs=[0, 3]), agent.observe(1, 3, 0)
    with pytest.raises(brl.BudgetExhausted):
        agent.act(0, CALL, max_costs=[0, 1.5])


@pytest.mark.parametrize("is_resumed", [False, True])
def test_the_learner_plans_for_the_requests_bounds_under_a_cap_on_every_episode(tmp_path, is_resumed):
    """By the spec's bound alone, no call would ever fit."""
    spec = brl.Spec(1, ["skip", "call"], 3, (0, 1), 10, action_max_costs=[0, 10])
    agent, rng, calls = brl.Agent(spec, 60, episode_budget=5), np.random.default_rng(0), 0
    for step, price in enumerate(rng.uniform(0.5, 1.5, 180)):
        calls += (called := agent.act(0, max_costs=[0, price]) == "call")
        agent.observe(called, price * called, 0)
        if is_resumed and step == 90:
            agent.save(tmp_path / "saved")
            agent = brl.Agent.load(tmp_path / "saved")
    assert calls > 165


def test_a_cost_above_the_requests_bound_is_charged_and_raised():
    agent = brl.Agent(SPEC, 10, budget=20)
    agent.act(0, CALL, max_costs=[0, 1])
    with pytest.raises(brl.InputError, match="above its declared bound of 1 "):
        agent.observe(0, 2, None)
    assert (agent.spent[0], agent.reserved[0]) == (2, 0)


def test_several_costs_go_by_name():
    spec = brl.Spec(brl.Features({"x": float}), 2, 1, (0, 1), {"money": 10, "time": 5})
    agent = brl.Agent(spec, 10, budget={"money": 4, "time": 4})
    assert agent.act({"x": 1}, max_costs={"time": [5, 2], "money": np.array([0, 3])}) == 1
    assert agent.reserved.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ([0, 11], "above the 10 that the spec declares"),
        ([1, 5], "action 'skip'"),
        ([5], "for each action"),
        ([0, -1], "0 or more"),
        ([0, float("nan")], "max_costs"),
        ([0, "dear"], "max_costs"),
        (5, "for each action"),
        ({"money": [0, 1]}, "each of \\['cost'\\]"),
    ],
)
def test_wrong_bounds_are_refused_and_change_nothing(bounds, cause):
    agent = brl.Agent(SPEC, 10, budget=20)
    with pytest.raises(brl.InputError, match=cause):
        agent.act(0, max_costs=bounds)
    assert (agent.episodes_played, agent.reserved[0]) == (0, 0)


@pytest.mark.parametrize("actions", [["call", "skip"], ["mail", "call", "skip"]])
def test_the_requests_bounds_are_still_planned_for_after_a_change_of_spec(actions):
    """By the spec's bounds alone, only "skip" would ever fit. A mail earns twice what a call does."""

    def spec_of(labels):
        return brl.Spec(1, labels, 3, (0, 2), 10, action_max_costs=[10 * (each != "skip") for each in labels])

    def earned(steps):
        rewards = []
        for _ in range(steps):
            action = agent.act(0, max_costs=[float(each != "skip") for each in agent.spec.actions])
            rewards.append({"skip": 0, "call": 1, "mail": 2}[action])
            agent.observe(rewards[-1], action != "skip", 0)
        return rewards

    agent = brl.Agent(spec_of(["skip", "call"]), 120, episode_budget=5)
    earned(180)
    agent.adjust(spec=spec_of(actions))
    assert np.mean(earned(120)[-60:]) > 0.9 * (len(actions) - 1)
