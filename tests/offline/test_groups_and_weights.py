"""Logs whose episodes are not independent, or not equally likely to have been kept."""

import numpy as np
import pandas as pd
import pytest
from helpers import sample_log, uniform
from logged import covers, treated_share

import budgetrl as brl


@pytest.mark.slow
@pytest.mark.parametrize(("states", "logs"), [({"action": "action"}, 40), ({"features": ["age"]}, 10)])
def test_intervals_go_by_the_groups_that_were_assigned_together(states, logs):
    customer, widths, proven = np.arange(4000) // 20, [], 0
    for seed in range(logs):
        rng = np.random.default_rng(seed)
        (age, level), action = rng.normal(size=(2, 200)), rng.integers(2, size=200)
        table = {"id": customer, "age": age[customer], "action": action[customer]}
        table["reward"] = level[customer] + rng.normal(size=4000)
        log = brl.read_log(table, group="id", randomized=True, **states)
        proven += brl.fit(log).verdict == "proven"
        widths.append(np.ptp(brl.evaluate(log, lambda *_: 1).gain_interval))
    assert proven <= 0.05 * logs
    assert 1 <= np.mean(widths) / (2 * 1.96 * (1.05 / 200) ** 0.5) < 1.25


@pytest.mark.parametrize("states", [{"state": "rich"}, {"features": ["rich"]}])
def test_sample_weights_restore_the_population(states):
    """All who bought are kept, and one in 20 of the others. A mail doubles the rich's rate, and costs 1."""
    rng = np.random.default_rng(0)
    rich, mail = 1 * (rng.random((2, 200_000)) < [[0.2], [0.5]])
    bought = rng.random(200_000) < np.where(rich, 0.03 + 0.03 * mail, 0.006)
    table = pd.DataFrame({"rich": rich, "action": mail, "reward": 1 * bought, "cost": mail})
    table = table.assign(sample_weight=np.where(bought, 1, 20))[bought | (rng.random(200_000) < 0.05)]
    fitted = brl.fit(brl.read_log(table, randomized=True, **states), cost_limit=0.3)
    mailed = np.array([treated_share(fitted.policy, {"rich": [each] * 4000}) for each in (0, 1)])
    assert fitted.logged_reward == pytest.approx(np.average(table.reward, weights=table.sample_weight))
    assert fitted.logged_reward == pytest.approx(0.0138, rel=0.05)
    assert covers(fitted.reward_interval, 0.0108 + 0.006 * mailed[1])
    assert np.ptp(fitted.reward_interval) < 0.004
    assert mailed[1] > 0.99  # They are 29% of the rows, and a fifth of the population.
    assert covers(fitted.cost_intervals[0], mailed @ [0.8, 0.2])
    assert fitted.verdict == "proven"


@pytest.mark.slow
@pytest.mark.parametrize("states", [{"state": "state"}, {"features": ["state"]}])
def test_over_several_steps_a_weight_counts_like_copies_of_its_episode(states):
    problem = brl.problems.load("random", states=4, actions=2, horizon=3, seed=1)
    table = pd.DataFrame(sample_log(problem, uniform(problem), 3000, 0)).drop(columns="next_state")
    is_poor = table.groupby("episode").reward.transform("sum") < table.reward.mean() * 3
    table = table.assign(w=1 + 3 * is_poor)[~is_poor | (table.episode % 4 == 0)]
    estimate = brl.evaluate(brl.read_log(table, weight="w", **states), lambda *_: 1)
    exact = brl.evaluate(problem, lambda *_: 1)
    assert covers(estimate.reward_interval, exact.reward)
    assert covers(estimate.cost_intervals[0], exact.costs[0])
    assert np.ptp(estimate.reward_interval) < 0.15 * exact.reward
