"""Budgets by the calendar: no cap is crossed, no money is granted twice, and it is well spread."""

import collections
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from helpers import Clock, buy_until_refused, interrupted_at, learners
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

import budgetrl as brl
from budgetrl.accounting.calendar_pacing import even_pace
from budgetrl.accounting.traffic import Traffic

BERLIN = ZoneInfo("Europe/Berlin")
MONDAY = datetime(2030, 1, 7, tzinfo=BERLIN)
SKIP_OR_BUY = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1])
LOW_OR_HIGH = brl.Spec(2, 2, 1, (0, 1), 1, action_max_costs=[0, 1])
BUY = [False, True]


def capped(clock, period="day", period_budget=3, timezone="Europe/Berlin", **options):
    caps = {"period": period, "period_budget": period_budget, "timezone": timezone}
    return brl.Agent(SKIP_OR_BUY, **caps, clock=clock, **options)


def period_of(moment, period, zone):
    """By the wall clock's digits alone."""
    local = moment.astimezone(ZoneInfo(zone))
    return local.strftime({"hour": "%Y %j %H", "day": "%Y %j", "week": "%G %V", "month": "%Y %m"}[period])


@settings(max_examples=40)
@given(
    period=st.sampled_from(["hour", "day", "week", "month"]),
    change=st.sampled_from(
        [
            ("Europe/Berlin", "2030-03-31T01:00Z"),
            ("Europe/Berlin", "2030-10-27T01:00Z"),
            ("America/Havana", "2030-03-10T05:00Z"),  # Midnight is skipped.
            ("America/Havana", "2030-11-03T05:00Z"),  # Midnight is repeated.
            ("Australia/Lord_Howe", "2030-04-06T15:00Z"),  # By half an hour.
            ("Australia/Lord_Howe", "2030-10-05T15:30Z"),
            ("Asia/Kathmandu", "2030-12-31T18:15Z"),
        ]
    ),
    jumps=st.lists(st.sampled_from([15, 20, 45, 60, 600, 1440, 9000, 50_000, -30, -2000]), max_size=12),
)
def test_each_period_grants_its_money_once_whatever_the_clock_does(period, change, jumps):
    zone, moment = change
    clock = Clock(datetime.fromisoformat(moment) - timedelta(minutes=75))
    agent, bought = capped(clock, period, 2, zone), collections.Counter()
    for minutes in [0, *jumps]:
        bought[period_of(clock.advance(minutes=minutes), period, zone)] += buy_until_refused(agent)
    assert set(bought.values()) == {2}
    assert agent.spent[0] == 2 * len(bought)


def test_a_cost_belongs_to_the_period_of_its_act():
    agent = capped(clock := Clock(MONDAY + timedelta(hours=23)))
    for key in "abc":
        agent.act(0, BUY, key)
    with pytest.raises(
        brl.BudgetExhausted, match=r"this day's budget of 3.*renews at 2030-01-08T00:00:00\+01"
    ):
        agent.act(0, BUY, "d")
    assert agent.act(0, episode="free") == 0
    clock.advance(hours=2)
    agent.act(0, BUY, "d")
    agent.observe(1, 1, 0, episode="a")
    agent.cancel("b")
    agent.abandon("c")
    assert buy_until_refused(agent) == 2
    assert (agent.spent[0], agent.reserved[0]) == (4, 1)


@pytest.mark.parametrize("saved", [False, True])
def test_a_restart_grants_nothing_again_and_downtime_is_not_made_up_for(tmp_path, saved):
    def restarted(agent):
        agent.close()
        if saved:
            agent.save(tmp_path / "saved")
            return brl.Agent.load(tmp_path / "saved", clock=clock)
        return brl.Agent.resume(tmp_path / "journal", clock=clock)

    clock, bought = Clock(MONDAY), []
    agent = capped(clock, budget=8, journal=tmp_path / "journal")
    for days in (0, 0, 5, -5, 5, 1, 1):
        clock.advance(days=days)
        bought.append(buy_until_refused(agent := restarted(agent)))
    assert bought == [3, 0, 3, 0, 0, 2, 0]


