"""A clock that jumps: the agent recovers when the clock does, and no period's cap is given twice."""

import collections
import json
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from helpers import ROOT, Clock, buy_until_refused

import budgetrl as brl

START, HOUR, YEAR = datetime(2030, 1, 7, tzinfo=UTC), timedelta(hours=1), timedelta(365)
SKIP_OR_BUY = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1])
BUY = [False, True]


def restarted(agent, journal, clock, by_saving):
    """The agent, and its journal."""
    if by_saving:
        agent.save(saved := journal.with_name("saved"))
    agent.close()
    if by_saving:
        journal = journal.with_name(f"{journal.name}+")
        return brl.Agent.load(saved, journal, clock=clock), journal
    return brl.Agent.resume(journal, clock=clock), journal


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_an_action_is_granted_exactly_when_its_periods_own_tally_has_room(seed, tmp_path):
    rng, clock, journal = np.random.default_rng(seed), Clock(START), tmp_path / "journal"
    agent = brl.Agent(SKIP_OR_BUY, period="day", period_budget=4, clock=clock, journal=journal)
    used, pending, refused = collections.Counter(), {}, 0
    for key, draw in enumerate(rng.random(250)):
        if draw < 0.25:
            day, second = rng.choice([0, 1, 2, 365, -1500]), rng.choice([0, 5, 40_000, 86_390])
            clock.now = START + timedelta(int(day), int(second))
        elif draw < 0.28:
            agent, journal = restarted(agent, journal, clock, by_saving=rng.random() < 0.5)
        elif draw < 0.55 and pending:
            date = pending.pop(late := int(rng.choice(list(pending))))
            cost = rng.choice([0, 0.25, 0.5, 1])
            if cost in (0, 1):
                (agent.abandon if cost else agent.cancel)(late)
            else:
                agent.observe(1, cost, 0, episode=late)
            used[date] -= 1 - cost
        elif used[clock.now.date()] + 1 <= 4:
            agent.act(0, BUY, key)
            pending[key] = clock.now.date()
            used[clock.now.date()] += 1
        else:
            refused += 1
            with pytest.raises(brl.BudgetExhausted):
                agent.act(0, BUY, key)
        period = agent.status()["costs"]["cost"]["period"]
        assert period["spent"] + period["reserved"] == used[clock.now.date()]
    assert refused > 10
    assert agent.spent[0] + agent.reserved[0] == used.total()
    agent.close()


@pytest.mark.slow
def test_old_periods_take_no_more_room_and_are_still_not_given_twice(tmp_path):
    clock, sizes = Clock(START), []
    agent = brl.Agent(SKIP_OR_BUY, period="hour", period_budget=1, algorithm="eps-greedy", clock=clock)

    def bought_at(hour):
        clock.now = START + hour * HOUR
        return buy_until_refused(agent)

    assert bought_at(0) == 1
    for hours in (range(9000, 9900), range(1, 500)):  # The clock is a year ahead for weeks.
        assert {bought_at(hour) for hour in hours} == {1}
        agent.save(tmp_path / "saved")
        sizes.append((tmp_path / "saved").stat().st_size)
    agent = brl.Agent.load(tmp_path / "saved", clock=clock)
    assert [bought_at(hour) for hour in (0, 50, 499, 9000, 9500, 9899, 500, 8999)] == [0] * 6 + [1, 1]
    assert sizes[1] < 1.05 * sizes[0]


def visit(agent, clock, minutes, best=1):
    """A request every five minutes. Returns the actions."""
    taken = []
    for minute in range(minutes.start, minutes.stop, 5):
        clock.now = START + timedelta(minutes=minute)
        taken.append(agent.act(0, episode=minute))
        agent.observe(0, min(taken[-1], 1), 0, episode=minute)
        agent.credit(float(taken[-1] == best), minute)
    return np.array(taken)


