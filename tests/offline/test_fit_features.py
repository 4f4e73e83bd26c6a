"""The policy that `fit` finds over features."""

import numpy as np
import pandas as pd
import pytest
from logged import covers, treated_share
from scipy.special import softmax

import budgetrl as brl


def customers(size, rng):
    """Their features, the practice's (N, 3) chances of the offers a, b and c, and those offers' means."""
    table = {"x": (x := rng.normal(size=size)), "y": (y := rng.normal(size=size))}
    table["site"] = rng.choice(["north", "south"], size)
    means = np.column_stack([1 + y / 4, 1 + x, 1.5 + np.tanh(y) * (table["site"] == "north")])
    return table, softmax(np.outer(x + y, [0.5, 0, -0.5]), axis=1), means


@pytest.fixture(scope="module")
def fitted():
    """The offers cost 0, 1 and 2."""
    rng = np.random.default_rng(0)
    table, chances, means = customers(3000, rng)
    taken = rng.multinomial(1, chances).argmax(axis=1)
    table |= {"action": np.array([*"abc"])[taken], "reward": rng.normal(means[np.arange(3000), taken])}
    log = brl.read_log(table, features=["x", "y", "site"], cost={"a": 0, "b": 1, "c": 2})
    return brl.fit(log, cost_limit=0.8)


def test_it_targets_and_knows_what_it_earns(fitted):
    table, chances, means = customers(20_000, np.random.default_rng(1))
    taken = np.searchsorted([*"abc"], fitted.policy.assign(table, rng=0, budget=np.inf))
    reward, practice = means[np.arange(20_000), taken].mean(), (chances * means).sum(axis=1).mean()
    assert fitted.verdict == "apparent"
    assert taken.mean() <= 1.02 * 0.8
    assert reward > 1.25 * practice
    assert covers(fitted.reward_interval, reward)
    assert covers(fitted.gain_interval, reward - practice)


def test_the_policy_is_saved_whole_and_takes_a_mask(fitted, tmp_path):
    policy, table = fitted.policy, customers(300, np.random.default_rng(1))[0]
    policy.save(tmp_path / "policy.zip")
    assert brl.Policy.load(tmp_path / "policy.zip").assign(table, rng=0) == policy.assign(table, rng=0)
    assert set(policy.assign(table, mask=[action in "ab" for action in policy.actions])) == {"a", "b"}


@pytest.mark.slow
def test_with_features_and_no_evidence_the_policy_mostly_stays_with_the_practice():
    """The practice would score 0.9 here, and a policy that followed the noise 0.5."""

    def agreement(seed):
        rng = np.random.default_rng(seed)
        x = rng.random(1000)
        action = rng.random(1000) < np.where(x > 0.5, 0.9, 0.1)
        log = {"x": x, "action": action, "reward": rng.normal(size=1000)}
        return np.mean(
            np.array(brl.fit(brl.read_log(log, features="x")).policy.assign(log, rng=0)) == (x > 0.5)
        )

    assert np.mean([*map(agreement, range(8))]) > 0.65


@pytest.mark.parametrize(("time_varying", "floor"), [(False, 1.25), (True, 0.9)])
def test_with_features_it_plans_ahead_from_an_id_and_a_time(time_varying, floor):
    """Filling adds 0.3 to a level that earns at each later step. So one fill can earn 0.9 in four steps."""
    rng = np.random.default_rng(0)
    fills = rng.random((200, 4)) < 0.4
    level = 0.3 * (fills.cumsum(axis=1) - fills) + rng.uniform(0, 0.2, (200, 1))
    table = {"tank": np.arange(800) // 4, "day": np.tile([3, 10, 17, 24], 200), "level": level.ravel()}
    table |= {
        "did": np.where(fills, "fill", "wait").ravel(),
        "gave": level.ravel() + rng.normal(0, 0.05, 800),
    }
    columns = {
        "episode": "tank",
        "time": "day",
        "action": "did",
        "reward": "gave",
        "cost": {"fill": 1, "wait": 0},
    }
    log = brl.read_log(pd.DataFrame(table).sample(frac=1, random_state=0), features=["level"], **columns)
    fitted = brl.fit(log, cost_limit=1, time_varying=time_varying)
    level, earned = rng.uniform(0, 0.2, 2000), 0
    for step in range(4):
        fills = np.array(fitted.policy.assign({"level": level, "step": [step] * 2000}, rng)) == "fill"
        level, earned = level + 0.3 * fills, earned + level.mean()
    assert covers(fitted.reward_interval, earned)
    assert earned > floor


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "share"), [(900, 0.1), (400, 0.1), (20_000, 0.002)])
def test_a_noise_feature_does_not_hide_the_gain_of_a_small_arm(rows, share):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=rows), "action": 1 * (rng.random(rows) < share)}
    table["reward"] = 4 * table["action"] + rng.normal(size=rows)
    fitted = brl.fit(brl.read_log(table, features=["x"]))
    assert treated_share(fitted.policy, table) == 1
    assert covers(fitted.gain_interval, 4 * (1 - table["action"].mean()))
    assert np.ptp(fitted.gain_interval) < 2


def test_where_an_action_was_never_logged_it_is_taken_only_as_far_as_a_gain_is_left_at_worst():
    """Those above an edge were never treated. Treating earns 3 below it, and may lose above."""
    rng = np.random.default_rng(0)
    for edge, goes_there in ((1.3, True), (-0.8, False)):
        table = {"x": (x := rng.normal(size=3000)), "action": 1 * ((x < edge) & (rng.random(3000) < 0.4))}
        table["reward"] = 3 * table["action"] + rng.normal(size=3000)
        fitted = brl.fit(brl.read_log(table, features=["x"]))
        taken = np.array(fitted.policy.assign(table, rng=0))
        assert (fitted.verdict, taken[x < edge].mean() > 0.99) == ("apparent", True)
        assert taken[x > edge].mean() > 0.95 if goes_there else taken[x > edge].mean() < 0.2
        for effect_there in (3, -1):
            true = ((taken - table["action"]) * np.where(x < edge, 3, effect_there)).mean()
            assert covers(fitted.gain_interval, true)


@pytest.mark.slow
def test_on_small_trials_with_many_features_it_earns_nearly_as_much_as_ridge_regressions():
    """Each action's ridge regression is told the best penalty: the noise ÷ the variance of a weight."""
    shares, names = [], [f"x{j}" for j in range(50)]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        base, effect = rng.normal(size=50) / 50**0.5, (np.arange(50) < 5) / 5**0.5
        x, others, action = rng.normal(size=(500, 50)), rng.normal(size=(3000, 50)), rng.integers(2, size=500)
        reward = x @ base + action * (x @ effect) + rng.normal(size=500)
        table = dict(zip(names, x.T, strict=True)) | {"action": action, "reward": reward}
        policy = brl.fit(brl.read_log(table, features=names, randomized=True)).policy
        ours = np.array(policy.assign(dict(zip(names, others.T, strict=True)), rng), int)
        untreated, treated = (
            np.linalg.solve(x[own].T @ x[own] + penalty * np.eye(50), x[own].T @ reward[own])
            for own, penalty in ((action == 0, 50), (action == 1, 25))
        )
        effects = others @ effect
        choices = np.array([ours, others @ (treated - untreated) > 0])
        shares.append((2 * choices - 1) @ effects / abs(effects).sum())
    ours, theirs = np.mean(shares, axis=0)
    assert ours > theirs - 0.05
