import numpy as np
import pytest
from helpers import arms, sample_log, uniform

import budgetrl as brl


def test_intervals_cover_the_truth_and_the_limit_mostly_holds():
    problem, covered, costs, gains = (
        brl.problems.load("random", states=6, actions=3, horizon=5, seed=2),
        [],
        [],
        [],
    )
    limit = 0.8 * brl.solve(problem).costs[0]
    for seed in range(80):
        fitted = brl.fit(sample_log(problem, uniform(problem), 200, seed), 5, limit)
        true = brl.evaluate(problem, fitted.policy)
        intervals = [(fitted.reward_interval, true.reward), (fitted.cost_intervals[0], true.costs[0])]
        covered.append([low <= value <= high for (low, high), value in intervals])
        costs.append(true.costs[0]), gains.append(true.reward / brl.solve(problem, limit).reward)
    assert np.mean(covered, axis=0).min() >= 0.9
    assert np.mean(np.array(costs) <= limit) >= 0.75
    assert np.mean(gains) > 0.95


def test_intervals_allow_for_having_picked_the_luckiest_of_equal_actions():
    rng, covered = np.random.default_rng(0), []
    for _ in range(80):
        zeros = np.zeros(600, int)
        log = {
            "episode": np.arange(600),
            "action": rng.integers(12, size=600),
            "reward": rng.normal(size=600),
        }
        low, high = brl.fit(
            {**log, **dict.fromkeys(["step", "state", "cost", "next_state"], zeros)}, 1
        ).reward_interval
        covered.append(low <= 0 <= high)
    assert np.mean(covered) >= 0.9


def test_the_policy_keeps_to_supported_actions_and_thin_states_are_listed():
    rows = [("a", "usual", 0.5, "a")] * 30 + [("a", "rare", 9, "a")] * 2 + [("b", "usual", 0, "a")] * 3
    state, action, reward, reached = zip(*rows, strict=True)
    log = {"episode": range(35), "step": [0] * 35, "cost": [1] * 35}
    log |= {"state": state, "action": action, "reward": reward, "next_state": reached}
    fitted = brl.fit(log, 1)
    assert (fitted.policy.act(0, "a"), fitted.thin_states) == ("usual", ["b"])
    assert (fitted.logged_reward, fitted.logged_costs[0], fitted.thin_visits) == pytest.approx(
        (33 / 35, 1, 3 / 35)
    )
    assert brl.fit(log, 1, min_visits=2).policy.act(0, "a") == "rare"


def test_a_limit_that_the_log_cannot_meet_is_infeasible():
    problem = arms((1, 1), (0, 0.5), horizon=2)
    with pytest.raises(brl.Infeasible) as caught:
        brl.fit(sample_log(problem, uniform(problem), 50, 0), 2, 0.9)
    assert caught.value.least_costs == pytest.approx([1])


def test_time_varying_outcomes_are_kept_apart_when_asked():
    rng = np.random.default_rng(0)
    step, action, zeros = np.tile([0, 1], 100), rng.integers(2, size=200), np.zeros(200, int)
    log = {"episode": np.arange(200) // 2, "step": step, "action": action, "reward": step == action}
    fitted = brl.fit({**log, **dict.fromkeys(["state", "cost", "next_state"], zeros)}, 2, time_varying=True)
    assert ([fitted.policy.act(step, 0) for step in (0, 1)], fitted.reward) == ([0, 1], pytest.approx(2))