@pytest.mark.parametrize(("days_before", "until"), [(0, None), (2, START + timedelta(5))])
@pytest.mark.parametrize("wrong", [START + YEAR, START - YEAR, None], ids=["ahead", "behind", "no clock"])
def test_after_one_call_at_a_wrong_time_it_spends_learns_and_forecasts(wrong, until, days_before, tmp_path):
    spec, clock = brl.Spec(1, 3, 1, (0, 1), 1, action_max_costs=[0, 1, 1]), Clock(START)
    caps = {"period": "day", "period_budget": 100, "until": until, "feedback_window": HOUR}
    agent = brl.Agent(spec, **caps, clock=clock)
    visit(agent, clock, range(1440 * days_before), best=2)
    agent.save(tmp_path / "saved")
    with brl.Agent.load(tmp_path / "saved", tmp_path / "journal", clock=wrong and Clock(wrong)) as agent:
        try:
            agent.act(0, episode="wrong")
            agent.observe(0, 0, 0, episode="wrong")
        except brl.BudgetExhausted:
            assert until
    with brl.Agent.resume(tmp_path / "journal", clock=clock) as agent:
        agent.save(tmp_path / "saved")
    agent = brl.Agent.load(tmp_path / "saved", clock=clock)
    taken = visit(agent, clock, range(1440 * days_before, 1440 * 3 + 720), best=2)[-432:-144]
    assert 95 <= np.count_nonzero(taken) <= 100
    assert np.count_nonzero(taken == 2) > 85
    assert agent.status()["period"]["forecast"] == pytest.approx(144, rel=0.1)
    assert agent.status()["creditable"] == 13


@pytest.mark.parametrize("by_saving", [False, True])
def test_what_was_done_at_a_time_far_ahead_has_one_window_from_the_clocks_return(by_saving, tmp_path):
    clock, journal = Clock(START), tmp_path / "journal"
    agent = brl.Agent(SKIP_OR_BUY, 100, budget=50, feedback_window=HOUR, clock=clock, journal=journal)
    for clock.now, name in ((START + YEAR, "ahead"), (START, "back")):
        agent.act(0, BUY, f"{name} pending")
        agent.act(0, BUY, name)
        agent.observe(0, 0, 0, episode=name)
    agent, _ = restarted(agent, journal, clock, by_saving)
    clock.advance(minutes=59)
    for name in ("ahead", "back"):
        agent.credit(0.5, name)
    assert [agent.status()[each] for each in ("pending", "creditable", "expired")] == [2, 2, 0]
    clock.advance(minutes=2)
    for name in ("ahead", "back"):
        with pytest.raises(brl.InputError, match="within the feedback window"):
            agent.credit(0.5, name)
        with pytest.raises(brl.InputError, match="feedback window has passed"):
            agent.observe(0, 0, 0, episode=f"{name} pending")
    assert (agent.spent[0], agent.reserved[0], agent.status()["creditable"]) == (2, 0, 0)
    agent.close()


def test_a_call_at_a_time_long_past_closes_no_window():
    agent = brl.Agent(SKIP_OR_BUY, 100, budget=50, feedback_window=HOUR, clock=(clock := Clock(START)))
    agent.act(0, BUY, "pending")
    for clock.now, key in ((START, "before"), (START - YEAR, "wrong"), (START + HOUR / 2, "after")):
        agent.act(0, BUY, key)
        agent.observe(0, 0, 0, episode=key)
    agent.observe(0, 0.5, 0, episode="pending")
    agent.credit(1, "before")
    clock.advance(minutes=45)
    agent.credit(1, "after")
    assert [agent.status()[each] for each in ("reward", "creditable", "expired")] == [2, 2, 0]


def test_a_version_2_journal_does_not_give_its_earlier_periods_again(tmp_path):
    folder = ROOT / "tests" / "saved" / "v2-calendar"
    expected = json.loads((folder / "expected.json").read_text())
    clock, cost = Clock(datetime.fromisoformat(expected["time"]) - timedelta(1)), expected["costs"]["cost"]
    with brl.Agent.resume(shutil.copy(folder / "journal.sqlite", tmp_path), clock=clock) as agent:
        assert buy_until_refused(agent) == 60 - (cost["spent"] - cost["period"]["spent"])
        clock.advance(days=1)
        assert buy_until_refused(agent) == 60 - cost["period"]["spent"]