def test_the_run_ends_at_until_and_adjust_moves_the_end_and_the_cap(tmp_path):
    clock, end = Clock(MONDAY), MONDAY + timedelta(hours=5)
    agent = capped(clock, budget=100, until=end, journal=tmp_path / "journal")
    agent.act(0, BUY, "late")
    clock.now = end
    with pytest.raises(brl.BudgetExhausted, match="ended at 2030-01-07T05:00"):
        agent.act(0)
    agent.observe(1, 1, 0, episode="late")
    agent.adjust(until=end + timedelta(3), period_budget=5)
    assert buy_until_refused(agent) == 4
    agent.adjust(period_budget=2)
    agent.close()
    agent = brl.Agent.resume(tmp_path / "journal", clock=clock)
    assert buy_until_refused(agent) == 0
    clock.advance(days=1)
    assert buy_until_refused(agent) == 2
    with pytest.raises(brl.InputError, match="has passed"):
        agent.adjust(until=MONDAY - timedelta(400))
    agent.adjust(until=clock.now - timedelta(hours=20))
    assert (buy_until_refused(agent), agent.status()["forecast"]) == (0, 0)


def test_an_ended_run_goes_on_when_the_clock_comes_back(tmp_path):
    clock, end = Clock(MONDAY), MONDAY + timedelta(2)
    with capped(clock, until=end, journal=tmp_path / "journal") as agent:
        clock.now = end + timedelta(3)
        assert buy_until_refused(agent) == 0
        agent.adjust(until=end)
        status = agent.status()
        assert status["until"] == status["period"]["end"] == end.isoformat()
    assert buy_until_refused(brl.Agent.resume(tmp_path / "journal", clock=Clock(MONDAY))) == 3


@pytest.mark.parametrize("has_journal", [False, True])
@pytest.mark.slow
def test_an_interrupt_while_a_period_begins_grants_its_money_once(tmp_path, has_journal):
    for line in range(0, 10**4, 97):
        journal = tmp_path / str(line) if has_journal else None
        agent = capped(clock := Clock(MONDAY), journal=journal, feedback_window=timedelta(hours=1))
        agent.act(0, BUY, "expires")
        clock.advance(days=1)
        was_interrupted = interrupted_at(line, lambda agent=agent: agent.act(0, [True, False], "free"))
        agent.save(tmp_path / "saved")
        agent.close()
        agent = (
            brl.Agent.resume(journal, clock=clock)
            if journal
            else brl.Agent.load(tmp_path / "saved", clock=clock)
        )
        assert (buy_until_refused(agent), agent.spent[0]) == (3, 4)
        if not was_interrupted:
            break


@pytest.mark.parametrize(("before", "silent_days"), [(3, 3), (6720, 3), (6720, 10), (6720, 40)])
def test_neither_a_rehearsal_nor_an_outage_lowers_the_forecast(before, silent_days):
    traffic, times = Traffic({}), MONDAY.timestamp() + 180 * np.arange(before + 120)
    times[before:] += silent_days * 86400
    for time in times.tolist():
        traffic.add(time)
    assert 0.85 < traffic.forecast(times[-1], BERLIN, 60).by(times[-1] + 7 * 86400) / (7 * 480) < 1.4


@pytest.mark.parametrize("a_day", [50, 100])
@pytest.mark.parametrize("silent_days", [0, 1, 3])
def test_an_outage_does_not_lower_the_forecast_of_thin_traffic(a_day, silent_days):
    traffic, rng = Traffic({}), np.random.default_rng(0)
    times = MONDAY.timestamp() + np.sort(rng.uniform(0, 6 * 86400, 6 * a_day))
    times[-1] += silent_days * 86400
    for time in times.tolist():
        traffic.add(time)
    assert 0.85 < traffic.forecast(times[-1], BERLIN, 60).by(times[-1] + 7 * 86400) / (7 * a_day) < 1.2


