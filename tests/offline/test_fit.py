"""The policy that `fit` finds for listed states: what the log supports, and the limit."""

import numpy as np
import pandas as pd
import pytest
from helpers import arms, sample_log, uniform
from logged import covers, one_step

import budgetrl as brl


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
    usual, rare = brl.fit(log, 1, min_visits=2).policy.probabilities()[0, 0]
    assert rare > usual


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


def test_accidents_that_some_treatments_were_spared_still_count():
    action, kept = np.arange(550) // 50, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        reward, cost = ((rng.random(550) < rate) & (action > 0) for rate in (0.5, 0.02))
        fitted = brl.fit(one_step(action=action, reward=reward, cost=cost), cost_limit=0.005)
        true = 0.02 * fitted.policy.probabilities()[0, 0, 1:].sum()
        kept.append([true <= 0.00525, covers(fitted.cost_intervals[0], true), true > 0])
    assert (np.mean(kept, axis=0) >= [0.9, 0.9, 0.5]).all()


def test_where_every_treatment_has_accidents_no_limit_is_promised_that_cannot_be_kept():
    def answer(seed):
        reward, cost = np.random.default_rng(seed).random((2, 500)) < [[0.5], [0.02]]
        try:
            fitted = brl.fit(
                one_step(action=np.arange(500) // 50, reward=reward, cost=cost), cost_limit=0.005
            )
        except brl.Infeasible:
            return "refused"
        return "warned" if any("cannot assure the limit" in note for note in fitted.notes) else "promised"

    assert {*map(answer, range(10))} <= {"refused", "warned"}


def test_a_cheap_action_that_each_state_logged_once_is_not_lost_to_the_folds():
    action = 1 * (np.arange(440) % 11 > 0)
    fitted = brl.fit(
        one_step(state=np.arange(440) // 11, action=action, reward=action, cost=action), 1, 0.1, min_visits=1
    )
    assert 0.05 < fitted.policy.probabilities()[0, :, 1].mean() <= 0.1 + 1e-9


@pytest.mark.parametrize("mails", [2, 12])
def test_a_seldom_logged_cheap_action_keeps_a_limit_feasible(mails):
    action = np.array([0] * 10 + [1] * (10 + mails) + [0])
    log = one_step(state=["A"] * 20 + ["B"] * (mails + 1), action=action, reward=action, cost=action)
    mailing = brl.fit(log, cost_limit=0.1).policy.probabilities()[0, :, 1]
    assert mailing @ [20, mails + 1] / len(action) <= 0.1 + 1e-9


def test_an_action_that_is_rare_in_every_state_keeps_its_logged_share():
    """Replacing, in 3% of all steps, resets an age that costs reward. Never replacing would be far worse."""
    rng, age, parts = np.random.default_rng(0), np.zeros(60, int), []
    for step in range(60):
        replaces = rng.random(60) < 0.03
        parts.append(
            {"episode": range(60), "step": step, "state": age, "action": 1 * replaces, "reward": -age}
        )
        age = (age + 1) * ~replaces
    fitted = brl.fit(pd.concat(map(pd.DataFrame, parts)), min_visits=20)
    assert fitted.actions[1][1] == pytest.approx(fitted.actions[1][2], rel=0.2)
