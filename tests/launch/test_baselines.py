"""The rule's action beside caps, accounts, candidates, ranges, several steps and `learn`."""

import numpy as np
import polars as pl
import pytest
from shops import GOOD, SPEC, play

import budgetrl as brl

NEARLY_ALL = 0.999999


@pytest.mark.parametrize(
    ("given", "cause"),
    [({}, "needs baseline"), ({"baseline": "ofer"}, "ofer"), ({"baseline": "offer", "mask": [1, 0]}, "mask")],
)
def test_a_bad_baseline_is_refused_and_changes_nothing(given, cause):
    agent = brl.Agent(SPEC, 100, budget=50, holdout=0.1)
    with pytest.raises(brl.InputError, match=cause):
        agent.act(0, **given)
    assert (agent.episodes_played, agent.status()["launch"]["waiting"]) == (0, 0)


def test_the_caps_come_before_the_rule():
    agent = brl.Agent(
        SPEC, 100, budget=10, accounts={"a": {"budget": 3}, "b": {"budget": 50}}, holdout=NEARLY_ALL
    )
    taken = []
    for account in "a" * 5 + "b" * 9:
        taken.append(offered := agent.act(0, baseline="offer", account=account) == "offer")
        agent.observe(0, offered, None)
    assert taken == [1, 1, 1, 0, 0] + [1] * 7 + [0, 0]
    assert agent.status()["launch"]["blocked"] == 4


def test_a_cancelled_episode_counts_with_no_reward():
    agent = brl.Agent(SPEC, 100, budget=50, holdout=0.5)
    agent.act(0, baseline="skip")
    agent.cancel()
    play(agent, range(10))
    launch = agent.status()["launch"]
    assert (launch["by_learner"] + launch["by_rule"] + launch["alike"], launch["waiting"]) == (11, 0)


def test_money_that_the_learner_took_from_the_rule_counts_against_it():
    """The rule saves its money for the last requests, which alone are worth an offer's cost."""
    agent, gained = brl.Agent(SPEC, 3000, budget=500, holdout=0.1), 0.0
    for request in range(3000):
        state = int(request >= 2500)
        offered = agent.act(state, episode=request, baseline=SPEC.actions[state]) == "offer"
        agent.observe(0.3 + offered * (0.7 if state else 0.1), offered, None, episode=request)
        gained += offered * (0.7 if state else 0.1) - 0.7 * state
    low, high = agent.status()["gain"]["interval"]
    assert low < gained / 3000 < high
    assert gained < -100


def test_outcomes_that_never_come_do_not_stop_the_count():
    agent = brl.Agent(SPEC, 3000, budget=3000, holdout=0.2)
    for first in range(0, 1500, 10):
        agent.act(0, episode=("lost", first), baseline="skip")
        play(agent, range(first, first + 10))
    assert agent.status()["gain"]["verdict"] == "proven"


def test_the_draws_of_a_holdout_keep_the_pace():
    spec = brl.Spec(1, 3, 1, (0, 1), 50, action_max_costs=[0, 1, 50])
    agent = brl.Agent(spec, 3000, budget=600, holdout=0.1)
    for _ in range(3000):
        action = agent.act(0, baseline=0)
        agent.observe(action == 1, [0, 1, 50][action], None)
    assert agent.status()["reward"] >= 450


def test_a_restore_starts_the_floor_anew(tmp_path):
    with brl.Agent(SPEC, 900, budget=900, max_loss=0.5, journal=tmp_path / "j") as agent:
        play(agent, range(150))
        assert agent.status()["launch"]["share"] > 0
        agent.save(tmp_path / "backup")
    with brl.Agent.restore(tmp_path / "backup", tmp_path / "j", spent=10) as agent:
        assert agent.status()["launch"]["share"] == 0


