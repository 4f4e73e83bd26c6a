"""What paced-features' lookahead must allow for: the spread of a move, and costs that it is unsure of."""

import numpy as np
import pytest
from helpers import learner_of

import budgetrl as brl
from budgetrl.planning import lookahead
from budgetrl.planning.lookahead import Lookahead

WINDY = brl.Spec(brl.Features({"place": float, "wind": float}), ["sail", "row"], 2, (0, 1), 1)


def sail(agent, episodes, rng):
    """Neither action moves the boat on average, but sailing scatters it by the wind, which then changes.

    Each step earns exp(−place²), less a fifth for rowing.
    """
    for _ in range(episodes):
        state = {"place": 0.05 * rng.normal(), "wind": rng.uniform(0, 2)}
        for _ in range(2):
            sails = agent.act(state) == "sail"
            reward = np.exp(-(state["place"] ** 2)) * (0.8 + 0.2 * sails)
            place = state["place"] + (0.05 + state["wind"] * sails) * rng.normal()
            agent.observe(reward, 0, state := {"place": place, "wind": rng.uniform(0, 2)})


@pytest.mark.slow
def test_it_plans_for_a_spread_that_the_mean_next_state_does_not_show(tmp_path):
    """With a scatter of s, the second step earns 1/√(1 + 2s²), so sailing pays up to a wind of about 0.5."""
    sail(
        agent := brl.Agent(WINDY, 400, algorithm=brl.PacedFeatures(refit_gap=0.5)),
        400,
        np.random.default_rng(0),
    )
    agent.policy.save(tmp_path / "policy.zip")
    for policy in (agent.policy, brl.Policy.load(tmp_path / "policy.zip")):
        chosen = [policy.act(0, {"place": 0.0, "wind": wind}) for wind in (0.05, 0.2, 1.0, 1.5, 1.9)]
        assert chosen == ["sail", "sail", "row", "row", "row"]


@pytest.mark.slow
def test_doubt_about_costs_does_not_drive_the_price_up_from_plan_to_plan():
    """An episode earns at most 15 and may spend 0.3, so no price above 15 ÷ 0.3 makes sense."""
    moves = {"east": (0.1, 0), "west": (-0.1, 0), "north": (0, 0.1), "south": (0, -0.1)}
    spec, rng = (
        brl.Spec(brl.Features({"x": float, "y": float}), [*moves], 15, (0, 1), 1),
        np.random.default_rng(0),
    )
    agent, prices = brl.Agent(spec, 300, budget=90), []
    for _ in range(20):
        place = np.array([0.2, 0.5])
        for _ in range(15):
            place = (place + moves[agent.act(place)] + 0.03 * rng.normal(size=2)).clip(0, 1)
            agent.observe(float(place[0] > 0.9), np.exp(-((np.hypot(*place - 0.5) / 0.13) ** 4)), place)
        prices.append(learner_of(agent).present_prices()[0])
    assert max(prices) < 50


@pytest.mark.slow
def test_a_return_is_counted_on_rewards_without_their_bonuses(monkeypatch):
    """Each of the two steps earns 0 or 1 by the toss of a coin."""
    found, solve = [], Lookahead.__call__

    def recorded(oracle, weight, prices):
        found.append((corner := solve(oracle, weight, prices), oracle._entering))
        return corner

    monkeypatch.setattr(lookahead, "_NOVELTY", 1000.0)
    monkeypatch.setattr(Lookahead, "__call__", recorded)
    agent, rng = brl.Agent(WINDY, 1000), np.random.default_rng(0)
    for _ in range(24):
        agent.act(rng.normal(size=2))
        agent.observe(rng.integers(2), 0, rng.normal(size=2))
    corner, entering = found[-1]
    assert 0 < corner.unbiased()[0] <= entering.weight @ (2 - entering.step) < corner.reward
