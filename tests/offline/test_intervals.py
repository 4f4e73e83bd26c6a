"""The intervals of `fit` and `evaluate`, against known truths and textbook answers."""

import numpy as np
import pandas as pd
import pytest
from helpers import sample_log, uniform
from logged import covers, one_step

import budgetrl as brl


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("min_visits", [1, 10])
def test_pure_noise_in_many_states_shows_no_gain(min_visits):
    rng = np.random.default_rng(0)
    state, action = rng.integers([[3000], [2]], size=(2, 12_000))
    log = one_step(state=state, action=action, reward=rng.random(12_000) < 0.2, cost=action)
    fitted = brl.fit(log, min_visits=min_visits)
    assert covers(fitted.reward_interval, 0.2)
    assert (fitted.verdict, fitted.reward) == ("unproven", pytest.approx(0.2, abs=0.01))


def test_a_claim_from_half_of_a_mailing_trial_in_small_segments_holds_on_the_other_half():
    rng = np.random.default_rng(0)
    segment, mail = (2655 * rng.random(64_000) ** 3).astype(int), rng.integers(3, size=64_000)
    spend = (rng.random(64_000) < np.array([0.006, 0.0125, 0.009])[mail]) * rng.lognormal(4.4, 0.8, 64_000)
    table = pd.DataFrame({"band": segment // 50, "area": segment % 50, "mail": mail, "spend": spend})
    columns = {"state": ["band", "area"], "action": "mail", "reward": "spend", "cost": {0: 0, 1: 1, 2: 1}}
    first, second = (brl.read_log(half, **columns) for half in (table[::2], table[1::2]))
    fitted = brl.fit(first, cost_limit=0.5)
    checked = brl.evaluate(second, fitted.policy)
    assert covers(fitted.reward_interval, checked.reward)
    assert covers(checked.reward_interval, fitted.reward)
    assert checked.costs[0] == pytest.approx(0.5, abs=0.02)
    assert np.ptp(checked.reward_interval) < 0.7
    assert set(fitted.policy.assign(table[:200:2])) == {0, 1, 2}


def test_a_cost_that_was_never_seen_gets_the_rule_of_three():
    estimate = brl.evaluate(one_step(action=[0] * 300, reward=[1] * 300, cost=[0] * 300), lambda *_: 0)
    assert estimate.cost_intervals[0] == pytest.approx([0, 0.01], rel=0.01)
    assert any("no cost at all" in note for note in estimate.notes)


@pytest.mark.parametrize(("events", "exact"), [(1, [0.025, 5.57]), (10, [4.80, 18.39]), (100, [81.4, 121.6])])
def test_a_count_of_rare_events_gets_about_the_exact_poisson_interval(events, exact):
    reward = np.arange(20_000) < events
    low, high = brl.evaluate(one_step(action=0 * reward, reward=reward), lambda *_: 0).reward_interval
    assert 20_000 * high == pytest.approx(exact[1], rel=0.1)
    assert 0.7 * exact[0] - 0.1 <= 20_000 * low <= exact[0]


def test_forty_ads_with_one_click_each_are_alike():
    fitted = brl.fit(one_step(action=np.arange(8000) // 200, reward=np.arange(8000) % 200 == 0))
    assert fitted.reward == pytest.approx(0.005, rel=0.03)
    assert 0 <= fitted.reward_interval[0] < 0.005 < fitted.reward_interval[1] < 0.008


@pytest.mark.slow
def test_noise_features_hardly_widen_the_intervals_of_a_small_trial_with_skewed_rewards():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        action, noise = 1 * (rng.random(445) < 0.4), {f"x{j}": rng.lognormal(size=445) for j in range(8)}
        table = {"action": action, "reward": (rng.random(445) < 0.7) * rng.lognormal(8.5 + 0.3 * action, 1)}
        plain = brl.evaluate(brl.read_log(table, action="action"), lambda *_: 1)
        fitted = brl.fit(brl.read_log(table | noise, features=list(noise)))
        assert np.ptp(fitted.gain_interval) < 1.5 * np.ptp(plain.gain_interval)