def test_each_cost_has_its_own_caps():
    spec, clock = brl.Spec(1, 2, 1, (0, 1), {"money": 1, "time": 2}), Clock(MONDAY)
    agent = brl.Agent(spec, 50, budget={"money": 5}, period="day", period_budget={"time": 6}, clock=clock)
    assert [buy_until_refused(agent, [1, 2]) for _ in range(3) if clock.advance(days=1)] == [3, 2, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": 5}, "give episodes, or a calendar"),
        ({"budget": 5, "until": datetime(2031, 1, 1)}, "until must be a datetime with a time zone"),
        ({"budget": 5, "until": MONDAY}, "has passed"),
        ({"period": "day"}, "go together"),
        ({"period_budget": 5}, "go together"),
        ({"period": "daily", "period_budget": 5}, "Did you mean 'day'"),
        ({"period": "day", "period_budget": 5, "timezone": "Berlin"}, "unknown timezone"),
        ({"episodes": 5, "budget": 5, "timezone": "UTC"}, "no effect"),
        ({"episodes": 5, "budget": 5, "feedback_window": 24}, "must be a timedelta"),
        (
            {"episodes": 5, "budget": 5, "clock": datetime.now},
            "clock's time must be a datetime with a time zone",
        ),
    ],
)
def test_a_wrong_calendar_is_refused_before_a_journal_is_made(options, cause, tmp_path):
    with pytest.raises(brl.InputError, match=cause):
        brl.Agent(SKIP_OR_BUY, **{"clock": Clock(MONDAY), **options}, journal=tmp_path / "journal")
    assert not list(tmp_path.iterdir())


@given(
    st.lists(st.tuples(st.floats(1, 100), st.floats(1, 100)), min_size=1, max_size=6), st.floats(0.01, 0.99)
)
def test_the_even_pace_spends_the_money_within_each_periods_cap(periods, part):
    caps, episodes = np.array(periods).T
    root = brentq(lambda pace: np.minimum(caps, pace * episodes).sum() - part * caps.sum(), 0, 101)
    assert even_pace(part * caps.sum(), caps, episodes) == pytest.approx(root)
    assert even_pace(1.01 * caps.sum(), caps, episodes) == np.inf


def play(agent, clock, seconds, states=None, worth=(1,)):
    """Whether each request was bought."""
    bought = []
    for second, state in zip(seconds.tolist(), [0] * len(seconds) if states is None else states, strict=True):
        clock.now = MONDAY + timedelta(seconds=second)
        bought.append(agent.act(state))
        agent.observe(bought[-1] * worth[state], bought[-1], state)
    return np.array(bought)


def arrivals(per_hour, seed=0):
    rng = np.random.default_rng(seed)
    hours = np.repeat(np.arange(len(per_hour)), rng.poisson(per_hour))
    return np.sort(hours + rng.random(len(hours))) * 3600


