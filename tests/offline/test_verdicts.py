"""A verdict claims only what the log can support: randomisation, overlap and a fair rival."""

import re

import numpy as np
import pytest
from helpers import sample_log, uniform
from logged import covers, one_step, steady, treated_share

import budgetrl as brl


def test_a_logger_that_left_other_actions_no_chance_is_named_as_an_assumption():
    log = one_step(action=np.arange(100) // 50, reward=np.arange(100) / 100, probability=np.ones(100))
    fitted = brl.fit(log)
    assert fitted.verdict == "apparent"
    assert "left the others next to none in 100%" in fitted.notes[-1]


@pytest.mark.parametrize("states", [{"state": "shop"}, {"features": ["shop"]}])
def test_logged_probabilities_undo_a_good_season(states):
    rng = np.random.default_rng(0)
    is_good = np.arange(4000) < 2000
    chance = np.where(is_good, 0.1, 0.9)
    better = rng.random(4000) < chance
    log = {"shop": ["a"] * 4000, "action": np.where(better, "better", "worse")}
    log["reward"] = rng.random(4000) < 0.1 + 0.4 * is_good + 0.15 * better
    state = "a" if "state" in states else {"shop": "a"}
    assert brl.fit(brl.read_log(log, **states)).policy.act(0, state) == "worse"
    fitted = brl.fit(brl.read_log(log | {"propensity": np.where(better, chance, 1 - chance)}, **states))
    assert (fitted.policy.act(0, state), fitted.verdict) == ("better", "proven")
    assert covers(fitted.reward_interval, 0.45)


def test_one_episode_is_no_evidence():
    fitted = brl.fit({**steady([20]), "reward": np.arange(20) % 2})
    assert (fitted.verdict, fitted.reward_interval) == ("cannot be judged", (0, 20))


@pytest.mark.parametrize("states", [{"action": "action"}, {"features": ["x"]}])
def test_without_probabilities_a_gain_is_only_apparent(states):
    """A discount that does nothing but cost 1 goes mostly to the keen, who spend 5 more."""
    rng = np.random.default_rng(0)
    is_keen = rng.random(4000) < 0.5
    chance = np.where(is_keen, 0.8, 0.2)
    action = 1 * (rng.random(4000) < chance)
    table = {"x": rng.random(4000), "action": action, "reward": 5 * is_keen - action + rng.normal(size=4000)}
    fitted = brl.fit(brl.read_log(table, **states))
    assert fitted.verdict == "apparent"
    assert re.search(
        "(?s)apparent.* hidden cause would erase it if it explained about 3.%", fitted._repr_html_()
    )

    # The robustness value of a regression's coefficient solves RV² ÷ (1 − RV) = r² ÷ (1 − r²).
    strength, explained = fitted.robustness_value, np.corrcoef(action, table["reward"])[0, 1] ** 2
    assert 0.8 < strength**2 / (1 - strength) / (explained / (1 - explained)) <= 1

    known = brl.fit(brl.read_log(table | {"probability": np.where(action, chance, 1 - chance)}, **states))
    assert (treated_share(known.policy, table | {"state": ["all"] * 4000}), known.verdict) == (0, "proven")
    assert known.robustness_value is None


def test_a_trial_that_is_said_to_be_randomised_can_prove_a_gain():
    table = {"action": [0, 1] * 50, "reward": [1, 3] * 50}
    verdicts = [
        brl.fit(brl.read_log(table, action="action", randomized=each)).verdict for each in (False, True)
    ]
    assert verdicts == ["apparent", "proven"]


RULES = {
    "threshold": lambda x, y, z: x > 0,
    "two thresholds": lambda x, y, z: (x > -0.5) & (y > 0),
    "score": lambda x, y, z: x + y - z > 0.3,
}


@pytest.mark.parametrize("logged", [{}, {"probability": np.ones(2000)}])
@pytest.mark.parametrize("rule", RULES)
def test_where_features_fix_the_action_the_practice_is_kept_and_nothing_is_claimed(rule, logged, tmp_path):
    """Treating loses 0.5, but the outcome jumps by 2 just where the practice treats."""
    rng = np.random.default_rng(0)
    old, new = (dict(zip("xyz", rng.normal(size=(3, 2000)), strict=True)) for _ in range(2))
    action = 1 * RULES[rule](**old)
    table = old | logged | {"action": action, "reward": 1.5 * action + rng.normal(size=2000)}
    fitted = brl.fit(log := brl.read_log(table, features=[*"xyz"]))
    assert (fitted.verdict, brl.evaluate(log, lambda *_: 1).verdict) == ("cannot be judged",) * 2
    fitted.policy.save(tmp_path / "policy.zip")
    taken = np.array(brl.Policy.load(tmp_path / "policy.zip").assign(new, rng=0), int)
    assert np.mean(taken == RULES[rule](**new)) > 0.98


def test_where_listed_states_fix_the_action_nothing_is_claimed():
    state = np.arange(200) % 2
    fitted = brl.fit({"state": state, "action": state, "reward": state + np.arange(200) / 200})
    assert (fitted.verdict, fitted.policy.act(0, 0), fitted.policy.act(0, 1)) == ("cannot be judged", 0, 1)


def test_a_gain_is_taken_and_proven_just_where_the_log_has_overlap():
    """The shop's customers under 0 were never treated. Treating earns 1."""
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=3000), "channel": rng.choice(["shop", "web", "phone"], 3000)}
    is_open = (table["x"] > 0) | (table["channel"] != "shop")
    table |= {"action": 1 * (is_open & (rng.random(3000) < 0.5)), "probability": np.where(is_open, 0.5, 1)}
    table["reward"] = table["action"] + 3 * is_open + rng.normal(size=3000)
    fitted = brl.fit(brl.read_log(table, features=["x", "channel"]))
    assert np.mean(np.array(fitted.policy.assign(table, rng=0), int) == is_open) > 0.99
    assert fitted.verdict == "proven"
    assert covers(fitted.gain_interval, is_open.mean() / 2)


