"""Logs with unknown outcomes, and those that an agent exports after corrections and erasures."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import budgetrl as brl


def with_unknown_outcomes(state):
    """Three steps that earn 1 and cost 1. In episodes 0 to 29, the outcome of step 0, 1 or 2 is unknown."""
    rows = [(episode, step, step == episode // 10) for episode in range(90) for step in range(3)]
    log = pd.DataFrame(rows, columns=["episode", "step", "outcome_unknown"])
    log = log[log.step <= log.episode // 10].reset_index(drop=True)
    is_known = ~log.outcome_unknown
    return log.assign(
        **{state: log.step, f"next_{state}": (log.step + 1).where(is_known)},
        action="call",
        reward=is_known.where(is_known) * 1.0,
        cost=np.where(is_known, 1, 5),
        terminated=False,
        truncated=log.outcome_unknown,
    )


@pytest.mark.parametrize("kind", ["state", "features"])
def test_an_unknown_outcome_cuts_its_episode_off_and_is_never_taken_as_0(kind, tmp_path, caplog):
    with_unknown_outcomes("visits").to_csv(path := tmp_path / "log.csv", index=False)
    log = brl.read_log(path, **{kind: "visits"})
    assert (len(log), log.episodes) == (60 * 3 + 10 + 10 * 2, 80)
    for estimate in (brl.fit(log), brl.evaluate(log, lambda step, state: "call")):
        assert (estimate.reward, estimate.logged_reward, *estimate.costs) == pytest.approx((3, 3, 3))
        assert "unknown, which are left out with their costs: 30." in " ".join(estimate.notes)
    states = 4 if kind == "state" else brl.Features({"visits": float})
    brl.Agent(brl.Spec(states, ["call"], 3, (0.5, 1), 5), 10, budget=0, warm_start=log)
    assert "leaves out 30 rows whose outcome is unknown" in caplog.text


@pytest.mark.slow
def test_an_agents_own_log_with_abandoned_actions_keeps_the_mix_of_its_actions(tmp_path):
    """A bid earns 1, and two in three bids are never heard of again."""
    spec = brl.Spec(1, ["skip", "bid"], 1, (0, 1), max_cost=1, action_max_costs=[0, 1])
    with brl.Agent(spec, 600, budget=300, journal=tmp_path / "journal", seed=0) as agent:
        bids = 0
        for visitor in range(600):
            bids += (is_bid := agent.act(0, episode=visitor) == "bid")
            if is_bid and bids % 3:
                agent.abandon(episode=visitor)
            else:
                agent.observe(1 * is_bid, 1 * is_bid, None, episode=visitor)
        agent.export_log(path := tmp_path / "log.csv")
    fitted = brl.fit(path)
    assert (fitted.logged_reward, fitted.reward) == pytest.approx((bids / 600, 1), abs=0.01)


def test_rows_after_an_unknown_outcome_are_kept():
    log = {"episode": [1] * 3 + [2] * 3, "step": [0, 1, 2] * 2, "reward": [1, None, 1, 1, 1, 1]}
    log = pd.DataFrame(log | {"state": "a", "action": "x", "terminated": False})
    log = brl.read_log(log.assign(outcome_unknown=log.reward.isna(), truncated=log.reward.isna()))
    assert (len(log), log.episodes, brl.fit(log).logged_reward) == (5, 2, pytest.approx(3))


def auctions(seed, episodes=4000, horizon=1):
    """A bid is won half of the time, and then costs 2 and earns 2 on average. Most wins cannot be traced."""
    rng, rows = np.random.default_rng(seed), episodes * horizon
    is_bid = rng.random(rows) < 0.5
    is_won = is_bid & (rng.random(rows) < 0.5)
    is_unknown = is_won & (rng.random(rows) < 0.7)
    reward = np.where(is_unknown, np.nan, is_won * rng.normal(2, 1, rows))
    log = {"step": np.arange(rows) % horizon, "state": "all", "action": np.where(is_bid, "bid", "skip")}
    return pd.DataFrame(log | {"reward": reward, "cost": 2 * is_won, "outcome_unknown": is_unknown})


@pytest.mark.parametrize("horizon", [1, 4])
def test_rewards_that_go_missing_where_money_was_spent_hide_neither_the_cost_nor_the_gain(horizon):
    log = brl.read_log(table := auctions(0, horizon=horizon), randomized=True)
    always = brl.evaluate(log, lambda step, state: "bid")
    assert (always.reward, *always.costs) == pytest.approx((horizon, horizon), rel=0.08)
    assert f"Rows whose reward is unknown: {table.outcome_unknown.sum():,}." in " ".join(always.notes)
    policy = brl.fit(log, cost_limit=0.3 * horizon).policy
    assert 0.27 < policy.probabilities()[:, 0, list(policy.actions).index("bid")].mean() < 0.31


def test_intervals_count_only_the_rewards_that_are_known():
    """With one action, the standard error is that of the mean of the 200 known rewards."""
    reward = np.where(np.arange(2000) % 10, np.nan, np.random.default_rng(0).normal(size=2000))
    log = {"state": [0] * 2000, "action": [0] * 2000, "reward": reward, "outcome_unknown": np.isnan(reward)}
    estimate = brl.evaluate(log, lambda step, state: 0)
    assert estimate.reward == pytest.approx(np.nanmean(reward), abs=0.01)
    assert 0.95 < np.ptp(estimate.reward_interval) / (2 * 1.96 * np.nanstd(reward) / 200**0.5) < 1.5


@pytest.mark.parametrize("kind", ["state", "features"])
def test_rewards_that_go_missing_in_one_state_are_not_taken_from_another(kind):
    """A mail earns 1 on a desktop and loses 1 on a phone, where four in five rewards are unknown."""
    rng = np.random.default_rng(0)
    is_phone, is_mailed = rng.random((2, 3000)) < 0.5
    is_unknown = is_phone & (rng.random(3000) < 0.8)
    reward = np.where(is_unknown, np.nan, is_mailed * np.where(is_phone, -1, 1) + rng.normal(0, 0.3, 3000))
    table = {"device": np.where(is_phone, "phone", "desktop"), "action": is_mailed, "reward": reward}
    log = brl.read_log(table | {"outcome_unknown": is_unknown}, randomized=True, **{kind: "device"})
    assert brl.evaluate(log, lambda step, state: True).reward == pytest.approx(0, abs=0.07)
    assert brl.fit(log).reward == pytest.approx(0.5, abs=0.07)


def test_an_action_whose_paid_rows_all_lack_a_reward_is_refused():
    table = auctions(0, 400)
    with pytest.raises(brl.InputError, match=r"row \d+: no reward is known .* 'bid' cost something"):
        brl.fit(table.assign(outcome_unknown=table.cost > 0))


BIDS = brl.Spec(["all"], ["skip", "bid"], 1, (-3, 7), max_cost=4, action_max_costs=[0, 4])


def test_a_warm_start_weighs_the_known_rewards_as_live_learning_does():
    """A bid costs 1 on average. Its rows with a known reward alone would put that at 0.46."""
    policy = brl.Agent(BIDS, 10**6, cost_limit=0.3, warm_start=auctions(0)).policy
    assert policy.probabilities()[0, 0, 1] == pytest.approx(0.3, abs=0.04)


def test_a_learner_that_needs_rewards_says_which_rows_it_leaves_out(caplog):
    table = auctions(0, 400)
    agent = brl.Agent(BIDS, 100, budget=400, warm_start=table, algorithm="paced-q")
    assert f"leaves out {table.outcome_unknown.sum()} rows whose reward is unknown" in caplog.text
    assert agent.act("all") == "bid"


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_export_after_each_kind_of_correction_gives_the_true_means(suffix, tmp_path, caplog):
    """In the end, every call earns 1 and costs 2."""
    spec = brl.Spec(["new", "old"], ["call"], 2, (0, 5), max_cost=9)
    with brl.Agent(
        spec, 100, budget=1e4, journal=tmp_path / "journal", feedback_window=timedelta(1)
    ) as agent:
        for key in range(60):
            agent.act("new", episode=key, max_costs=[3])
            agent.observe(None if key % 6 == 0 else 1, 2, "old", episode=key)
            agent.act("old", episode=key)
            if key % 6 == 1:
                agent.abandon(episode=key)
                continue
            agent.observe(
                {2: None, 3: None, 4: 5}.get(key % 6, 1),
                7 if key % 6 == 4 else 2,
                "old",
                False,
                True,
                episode=key,
            )
            if key % 6 == 3:
                agent.credit(1, episode=key)
            elif key % 6 == 4:
                agent.amend(key, reward=1, cost=2)
            elif key % 6 == 5:
                agent.erase(key)
        agent.export_log(path := tmp_path / f"log{suffix}")
    log = brl.read_log(path)
    assert (len(log), log.episodes) == (110, 60)
    for estimate in (brl.fit(log), brl.evaluate(path, lambda step, state: "call")):
        assert (estimate.reward, estimate.logged_reward, *estimate.costs) == pytest.approx((2, 2, 4))
        assert "left out with their costs: 10." in (notes := " ".join(estimate.notes))
        assert "Rows whose reward is unknown: 20." in notes
    brl.Agent(spec, 10, budget=100, warm_start=path)
    assert "leaves out 10 rows whose outcome is unknown" in caplog.text


@pytest.mark.slow
def test_an_export_with_features_after_erasures_expiries_and_unknown_rewards(tmp_path, caplog):
    """A mail costs 1, and earns 2 from the old and −1 from the young. Only its readers ask to be erased."""
    spec = brl.Spec(brl.Features({"age": float}), ["skip", "mail"], 1, (-1, 2), 3, action_max_costs=[0, 3])
    rng, now, erased, expired = np.random.default_rng(0), [datetime(2030, 1, 1, tzinfo=UTC)], 0, 0
    options = {
        "journal": tmp_path / "journal",
        "feedback_window": timedelta(seconds=5),
        "clock": lambda: now[0],
        "seed": 0,
    }
    with brl.Agent(spec, 900, budget=900, **options) as agent:
        for key, age in enumerate(rng.choice([20.0, 60.0], 900)):
            now[0] += timedelta(seconds=1)
            mask = [key % 2, 1 - key % 2] if key < 100 else None  # so that the log shows both actions
            is_mailed = agent.act({"age": age}, mask, key, max_costs=[0, 1]) == "mail"
            if key % 20 == 7 and key < 880:
                expired += 1
                continue
            reward = None if key % 5 == 0 else is_mailed * (2 if age > 40 else -1)
            agent.observe(reward, 1 * is_mailed, None, episode=key)
            if is_mailed and key % 4 == 0:
                agent.erase(key)
                erased += 1
        agent.export_log(path := tmp_path / "log.csv")
    log = brl.read_log(path)
    assert len(log) == 900 - erased - expired
    rule = brl.evaluate(log, lambda step, state: "mail" if state["age"] > 40 else "skip")
    assert rule.reward == pytest.approx(2 * rule.costs[0], abs=0.1)
    assert f"erased, which are left out with their costs: {erased}." in " ".join(rule.notes)
    assert "action was masked" in " ".join(rule.notes)
    for policy in (brl.fit(log).policy, brl.Agent(spec, 900, budget=900, warm_start=path).policy):
        assert [policy.act(0, {"age": age}) for age in (20, 60)] == ["skip", "mail"]
    assert f"leaves out {erased + expired} rows" in caplog.text