def test_episodes_of_several_steps_are_assigned_whole(tmp_path):
    spec = brl.Spec(1, 2, 3, (0, 1), 1, action_max_costs=[0, 1])
    with brl.Agent(spec, 300, budget=900, holdout=0.4, journal=tmp_path / "j") as agent:
        for episode in range(300):
            for _ in range(3):
                action = agent.act(0, episode=episode, baseline=0)
                agent.observe(0.2 + 0.5 * action, action, 0, episode=episode)
        gain = agent.status()["gain"]
        assert gain["interval"][0] <= 0.5 * agent.spent[0] / 300 <= gain["interval"][1]
        assert gain["verdict"] == "proven"
        agent.export_log(tmp_path / "log.csv")
    sides = pl.read_csv(tmp_path / "log.csv")["chosen_by"].to_numpy().reshape(300, 3)
    assert (sides == sides[:, :1]).all()
    assert (sides == "rule").mean() == pytest.approx(0.4, abs=0.1)


@pytest.mark.slow
def test_the_rule_may_name_any_amount_of_a_range_or_a_candidate():
    states = brl.Features({"x": float})
    spec = brl.Spec(states, brl.Range(0, 6), 1, (0, 1), 6, action_max_costs=[0, 6])
    agent = brl.Agent(spec, 100, budget=5, holdout=NEARLY_ALL)
    for fits in (True, True, False):
        bid = agent.act({"x": 1}, baseline=2.345)
        assert bid == 2.345 if fits else bid <= 5 - 2 * 2.345
        agent.observe(1, bid, None)
    spec = brl.Spec(states, brl.Features({"price": float}), 1, (0, 1), 1)
    agent, offer = brl.Agent(spec, 100, budget=50, holdout=NEARLY_ALL), {"a": {"price": 1}, "b": {"price": 2}}
    assert agent.act({"x": 1}, actions=offer, baseline="b") == "b"
    with pytest.raises(brl.InputError, match="'c'"):
        agent.act({"x": 1}, episode=2, actions=offer, baseline="c")


def test_a_new_spec_keeps_the_launch_but_may_not_widen_a_guarded_range():
    agent = brl.Agent(SPEC, 2000, budget=900, holdout=0.3, max_loss=0.3)
    play(agent, range(500))
    before = agent.status()["gain"]
    agent.adjust(spec=brl.Spec(2, ["skip", "offer", "call"], 1, (0, 1), 1, action_max_costs=[0, 1, 1]))
    assert agent.status()["gain"] == before
    with pytest.raises(brl.InputError, match="reward_range"):
        agent.adjust(spec=brl.Spec(2, ["skip", "offer", "call"], 1, (0, 9), 1, action_max_costs=[0, 1, 1]))


def test_learn_runs_beside_a_rule_and_reports_its_gain(tmp_path):
    problem = brl.Problem.from_arrays(
        np.full((2, 2, 2), 0.5), GOOD, np.array([[0, 1], [0, 1.0]]), 1, [0.5, 0.5]
    )
    run = brl.learn(problem, 2000, budget=1000, baseline=lambda state: 0, holdout=0.2, max_loss=0.1)
    assert run.gain["reward"] == pytest.approx(run.total_reward / 2000 - 0.5, abs=0.02)
    assert "more per episode than the rule" in run.write_report(tmp_path / "page.html").read_text()
    with pytest.raises(brl.InputError, match="need a baseline"):
        brl.learn(problem, 10, budget=5, max_loss=0.1)


def test_a_long_log_of_the_rule_does_not_stop_the_learner_trying_the_other_action():
    rng = np.random.default_rng(0)
    log = {"state": rng.integers(2, size=20_000), "action": ["skip"] * 20_000}
    log |= {"reward": (rng.random(20_000) < 0.5) * 1.0, "cost": np.zeros(20_000)}
    agent = brl.Agent(SPEC, 1000, budget=500, holdout=0.01, warm_start=brl.read_log(log))
    assert play(agent, range(1000)).mean() > 0.15
    assert agent.spent[0] > 450
