"""Logs whose requests describe their actions."""

import json

import numpy as np
import pytest
from helpers import learner_of

import budgetrl as brl

ITEM = brl.Features({"size": float, "kind": ["a", "b"]})


def trial(rows, seed=0):
    """Three new items and nothing, drawn alike. An item costs 1 and earns its size, which is uniform."""
    rng = np.random.default_rng(seed)
    sizes, taken = np.pad(rng.random((rows, 3)), [(0, 0), (0, 1)]), rng.integers(4, size=rows)
    offers = [
        {f"{row}-{k}": {"size": own[k]} for k in range(3)} | {"none": None}
        for row, own in enumerate(sizes.tolist())
    ]
    return {
        "state": ["all"] * rows,
        "action": [list(each)[k] for each, k in zip(offers, taken, strict=True)],
        "reward": sizes[np.arange(rows), taken] + rng.normal(0, 0.1, rows) * (taken < 3),
        "cost": 1.0 * (taken < 3),
        "candidates": [*map(json.dumps, offers)],
        "max_costs": ["[1, 1, 1, 0]"] * rows,
    }


@pytest.mark.slow
def test_fit_and_evaluate_reach_the_closed_forms(tmp_path):
    """The largest of three sizes has the mean 3/4, and its upper half sums to 3/4·(1 − 2^(−4/3))."""
    log, other = (brl.read_log(trial(3000, seed), randomized=True) for seed in range(2))
    largest = brl.evaluate(
        log, lambda _, __, offers: max(offers, key=lambda key: (offers[key] or {}).get("size", 0))
    )
    assert (largest.reward, *largest.costs) == pytest.approx((0.75, 1), abs=0.015)
    assert largest.reward_interval[0] < 0.75 < largest.reward_interval[1]

    fitted, best = brl.fit(log, cost_limit=0.5), 0.75 * (1 - 2 ** (-4 / 3))
    fitted.write_report(tmp_path / "report.html"), fitted.policy.save(tmp_path / "policy.zip")
    policy = brl.Policy.load(tmp_path / "policy.zip")
    for figures in (fitted, brl.evaluate(other, policy)):
        assert (figures.reward, *figures.costs) == pytest.approx((best - 0.015, 0.485), abs=0.025)
    offers = {"small": {"size": 0.1}, "large": {"size": 0.95}, "none": None}
    assert policy.act(0, "all", actions=offers, max_costs=[1, 1, 0]) == "large"


@pytest.mark.slow
def test_a_policy_that_the_log_never_followed_cannot_be_judged():
    table = trial(600)
    table["action"], table["probability"] = ["none"] * 600, [1.0] * 600
    estimate = brl.evaluate(table, lambda _, __, offers: next(iter(offers)))
    assert estimate.verdict == "cannot be judged"


@pytest.mark.parametrize("file", ["log.csv", "log.parquet"])
@pytest.mark.parametrize("actions", [ITEM, [3, 1, 2]])
def test_an_exported_log_holds_all_that_its_requests_said(tmp_path, actions, file):
    spec = brl.Spec(brl.Features({"x": float}), actions, 1, (0, 9), {"money": 2, "time": 1})
    offers = {"actions": {7: {"size": 1.5, "kind": "b"}, ("a", 1): None, "=c": {"size": None, "kind": "a"}}}
    with brl.Agent(spec, 6, budget={"money": 20}, journal=tmp_path / "journal") as agent:
        for reward in range(6):
            said = (
                {"expected_rewards": [reward, 1, 2], "expected_costs": {"time": [0.1, 0.2, 0.3]}}
                if reward
                else {}
            )
            bounds, mask = (
                {"money": [1, 2, 1.5], "time": [1, 1, 1]} if reward else None,
                np.arange(3) == reward % 3,
            )
            agent.act({"x": reward}, mask, max_costs=bounds, **said, **(offers if actions is ITEM else {}))
            agent.observe(reward, [1, 0.5], None)
        agent.export_log(tmp_path / file)
    warmed = brl.Agent(spec, 6, budget={"money": 20}, warm_start=tmp_path / file)
    live, read = (learner_of(each).samples.since(0)[0] for each in (agent, warmed))
    read = read.take(read.payoffs[:, 0].argsort())
    for name in ("features", "action", "payoffs", "action_features"):
        np.testing.assert_array_equal(getattr(read, name), getattr(live, name))


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("candidates", "{broken", "row 2: candidates must be JSON"),
        ("candidates", "3", "row 2: candidates must be an object"),
        ("action", "other", "row 2: the action 'other' is not among those on offer"),
        ("max_costs", "[1]", "row 2: max_costs must have a number of 0 or more for each action"),
    ],
)
def test_a_bad_request_is_named(column, cell, message):
    table = trial(5)
    table[column][2] = cell
    with pytest.raises(brl.InputError, match=message):
        brl.read_log(table)


def test_a_log_of_candidates_needs_its_chances():
    with pytest.raises(brl.InputError, match="needs each logged action's `probability`"):
        brl.fit(trial(5))


def test_a_column_named_candidates_may_mean_something_else():
    assert brl.read_log(trial(5) | {"candidates": [3] * 5}).action_features is None


@pytest.mark.slow
def test_doing_nothing_is_known_to_cost_and_earn_nothing():
    estimate = brl.evaluate(brl.read_log(trial(600), randomized=True), lambda *_: "none")
    assert (estimate.reward, *estimate.costs, *estimate.cost_intervals[0]) == (0, 0, 0, 0)
    assert any("'none' can cost nothing" in note for note in estimate.notes)


@pytest.mark.slow
def test_a_warm_start_leaves_out_a_feature_that_the_candidates_no_longer_have(caplog):
    table = trial(40)
    table["candidates"] = [
        each.replace('{"size"', '{"colour": "red", "size"') for each in table["candidates"]
    ]
    spec = brl.Spec(["all"], brl.Features({"size": float}), 1, (-1, 2), 1)
    agent = brl.Agent(spec, 10, budget=5, warm_start=table)
    assert "leaves out what the spec's actions lack: ['colour']" in caplog.text
    assert len(learner_of(agent).samples.since(0)[0].action) == 40


@pytest.mark.slow
def test_predictions_in_other_units_are_pointed_out_once(caplog):
    agent = brl.Agent(brl.Spec(brl.Features({"x": float}), 2, 1, (0, 1), 1), 10, budget=5)
    for key in range(2):
        agent.act({"x": 0}, episode=key, expected_rewards=[20, 80])
    assert caplog.text.count("expected_rewards has 80, far outside reward_range") == 1
