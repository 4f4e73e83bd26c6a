"""The gain over the rule, beside the truth of a world with known means."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import Clock
from shops import GOOD, SPEC, launched, play

import budgetrl as brl


def test_the_interval_holds_the_true_gain_at_every_look_and_proves_it():
    agent, gains = brl.Agent(SPEC, 4000, budget=2000, holdout=0.2), []
    for first in range(0, 4000, 100):
        gains.extend(play(agent, range(first, first + 100)))
        low, high = (gain := agent.status()["gain"])["interval"]
        assert low <= np.mean(gains) <= high
    assert (gain["verdict"], gain["against"]) == ("proven", "baseline")
    assert high - low < 0.09
    assert gain["costs"]["cost"] == pytest.approx(agent.spent[0] / 4000)


@pytest.mark.slow
def test_a_loose_reward_range_does_not_widen_the_interval():
    widths = []
    for top in (1, 1000):
        spec = brl.Spec(brl.Features({"x": float}), 2, 1, (0, top), 1, action_max_costs=[0, 1])
        agent = brl.Agent(spec, 2000, budget=1000, holdout=0.3)
        for x, luck in np.random.default_rng(0).random((2000, 2)).tolist():
            action = agent.act({"x": x}, baseline=0)
            agent.observe(luck < 0.3 + 0.5 * x * action, action, None)
        widths.append(np.ptp(agent.status()["gain"]["interval"]))
    assert widths[1] < 1.5 * widths[0]


def test_a_learner_that_must_do_harm_is_shown_to_lose():
    agent = brl.Agent(SPEC, 2000, budget=2000, quota=1500, holdout=0.2)
    gains = play(agent, range(2000), lambda request: GOOD * [1, 0.1])
    assert agent.status()["gain"]["verdict"] == "loss"
    assert agent.status()["gain"]["reward"] == pytest.approx(gains.mean(), abs=0.06)


def test_with_no_rule_the_gain_is_over_the_best_blind_policy_and_only_apparent(caplog):
    """At 0.5 per episode, a blind policy earns 0.525, and the best one 0.7."""
    agent = brl.Agent(SPEC, 4000, budget=2000)
    earned = 0.5 + play(agent, range(4000)).mean()
    assert caplog.text.count("never takes it") == 1
    gain = agent.status()["gain"]
    assert gain["interval"][0] < earned - (0.5 + 0.05 * agent.spent[0] / 4000) < gain["interval"][1]
    assert gain["verdict"] in ("apparent", "unproven")
    assert "ignores the state" in gain["against"]


def test_a_key_stays_on_its_side_of_the_holdout(tmp_path):
    with brl.Agent(SPEC, 3000, budget=3000, quota=3000, holdout=0.3, journal=tmp_path / "j") as agent:
        for _ in range(2):
            play(agent, range(300))
        agent.export_log(tmp_path / "log.csv")
    sides = pl.read_csv(tmp_path / "log.csv")["chosen_by"].to_list()
    assert sides[:300] == sides[300:]
    assert sides.count("rule") == pytest.approx(180, abs=50)


def test_late_rewards_count_once_their_window_has_ended():
    clock = Clock(datetime(2030, 1, 7, tzinfo=UTC))
    agent = brl.Agent(SPEC, 3000, budget=3000, holdout=0.3, feedback_window=timedelta(hours=1), clock=clock)
    rng, due, gains = np.random.default_rng(0), {}, []
    for request, state in enumerate(rng.integers(2, size=3000).tolist()):
        for key in due.pop(request, ()):
            agent.credit(1, key)
        action = SPEC.actions.index(agent.act(state, episode=request, baseline="skip"))
        agent.observe(0, action, None, episode=request)
        if rng.random() < GOOD[state, action]:  # An offer's sale comes at once, and the others late.
            due.setdefault(request + (1 if action else 300), []).append(request)
        gains.append(GOOD[state, action] - 0.5)
        clock.advance(seconds=10)
        if request % 100 == 99:
            low, high = agent.status()["gain"]["interval"]
            assert low <= np.mean(gains) <= high
    assert agent.status()["launch"]["waiting"] == pytest.approx(360, abs=40)
    assert low > 0


def test_an_amendment_moves_the_figures_and_its_reverse_restores_them(tmp_path):
    with brl.Agent(SPEC, 900, budget=900, holdout=0.3, max_loss=0.5, journal=tmp_path / "j") as agent:
        play(agent, range(300))
        agent.act(0, episode="wrong", baseline="skip")
        agent.observe(0, 0, None, episode="wrong")
        before = agent.status()["launch"]
        agent.amend("wrong", reward=1)
        assert agent.status()["launch"]["slack"] != before["slack"]
        agent.amend("wrong", reward=0)
        for name in ("slack", "rule_reward"):
            assert agent.status()["launch"][name] == pytest.approx(before[name])


def test_a_launch_goes_on_exactly_after_a_resume_an_erasure_and_a_load(tmp_path):
    terms = {"budget": 500, "holdout": 0.2, "max_loss": 0.3}
    expected = play(unbroken := brl.Agent(SPEC, 900, **terms), range(600))
    with brl.Agent(SPEC, 900, **terms, journal=tmp_path / "j") as agent:
        gains = [*play(agent, range(200))]
    with brl.Agent.resume(tmp_path / "j") as agent:
        gains += [*play(agent, range(200, 400))]
        agent.save(tmp_path / "saved")
    with brl.Agent.load(tmp_path / "saved", tmp_path / "k") as agent:
        gains += [*play(agent, range(400, 600))]
        assert gains == [*expected]
        assert launched(agent) == launched(unbroken)
        agent.erase(599)
    with brl.Agent.resume(tmp_path / "k") as agent:
        assert launched(agent) == launched(unbroken)


@pytest.mark.slow
def test_the_log_of_a_holdout_scores_another_policy(tmp_path):
    with brl.Agent(SPEC, 3000, budget=1500, holdout=0.3, journal=tmp_path / "j") as agent:
        play(agent, range(3000))
        agent.export_log(tmp_path / "log.csv")
    estimate = brl.evaluate(brl.read_log(tmp_path / "log.csv"), lambda step, state: "offer")
    low, high = estimate.reward_interval
    assert low < GOOD[:, 1].mean() < high < low + 0.4
