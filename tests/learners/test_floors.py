"""Floors under the default learner's share. Each is a mean over fixed seeds, a little below what it earns."""

import numpy as np
import pytest

import budgetrl as brl

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "episodes", "seeds", "floor"),
    [
        ("media-streaming", 1000, 4, 0.96),
        ("inventory", 1000, 2, 0.98),
        ("river-swim", 1000, 6, 0.94),
        ("box", 1000, 3, 0.86),
        ("obstacle-grid", 1000, 1, 0.87),
        ("frozen-lake", 10_000, 10, 0.88),
        ("frozen-lake-8x8", 3000, 4, 0.86),
        ("mars-rover", 10_000, 8, 0.64),
    ],
)
def test_the_suite(name, episodes, seeds, floor):
    problem, budget = brl.problems.load(name), episodes * brl.problems.SUITE[name]
    assert np.mean([brl.learn(problem, episodes, budget=budget, seed=s).share for s in range(seeds)]) >= floor


def test_a_far_reward_is_found_past_a_near_one():
    problem = brl.problems.load("river-swim", states=10, horizon=50)
    assert min(brl.learn(problem, 2000, budget=40_000, seed=seed).share for seed in range(8)) > 0.85


def test_no_arm_of_a_noisy_bandit_is_given_up_for_good():
    wins = [0.3, 0.4, 0.5, 0.7]
    rows = [(0, arm, 0, p if won else 1 - p, won, 0) for arm, p in enumerate(wins) for won in (0, 1)]
    columns = ["state", "action", "next_state", "probability", "reward", "cost"]
    problem = brl.read_problem(dict(zip(columns, zip(*rows, strict=True), strict=True)), horizon=1)
    assert min(brl.learn(problem, 3000, budget=1, seed=seed).share for seed in range(25)) > 0.88
