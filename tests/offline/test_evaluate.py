"""A policy of the user's, scored on a log or on a problem."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from coupons import SPEC, gain, serve, visitors
from helpers import ROOT, play, sample_log, uniform
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetrl as brl
from budgetrl.cli import main

PROBLEM = brl.problems.load("random", states=5, actions=3, horizon=4, seed=3)
LOG = sample_log(PROBLEM, uniform(PROBLEM), 2000, 0)


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), time_varying=st.booleans())
def test_an_estimate_is_near_the_exact_answer(seed, time_varying):
    policy = brl.Policy.from_probabilities(np.random.default_rng(seed).dirichlet([0.3] * 3, (4, 5)))
    exact, estimate = brl.evaluate(PROBLEM, policy), brl.evaluate(LOG, policy, time_varying=time_varying)
    assert abs(estimate.reward - exact.reward) < np.ptp(estimate.reward_interval) < 0.1 * exact.reward
    assert abs(estimate.costs - exact.costs) < np.ptp(estimate.cost_intervals) < 0.15 * exact.costs


def test_with_one_state_the_interval_is_the_textbook_one():
    rng = np.random.default_rng(0)
    action, reward = rng.integers(2, size=20_000), rng.normal(size=20_000)
    estimate = brl.evaluate({"state": 0 * action, "action": action, "reward": reward}, lambda *_: 1)
    own = reward[action == 1]
    assert estimate.reward_interval == pytest.approx(
        own.mean() + np.array([-1.96, 1.96]) / len(own) ** 0.5, abs=5e-4
    )
    assert np.ptp(estimate.gain_interval) == pytest.approx(2 * 1.96 / 20_000**0.5, rel=0.03)


def test_a_function_a_table_and_a_saved_policy_score_alike(tmp_path):
    policy = brl.Policy.from_probabilities(np.broadcast_to(np.eye(3)[np.arange(5) % 3], (4, 5, 3)))
    policy.save(tmp_path / "policy.zip"), policy.to_csv(tmp_path / "policy.csv")
    table = pd.DataFrame({"State": range(5), "Action": np.arange(5) % 3})
    forms = [tmp_path / "policy.zip", tmp_path / "policy.csv", table, lambda _, state: {state % 3: 1}]
    for source in (LOG, PROBLEM):
        expected = brl.evaluate(source, policy).reward
        assert [brl.evaluate(source, each).reward for each in forms] == pytest.approx([expected] * 4)


@pytest.mark.parametrize("states", [{"state": "x"}, {"features": ["x"]}])
@pytest.mark.parametrize("action", [1, "unheard of"])
def test_actions_that_the_log_hardly_tried_are_named_and_widen_the_interval(states, action, caplog):
    x, reward = np.arange(1000) % 2, np.random.default_rng(0).random(1000)
    log = brl.read_log({"x": x, "action": x, "reward": reward}, **states)
    estimate = brl.evaluate(log, lambda *_: action)
    assert estimate.verdict == "cannot be judged"
    assert np.ptp(estimate.reward_interval) > 0.45
    assert "hardly tried" in caplog.text
    assert ("'unheard of'" in " ".join(estimate.notes)) == (action != 1)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (lambda *_: {0: 0.5}, {}, "sum to 0.5"),
        (lambda *_, rng=np.random.default_rng(0): rng.integers(2), {}, "chooses at random"),  # noqa: B008
        ({"state": [0, 0], "action": [0, 1]}, {}, "row 0: the probabilities of state 0 sum to 2"),
        ({"state": ["x"], "action": [0]}, {}, "none of the states"),
        (brl.solve(PROBLEM).policy, {"horizon": 9}, "horizon of 4"),
        (np.ones((4, 5, 3)) / 3, {}, "a Policy, a table or a function"),
    ],
)
def test_a_wrong_policy_is_refused(policy, options, message):
    with pytest.raises(brl.InputError, match=message):
        brl.evaluate(LOG, policy, **options)


def test_a_journal_feeds_fit_and_evaluate_unchanged(tmp_path):
    with brl.Agent(PROBLEM.spec, 300, budget=450, journal=tmp_path / "listed") as agent:
        play(agent, PROBLEM, 300)
        agent.export_log(tmp_path / "listed.csv")
    fitted = brl.fit(tmp_path / "listed.csv", cost_limit=1.5)
    for estimate, policy in (
        (fitted, fitted.policy),
        (brl.evaluate(tmp_path / "listed.csv", agent.policy), agent.policy),
    ):
        assert (
            abs(estimate.reward - brl.evaluate(PROBLEM, policy).reward) < np.ptp(estimate.reward_interval) < 1
        )


@pytest.mark.slow
def test_so_does_a_journal_with_features(tmp_path):
    with brl.Agent(SPEC, 400, budget=200, journal=tmp_path / "j") as agent:
        serve(agent, visitors(400))
        agent.export_log(path := tmp_path / "log.csv")
    fitted, new = brl.fit(path, cost_limit=0.5), visitors(2000, seed=1)
    gains = np.array([*map(gain, new)])
    for estimate, policy in ((fitted, fitted.policy), (brl.evaluate(path, agent.policy), agent.policy)):
        true = gains @ np.array(policy.assign(pd.DataFrame(new)), float) / 2 / len(new)
        assert estimate.reward_interval[0] < true < estimate.reward_interval[1] < true + 0.1


def test_the_command_tells_a_log_from_a_problem(tmp_path, capsys):
    model = pd.read_csv(ROOT / "examples" / "machine.csv")
    brl.solve(brl.read_problem(model, 12, "new"), 40).policy.to_csv(tmp_path / "best.csv")

    def result(source, *options):
        assert (
            main(["evaluate", str(ROOT / "examples" / source), "--json", "--out", str(tmp_path), *options])
            == 0
        )
        return json.loads(capsys.readouterr().out)

    policy = "--policy", str(tmp_path / "best.csv")
    assert result("machine.csv", *policy, "--horizon", "12", "--start", "new")["reward"] == pytest.approx(
        1026.70, abs=0.01
    )
    low, high = result("machine_log.csv", *policy)["reward_interval"]
    assert low < 1026.70 < high
    assert "The gain" in (tmp_path / "report.html").read_text()


def coin_tosses(seed, effect=0.0, rows=600):
    rng = np.random.default_rng(seed)
    state, action = rng.integers(0, 30, rows), rng.integers(0, 2, rows)
    return pl.DataFrame({"state": state, "action": action, "reward": rng.normal(effect * action)})


def test_the_log_that_chose_a_policy_cannot_judge_it(tmp_path):
    log, other = coin_tosses(0, 1), coin_tosses(1, 1)
    brl.fit(log).policy.save(tmp_path / "policy.zip")
    verdicts = [
        brl.evaluate(brl.read_log(each, randomized=True), tmp_path / "policy.zip").verdict
        for each in (log, pl.concat([log, other]), other)
    ]
    assert verdicts == ["cannot be judged", "cannot be judged", "proven"]


@pytest.mark.parametrize(
    ("title", "randomized", "verdict"),
    [
        ("probability", False, "proven"),
        ("propensity_score", False, "apparent"),
        ("propensity_score", True, "proven"),
    ],
)
def test_a_propensity_score_alone_proves_nothing(title, randomized, verdict):
    log = coin_tosses(0, 1).with_columns((0.49 + pl.col("state") / 1500).alias(title))
    assert (
        brl.evaluate(
            brl.read_log(log, probability=title, randomized=randomized), lambda step, state: 1
        ).verdict
        == verdict
    )


def test_a_rule_that_compares_a_files_states_with_numbers_is_refused(tmp_path):
    coin_tosses(0).write_csv(path := tmp_path / "log.csv")
    with pytest.raises(brl.InputError, match=r"use int\(state\)"):
        brl.evaluate(path, lambda step, state: "1" if state == 1 else "0")
    assert brl.evaluate(path, lambda step, state: "1").actions[1][1] == pytest.approx(1)
