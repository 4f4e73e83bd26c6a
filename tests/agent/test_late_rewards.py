"""`credit` and the feedback window."""

import heapq
import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import Clock

import budgetrl as brl

START, HOUR = datetime(2030, 1, 7, tzinfo=UTC), timedelta(hours=1)
LISTED = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1])
FEATURED = brl.Spec(brl.Features({"x": float}), 2, 1, (0, 1), 1, action_max_costs=[0, 1])
BUY = [False, True]


def test_credits_add_up_within_the_window_and_reach_the_log(tmp_path, caplog):
    spec, clock = brl.Spec(2, 2, 2, (0, 10), 1), Clock(START)
    agent = brl.Agent(spec, 10, budget=20, feedback_window=HOUR, clock=clock, journal=tmp_path / "journal")
    agent.act(0, episode="a")
    with pytest.raises(brl.InputError, match="only after its step has been observed"):
        agent.credit(1, "a")
    agent.observe(1, 1, 1, episode="a")
    agent.credit(2, "a")
    agent.act(1, episode="a")
    agent.observe(0, 1, 1, episode="a")
    clock.advance(minutes=59)
    agent.credit(7, "a")
    agent.close()
    agent = brl.Agent.resume(tmp_path / "journal", clock=clock)
    agent.credit(-2.5, "a")
    with pytest.raises(brl.InputError, match=r"to 10\.5, outside"):
        agent.credit(6, "a")
    agent.export_log(tmp_path / "log.csv")
    assert "2 steps" in caplog.text
    clock.advance(minutes=2)
    with pytest.raises(brl.InputError, match="within the feedback window"):
        agent.credit(1, "a")
    assert pl.read_csv(tmp_path / "log.csv")["reward"].to_list() == [3, 4.5]
    assert agent.status()["reward"] == 7.5


def test_credit_needs_a_window():
    with pytest.raises(brl.InputError, match="feedback_window"):
        brl.Agent(LISTED, 10, budget=5).credit(1)


def test_an_action_with_no_outcome_is_charged_its_worst_case_at_the_end_of_the_window():
    agent = brl.Agent(LISTED, 10, budget=5, feedback_window=HOUR, clock=(clock := Clock(START)))
    agent.act(0, BUY, "lost")
    clock.advance(minutes=40)
    agent.act(0, BUY, "in time")
    clock.advance(minutes=40)
    for _ in range(2):  # before and after a call has done the work
        assert (agent.spent[0], agent.reserved[0], list(agent.open_episodes)) == (1, 1, ["in time"])
        assert agent.status()["expired"] == 1
        with pytest.raises(brl.InputError, match="feedback window has passed"):
            agent.observe(1, 0, 0, episode="lost")
    agent.observe(1, 0.25, 0, episode="in time")
    assert (agent.spent[0], agent.reserved[0]) == (1.25, 0)


def play(agent, clock, requests, rates, seed=0, first=0):
    """A request a minute. Sales come up to a day later, at the `rates` of the two actions."""
    rng, sales, taken = np.random.default_rng(seed), [], []
    for minute in range(first, first + requests):
        clock.now = START + timedelta(minutes=minute)
        while sales and sales[0][0] < minute:
            agent.credit(1.0, heapq.heappop(sales)[1])
        taken.append(agent.act(0 if agent.spec is LISTED else {"x": rng.random()}, episode=minute))
        agent.observe(0.0, float(taken[-1]), None, True, episode=minute)
        if rng.random() < rates[taken[-1]]:
            heapq.heappush(sales, (minute + rng.uniform(0, 1430), minute))
    return np.array(taken)


@pytest.mark.parametrize("spec", [LISTED, FEATURED], ids=["listed", "features"])
def test_a_reward_that_may_still_come_is_no_failure(spec):
    """After a day, no row is ripe, and the plain mean would give a price of 0.3."""
    clock = Clock(START)
    agent = brl.Agent(spec, 4000, budget=2000, feedback_window=24 * HOUR, clock=clock)
    taken = play(agent, clock, 1440, rates=(0, 0.6))
    assert agent.status()["costs"]["cost"]["price"] == pytest.approx(0.6, abs=0.1)
    assert taken[300:1400].mean() == pytest.approx(0.5, abs=0.07)


def test_a_model_free_learner_gets_each_step_with_its_credit():
    clock = Clock(START)
    agent = brl.Agent(LISTED, 6000, budget=6000, algorithm="paced-q", feedback_window=24 * HOUR, clock=clock)
    assert play(agent, clock, 6000, rates=(0.7, 0.3))[-1000:].mean() < 0.1


def test_memory_follows_the_window_and_not_the_run():
    def run(first, last):
        for request in range(first, last):
            clock.advance(seconds=30)
            agent.act(0, episode=request)
            if request % 10:
                agent.observe(0.5, 0.0, 0, episode=request)
        return tracemalloc.get_traced_memory()[0]

    agent = brl.Agent(LISTED, 10**6, budget=10**5, feedback_window=HOUR, clock=(clock := Clock(START)))
    run(0, 1000)
    tracemalloc.start()
    try:
        early, late = run(1000, 1500), run(1500, 6000)
    finally:
        tracemalloc.stop()
    assert late - early < 20 * 4500
    assert len(agent.open_episodes) <= 13


def test_a_saved_agent_with_features_keeps_its_open_window(tmp_path):
    clock, calendar = Clock(START), {"period": "day", "period_budget": 500}
    agent = brl.Agent(FEATURED, **calendar, feedback_window=24 * HOUR, clock=clock)
    play(agent, clock, 300, rates=(0.1, 0.6))
    agent.save(tmp_path / "saved")
    loaded = brl.Agent.load(tmp_path / "saved", clock=clock)
    for each in (agent, loaded):
        each.credit(1.0, 299)
    taken = [play(each, clock, 100, (0.1, 0.6), first=1500).tolist() for each in (agent, loaded)]
    assert taken[0] == taken[1]
    assert agent.status() == loaded.status()
    assert loaded.policy.act(0, {"x": 0.5}) in (0, 1)