@pytest.mark.slow
def test_money_follows_the_daily_and_weekly_traffic_and_is_all_spent():
    hours = np.arange(21 * 24)
    seconds = arrivals(np.where(hours % 24 < 8, 4, 30) * np.where(hours // 24 % 7 > 4, 0.3, 1))
    clock, end = Clock(MONDAY), MONDAY + timedelta(21)
    agent = brl.Agent(SKIP_OR_BUY, budget=2500, until=end, timezone="Europe/Berlin", clock=clock)
    known = seconds > 10 * 86400
    play(agent, clock, seconds[~known])
    assert agent.status()["forecast"] == pytest.approx(known.sum(), rel=0.1)
    bought, seconds = play(agent, clock, seconds[known]), seconds[known]
    for part in (seconds % 86400 < 8 * 3600, seconds // 86400 % 7 > 4):
        assert bought[part].mean() == pytest.approx(bought[~part].mean(), rel=0.2)
    assert 2480 <= agent.spent[0] <= 2500


@pytest.mark.slow
def test_a_days_money_waits_for_the_evenings_better_visitors():
    seconds, clock = arrivals(np.full(5 * 24, 40)), Clock(MONDAY)
    is_evening = seconds % 86400 > 18 * 3600
    agent = brl.Agent(LOW_OR_HIGH, period="day", period_budget=200, timezone="Europe/Berlin", clock=clock)
    bought = play(agent, clock, seconds, is_evening.astype(int).tolist(), worth=(0.2, 1))
    later = seconds > 2 * 86400
    assert bought[later & is_evening].sum() > 0.9 * 600


@pytest.mark.parametrize(("hours_apart", "size"), [(24, 400), (1, 20)])
@pytest.mark.slow
def test_episodes_that_come_in_batches_get_the_days_money(hours_apart, size):
    seconds, clock = np.repeat(np.arange(9, 7 * 24, hours_apart) * 3600, size), Clock(MONDAY)
    by_day = np.bincount(seconds // 86400, play(capped(clock, period_budget=100), clock, seconds))
    assert by_day.max() <= 100
    assert by_day[2:].min() >= 90


@pytest.mark.parametrize(("gap", "leaving"), [(1, 0), (86400, 0), (3600, 0.2)])
@pytest.mark.slow
def test_a_days_money_is_spent_when_episodes_span_days_or_are_never_closed(gap, leaving):
    spec, clock = brl.Spec(1, 2, 3, (0, 1), 1, action_max_costs=[0, 1]), Clock(MONDAY)
    agent = brl.Agent(spec, period="day", period_budget=60, timezone="Europe/Berlin", clock=clock)
    lengths = np.where(np.random.default_rng(0).random(400) < leaving, 1, 3)
    by_day = collections.Counter()
    for second, key in sorted((2160 * i + k * gap, i) for i in range(400) for k in range(lengths[i])):
        clock.now = MONDAY + timedelta(seconds=second)
        bought = agent.act(0, episode=key)
        agent.observe(bought, bought, 0, episode=key)
        by_day[second // 86400] += bought
    assert max(by_day.values()) <= 60
    assert np.mean([by_day[day] for day in range(3, 10)]) >= 55


def test_a_cohort_with_a_step_a_day_spends_its_total():
    spec, clock = brl.Spec(1, 2, 7, (0, 1), 1, action_max_costs=[0, 1]), Clock(MONDAY)
    caps = {"budget": 280, "until": MONDAY + timedelta(7), "period": "day", "period_budget": 60}
    agent = brl.Agent(spec, 100, **caps, timezone="Europe/Berlin", clock=clock)
    for day in range(7):
        clock.now = MONDAY + timedelta(day, hours=9)
        for key in range(100):
            bought = agent.act(0, episode=key)
            agent.observe(bought, bought, 0, episode=key)
    assert agent.spent[0] >= 270


def test_the_rest_of_the_run_gets_the_money_of_an_outage():
    seconds, clock = arrivals(np.where(np.isin(np.arange(240) // 24, [3, 4, 5]), 0, 20)), Clock(MONDAY)
    agent = capped(clock, period_budget=200, budget=1000, until=MONDAY + timedelta(10))
    by_day = np.bincount((seconds // 86400).astype(int), play(agent, clock, seconds))
    assert by_day.sum() >= 985
    assert by_day[6:] == pytest.approx(by_day[6:].mean(), rel=0.2)


@pytest.mark.parametrize("algorithm", learners("paced-q", "eps-greedy"))
@pytest.mark.slow
def test_other_learners_follow_a_calendar_too(algorithm):
    seconds, clock = arrivals(np.full(96, 50)), Clock(MONDAY)
    bought = play(capped(clock, period_budget=300, algorithm=algorithm), clock, seconds)
    last_day = seconds > 3 * 86400
    assert 255 <= bought[last_day].sum() <= 300
    assert bought[last_day & (seconds % 86400 > 43200)].sum() > 75


def test_an_agent_with_a_calendar_resumes_bit_for_bit(tmp_path, monkeypatch):
    monkeypatch.setattr("budgetrl.agent.stores._REPLAY", 0.05)
    # As in a crash, there is no last snapshot.
    monkeypatch.setattr("budgetrl.agent.stores.JournalStore.close", lambda store: store.journal.close())
    seconds, clock = arrivals(np.full(60, 12)), Clock(MONDAY)
    options = {"period_budget": 80, "budget": 190, "until": MONDAY + timedelta(hours=60)}
    options["feedback_window"] = timedelta(hours=3)
    expected = play(whole := capped(clock, **options), clock, seconds)
    agent, bought = capped(clock := Clock(MONDAY), **options, journal=tmp_path / "journal"), []
    for part in np.array_split(seconds, 7):
        bought.extend(play(agent, clock, part))
        agent.close()
        agent = brl.Agent.resume(tmp_path / "journal", clock=clock)
    assert bought == expected.tolist()
    assert agent.status() == whole.status()


def test_the_status_adds_up():
    clock, end = Clock(MONDAY), MONDAY + timedelta(4)
    agent = capped(clock, period_budget=150, budget=400, until=end)
    bought = play(agent, clock, seconds := np.arange(0, 2.5 * 86400, 180))
    agent.act(0, BUY, "pending")
    status, today = agent.status(), bought[seconds >= 2 * 86400]
    cost, period = status["costs"]["cost"], status["period"]
    assert (status["episodes"], status["reward"], status["pending"]) == (1201, bought.sum(), 1)
    assert (cost["spent"], cost["reserved"], cost["period"]["spent"]) == (bought.sum(), 1, today.sum())
    assert (period["start"], period["requests"]) == ("2030-01-09T00:00:00+01:00", 241)
    assert (status["forecast"], period["forecast"], cost["planned"]) == pytest.approx(
        (720, 240, 250), rel=0.05
    )
    assert cost["price"] == pytest.approx(1, rel=0.1)
    assert status["chosen"][1] == {"action": 1, "times": bought.sum() + 1}
    clock.now = datetime(2030, 1, 10, 12, tzinfo=UTC)
    assert agent.status()["costs"]["cost"]["period"]["spent"] == 0


def in_opening_hours(seconds, opens=9, closes=17, days=7):
    return ((seconds / 3600 - opens) % 24 < (closes - opens) % 24) & (seconds // 86400 % 7 < days)


def spent_by_day(spec, seconds, is_open, closed_mask, **caps):
    """Outside the opening hours, requests have the mask. If it is None, none come."""
    agent = brl.Agent(spec, **caps, timezone="Europe/Berlin", clock=(clock := Clock(MONDAY)))
    rng, by_day = np.random.default_rng(1), np.zeros(int(seconds[-1] // 86400) + 1)
    steps = 1 if spec.horizon == np.inf else spec.horizon
    for second, opened in zip(seconds.tolist(), is_open.tolist(), strict=True):
        clock.now = MONDAY + timedelta(seconds=second)
        for _ in range(steps if opened or closed_mask else 0):
            state = {"x": rng.random()} if isinstance(spec.states, brl.Features) else 0
            action = agent.act(state, None if opened else closed_mask)
            cost = [0, 1, 0.1][action]
            agent.observe(float(rng.random() < cost / 2), cost, state)
            by_day[int(second // 86400)] += cost
    return by_day


WITH_FEATURES = brl.Spec(brl.Features({"x": float}), 2, 1, (0, 1), 1, action_max_costs=[0, 1])
THREE_STEPS = brl.Spec(1, 2, 3, (0, 1), 1, action_max_costs=[0, 1])
THREE_STEPS_WITH_FEATURES = brl.Spec(brl.Features({"x": float}), 2, 3, (0, 1), 1, action_max_costs=[0, 1])
NO_END = brl.Spec(1, 2, np.inf, (0, 1), 1, action_max_costs=[0, 1])
EITHER_LEARNER = pytest.mark.parametrize(
    "spec", [SKIP_OR_BUY, pytest.param(WITH_FEATURES, marks=pytest.mark.slow)], ids=["listed", "features"]
)
CLOSED = pytest.mark.parametrize("closed_mask", [[True, False], None], ids=["no offer", "no traffic"])


@EITHER_LEARNER
@CLOSED
@pytest.mark.parametrize(("opens", "closes", "per_hour"), [(9, 17, 60), (22.5, 2.25, 120)])
@pytest.mark.slow
def test_a_days_money_is_spent_within_the_opening_hours(spec, closed_mask, opens, closes, per_hour):
    seconds = arrivals(np.full(4 * 24, per_hour))
    is_open = in_opening_hours(seconds, opens, closes)
    by_day = spent_by_day(spec, seconds, is_open, closed_mask, period="day", period_budget=300)
    assert by_day.max() <= 300
    assert by_day[2:].min() >= 285


@EITHER_LEARNER
@CLOSED
@pytest.mark.parametrize("days", [5, 7])
@pytest.mark.slow
def test_a_weeks_money_is_spent_within_the_opening_days_and_evenly_from_the_second(spec, closed_mask, days):
    seconds = arrivals(np.full(14 * 24, 25))
    is_open = in_opening_hours(seconds, days=days)
    by_day = spent_by_day(spec, seconds, is_open, closed_mask, period="week", period_budget=500)
    assert 450 <= by_day[:7].sum() <= 500
    assert 485 <= by_day[7:].sum() <= 500
    assert by_day[7 : 7 + days] == pytest.approx(500 / days, rel=0.3)


@CLOSED
@pytest.mark.parametrize("spec", [SKIP_OR_BUY, THREE_STEPS], ids=["one step", "three steps"])
@pytest.mark.slow
def test_a_total_is_spent_by_the_last_opening_hour(spec, closed_mask):
    seconds = arrivals(np.full(7 * 24, 60 // spec.horizon))
    is_open, end = in_opening_hours(seconds, days=5), MONDAY + timedelta(7)
    assert 1350 <= spent_by_day(spec, seconds, is_open, closed_mask, budget=1500, until=end).sum() <= 1500


@pytest.mark.parametrize(
    ("spec", "closed_mask", "per_hour"),
    [
        (brl.Spec(1, 3, 1, (0, 1), 1, action_max_costs=[0, 1, 0.1]), [True, False, True], 50),
        (THREE_STEPS, [True, False], 20),
        pytest.param(THREE_STEPS_WITH_FEATURES, [True, False], 20, marks=pytest.mark.slow),
        pytest.param(NO_END, [True, False], 60, marks=pytest.mark.slow),
    ],
    ids=["a cheap action stays", "three steps", "three steps with features", "no end"],
)
@pytest.mark.slow
def test_the_plan_expects_the_offers_of_the_hours_that_are_left(spec, closed_mask, per_hour):
    seconds = arrivals(np.full(4 * 24, per_hour))
    by_day = spent_by_day(
        spec, seconds, in_opening_hours(seconds), closed_mask, period="day", period_budget=300
    )
    assert by_day[2:].min() >= 285


def test_a_weekend_without_traffic_is_expected_again():
    traffic, seconds = Traffic({}), arrivals(np.full(8 * 24, 20))
    for time in (MONDAY.timestamp() + seconds[seconds // 86400 % 7 < 5]).tolist():
        traffic.add(time)
    assert traffic.forecast(time, BERLIN, 60).by(time + 7 * 86400) == pytest.approx(5 * 480, rel=0.1)


@pytest.mark.slow
def test_a_first_step_that_never_has_a_paid_action_is_no_closure():
    agent = brl.Agent(THREE_STEPS, period="day", period_budget=60, clock=(clock := Clock(MONDAY)))
    bought = np.zeros((4, 12))
    for day, batch, step, key in np.ndindex(4, 12, 3, 10):
        clock.now = datetime(2030, 1, 7 + day, 2 * batch, 20 * step, tzinfo=UTC)
        action = agent.act(0, [True, step > 0], key)
        agent.observe(action, action, 0, episode=key)
        bought[day, batch] += action
    assert bought[2:].sum() >= 114
    assert bought[2:, :6].sum() == pytest.approx(60, rel=0.25)


def test_an_agent_saved_during_a_closure_goes_on_alike(tmp_path):
    def actions(agent, seconds):
        for second, is_open in zip(seconds.tolist(), in_opening_hours(seconds).tolist(), strict=True):
            clock.now = MONDAY + timedelta(seconds=second)
            for _ in range(3):
                yield (action := agent.act(0, [True, is_open]))
                agent.observe(action, action, 0)

    before, after = np.array_split(arrivals(np.full(48, 5)), 2)
    agent = brl.Agent(THREE_STEPS, period="day", period_budget=50, clock=(clock := Clock(MONDAY)))
    list(actions(agent, before))
    agent.save(tmp_path / "saved")
    loaded = brl.Agent.load(tmp_path / "saved", clock=clock)
    assert list(actions(agent, after)) == list(actions(loaded, after))
    assert agent.status() == loaded.status()


def test_a_burst_of_nearly_all_the_episodes_does_not_make_the_policy_stingy():
    """At that rate a day would bring millions, but only 200 are to come."""
    clock = Clock(datetime(2030, 1, 7, tzinfo=UTC))
    spec = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1])
    agent = brl.Agent(spec, 200, budget=100, period="day", period_budget=100, clock=clock)
    for _ in range(150):
        bought = agent.act(0)
        agent.observe(bought, bought, None)
        clock.advance(seconds=0.1)
    assert agent.policy.probabilities()[0, 0, 1] == pytest.approx(0.5, abs=0.1)