@pytest.mark.parametrize("states", [{"state": "x"}, {"features": ["x"]}])
@pytest.mark.parametrize("share", [0.05, 0.5])
def test_unknown_outcomes_neither_hide_a_late_column_nor_pass_for_one(states, share):
    rng = np.random.default_rng(0)
    mail, x = 1 * (rng.random((2, 4000)) < [[share], [0.5]])
    table = {"x": x, "action": mail, "reward": rng.normal(size=4000), "outcome_unknown": mail * x == 1}
    assert brl.fit(brl.read_log(table, randomized=True, **states)).verdict != "proven"
    table |= {"x": mail * x, "outcome_unknown": rng.random(4000) < 0.02}
    with pytest.raises(brl.InputError, match="predicts the action"):
        brl.fit(brl.read_log(table, randomized=True, **states))


@pytest.mark.slow
@pytest.mark.parametrize("states", [{"state": "x"}, {"features": ["x"]}])
def test_outcomes_that_plainly_go_by_the_step_are_modelled_so(states):
    """A call earns 3 at the last of three steps, where most calls were made, and loses 1 before."""
    rng, step = np.random.default_rng(0), np.tile([0, 1, 2], 500)
    chance = np.where(step == 2, 0.8, 0.2)
    call = 1 * (rng.random(1500) < chance)
    table = {"step": step, "x": rng.integers(2, size=1500), "action": call}
    table["reward"] = rng.normal(call * np.where(step == 2, 3, -1))
    log = brl.read_log(table | {"probability": np.where(call, chance, 1 - chance)}, **states)
    fitted, always = brl.fit(log), brl.evaluate(log, lambda *_: 1)
    assert fitted.policy.assign({"x": [0, 0, 0], "step": [0, 1, 2]}, rng=0) == [0, 0, 1]
    assert covers(fitted.reward_interval, 3)
    assert covers(always.gain_interval, -1)
    assert always.gain < 0
    assert "depend on the step" in " ".join(always.notes)


@pytest.mark.parametrize("claim", [{"randomized": True}, {"probability": "p"}])
@pytest.mark.parametrize(
    "columns", [{"features": ["x", "opened"]}, {"features": ["copy", "x"]}, {"state": "opened"}]
)
def test_a_column_that_was_recorded_after_a_random_action_is_refused(claim, columns):
    rng = np.random.default_rng(0)
    mail, is_keen = rng.integers(2, size=(2, 2000))
    table = {"x": rng.random(2000), "opened": mail * is_keen, "copy": mail, "p": np.full(2000, 0.5)}
    log = brl.read_log(
        table | {"action": mail, "reward": 3 * is_keen + rng.normal(size=2000)}, **claim, **columns
    )
    for work in (brl.fit, lambda log: brl.evaluate(log, lambda *_: 1)):
        with pytest.raises(brl.InputError, match=r"'(opened|copy)'\)? predicts the action.* leave it out"):
            work(log)


@pytest.mark.slow
@pytest.mark.parametrize("states", [{"state": "x"}, {"features": ["x"]}])
@pytest.mark.parametrize(("chances", "logged"), [([0.1, 0.9], [0.1, 0.9]), ([0.49, 0.51], [0.5, 0.5])])
def test_chances_that_go_by_the_state_or_are_slightly_off_are_not_refused(states, chances, logged):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=20_000)
    action, told = 1 * (rng.random(20_000) < np.take(chances, x)), np.take(logged, x)
    table = {"x": x, "action": action, "reward": action, "probability": np.where(action, told, 1 - told)}
    assert brl.fit(brl.read_log(table, **states)).verdict == "proven"


@pytest.mark.parametrize("states", [{"state": "x"}, {"features": ["x"]}])
def test_a_sure_loss_is_called_one_and_is_also_compared_at_equal_cost(states):
    """Treating earns 3 in a fifth of the cases and 1 in the rest, or 1.4 blindly. The practice treats 80%."""
    rng = np.random.default_rng(0)
    x, action = 1 * (rng.random((2, 6000)) < [[0.2], [0.8]])
    table = {"x": x, "action": action, "cost": action, "reward": action * (1 + 2 * x) + rng.normal(size=6000)}
    fitted = brl.fit(brl.read_log(table, randomized=True, **states), cost_limit=0.1)
    assert fitted.verdict == "loss"
    assert covers(fitted.gain_interval, 3 * fitted.costs[0] - 1.12)
    assert covers(fitted.gain_over_blind_interval, (3 - 1.4) * fitted.costs[0])
    assert np.ptp(fitted.gain_over_blind_interval) < 0.06
    assert re.search(
        "(?s)makes a loss.* ignores the state, at equal cost, the gain is 0.1", fitted._repr_html_()
    )


def test_over_several_steps_the_rival_that_ignores_the_state_is_scored_in_full():
    problem = brl.problems.load("random", states=6, actions=2, horizon=4, seed=2)
    best = brl.solve(problem)
    estimate = brl.evaluate(sample_log(problem, uniform(problem), 3000, 1), best.policy)
    blind = [brl.evaluate(problem, np.tile([p, 1 - p], (6, 1))) for p in np.linspace(0, 1, 11)]
    rival = max(each.reward for each in blind if each.costs[0] <= best.costs[0])
    assert covers(estimate.gain_over_blind_interval, best.reward - rival)
    assert estimate.gain_over_blind_interval[0] > 0
