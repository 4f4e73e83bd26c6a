"""Actions that are never reported, and episodes that go silent."""

import contextlib
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import Clock
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetrl as brl

START, HOUR = datetime(2030, 1, 7, tzinfo=UTC), timedelta(hours=1)
DOSES = [0, 4, 8]


def doses(horizon, states=1):
    return brl.Spec(states, DOSES, horizon, (0, 1), 8, action_max_costs=DOSES)


def give(agent, dose, key="patient"):
    return agent.act(0, [each == dose for each in DOSES], key)


@pytest.mark.parametrize("states", [1, pytest.param(brl.Features({"x": float}), marks=pytest.mark.slow)])
@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("mishap", ["restart", "window", "silence"])
def test_an_episode_under_a_cap_goes_on_with_its_total(tmp_path, mishap, steps_before, states):
    clock, path = Clock(START), tmp_path / "j"
    options = {"episode_budget": 12, "feedback_window": HOUR, "clock": clock, "journal": path}
    with brl.Agent(doses(5, states), 100, **options) as agent:
        for _ in range(steps_before):
            agent.observe(0, give(agent, 0), 0, episode="patient")
        give(agent, 8)
        if mishap == "silence":
            agent.observe(0, 8, 0, episode="patient")
        if mishap != "restart":
            clock.advance(hours=2)
            assert agent.open_episodes["patient"].action is None
            give(agent, 0, "another")
    with brl.Agent.resume(path, clock=clock) as agent:
        give(agent, 4), agent.cancel("patient")
        assert agent.act(0, [False, True, True], "patient") == 4
        agent.observe(0, 4, 0, episode="patient")
        agent.save(tmp_path / "saved")
        with pytest.raises(brl.EpisodeBudgetExhausted):
            give(agent, 4)
        status = agent.status()
    assert (agent.spent[0], status["over"], status["episodes"]) == (12, 0, 1 + (mishap != "restart"))
    assert brl.Agent.load(tmp_path / "saved").spent[0] == 12


CALLS = st.tuples(st.sampled_from(["act", "act", "observe", "cancel", "wait", "restart"]), st.integers(0, 1))


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(CALLS, min_size=15, max_size=40))
def test_no_mishap_gives_an_episode_more_than_its_cap(tmp_path_factory, calls):
    clock, path, given_to = Clock(START), tmp_path_factory.mktemp("lapses") / "j", {0: [], 1: []}
    agent = brl.Agent(doses(50), 100, episode_budget=12, feedback_window=HOUR, clock=clock, journal=path)
    for call, key in calls:
        with contextlib.suppress(brl.InputError):
            if call == "act":
                fitting = [0 < each <= 12 - sum(given_to[key]) for each in DOSES]
                given_to[key].append(agent.act(0, [not any(fitting), True, True], key))
            elif call == "observe" and given_to[key]:
                agent.observe(1, given_to[key][-1], 0, episode=key)
            elif call == "cancel":
                agent.cancel(key), given_to[key].pop()
        if call == "wait":
            clock.advance(minutes=45)
        if call == "restart":
            agent.save(path.with_name("saved")), agent.close()
            agent = brl.Agent.resume(path, clock=clock)
            assert brl.Agent.load(path.with_name("saved"), clock=clock).open_episodes == agent.open_episodes
        assert sum(given_to[key]) <= 12
    agent.close()
    assert agent.spent[0] + agent.reserved[0] == sum(given_to[0] + given_to[1])


@pytest.mark.parametrize("cap", [None, 8])
def test_the_budget_is_used_although_visitors_leave_without_a_word(cap):
    spec, clock, rng = (
        brl.Spec(1, 2, 10, (0, 1), 1, action_max_costs=[0, 1]),
        Clock(START),
        np.random.default_rng(0),
    )
    agent = brl.Agent(spec, 2000, budget=2000, episode_budget=cap, feedback_window=HOUR, clock=clock)
    for visitor in range(2000):
        clock.advance(minutes=2)
        for _ in range(min(rng.geometric(0.5), 10)):
            bought = agent.act(0, episode=visitor)
            agent.observe(bought * 0.5, bought, 0, episode=visitor)
    assert 1900 <= agent.spent[0] <= 2000
    assert cap or agent.status()["open"] == len(agent.open_episodes) <= 31


def test_a_lost_action_is_exported_with_an_unknown_outcome(tmp_path):
    clock = Clock(START)
    agent = brl.Agent(
        doses(3), 100, episode_budget=30, feedback_window=HOUR, clock=clock, journal=tmp_path / "j"
    )
    agent.observe(1, give(agent, 4), 0, episode="patient")
    give(agent, 8), give(agent, 4, "abandoned"), give(agent, 4, "cancelled")
    (
        agent.credit(-0.5, "patient"),
        agent.abandon("abandoned"),
        agent.cancel("cancelled"),
        clock.advance(hours=2),
    )
    agent.observe(0, give(agent, 0), 0, episode="patient")
    agent.export_log(tmp_path / "log.parquet")
    log = pl.read_parquet(tmp_path / "log.parquet")
    assert log["key", "step", "action", "reward", "cost", "outcome_unknown"].rows() == [
        ("patient", 0, "4", 0.5, 4, False),
        ("abandoned", 0, "4", None, 4, True),
        ("patient", 1, "8", None, 8, True),
        ("patient", 1, "0", 0, 0, False),
    ]
    assert log["time"][2] == START.isoformat(timespec="microseconds")
    assert log["cost"].sum() == agent.spent[0]
    brl.Agent(agent.spec, 10, budget=5, warm_start=tmp_path / "log.parquet")


@pytest.mark.parametrize("cap", [{"budget": 100}, {"episode_budget": 20}])
@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ({"account": ["x"]}, "each of the 3 actions"),
        ({"account": "y"}, "unknown account"),
        ({"max_costs": [0, 5, 8]}, "above the 4"),
        ({"mask": [False] * 3}, "no available action"),
    ],
)
def test_a_bad_request_leaves_an_action_in_doubt_as_it_is(tmp_path, cap, slip, words):
    with brl.Agent(doses(3), 100, accounts={"x": {}}, journal=tmp_path / "j", **cap) as agent:
        give(agent, 8)
    with brl.Agent.resume(tmp_path / "j") as agent:
        with pytest.raises(brl.InputError, match=words):
            agent.act(0, episode="patient", **slip)
        agent.observe(1, 3, 0, episode="patient")
        assert agent.spent == 3


@pytest.mark.parametrize(("cap", "dose"), [({"budget": 100}, 0), ({"episode_budget": 20}, 4)])
def test_a_request_is_checked_for_the_step_that_follows_the_lapse(tmp_path, cap, dose):
    """Each step has one action. Only an episode with a cap of its own goes on."""
    spec = brl.Spec(1, [0, 4], 2, (0, 1), 4, mask=[[[True, False]], [[False, True]]], time_varying=True)
    with brl.Agent(spec, 100, journal=tmp_path / "j", **cap) as agent:
        agent.observe(0, agent.act(0), 0)
        agent.act(0)
    with brl.Agent.resume(tmp_path / "j") as agent:
        with pytest.raises(brl.InputError, match="no available action"):
            agent.act(0, [dose != 0, dose != 4])
        assert agent.open_episodes[None].action == 4
        assert agent.act(0, [dose == 0, dose == 4]) == dose
