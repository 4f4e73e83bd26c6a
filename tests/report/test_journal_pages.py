"""A journal's page, and the status that it opens with."""

import contextlib
import re
import shutil
import sqlite3
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest
from helpers import ROOT, Clock
from pages import LABEL, figure_of, opened, rows_of, table_under, text_of, visible_rules

import budgetrl as brl
from budgetrl.cli import main

START = datetime(2030, 1, 7, tzinfo=UTC)


def journal_page(folder, requests, *, mask=lambda request: None, adjust=None, start=START, **caps):
    """A request comes every 15 minutes, and action 1 earns and costs 1. `adjust` goes by the request."""
    spec, clock = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(start)
    with brl.Agent(spec, **caps, clock=clock, journal=folder / "agent.sqlite") as agent:
        for request in range(requests):
            agent.adjust(**(adjust or {}).get(request, {}))
            with contextlib.suppress(brl.BudgetExhausted):
                bought = agent.act(0, mask(request))
                agent.observe(bought, bought, None)
            clock.advance(minutes=15)
    assert main(["report", str(folder / "agent.sqlite")]) == 0
    return folder / "agent.sqlite.html"


def must_buy(request):
    return [False, True]


def buys_until(last):
    return lambda request: [request >= last, request < last]


FORTNIGHT, PAST = START + timedelta(14), datetime(2020, 1, 6, tzinfo=UTC)


OPENINGS = {
    "refused": (
        {"requests": 140, "mask": must_buy, "budget": 90, "until": FORTNIGHT},
        "It refused 50 of 140 requests",
        "Expect it to spend no more.",
    ),
    "refused with no calendar": (
        {"requests": 140, "mask": must_buy, "budget": 90, "episodes": 200},
        "It refused 50 of 140 requests",
        "0 of 90 is left for about 110 more episodes.",
    ),
    "gone early": (
        {"requests": 96, "mask": buys_until(90), "budget": 90, "until": START + timedelta(8)},
        "7 days before the end",
        "Expect it to spend no more.",
    ),
    "daily cap too small": (
        {"requests": 150, "budget": 1000, "until": FORTNIGHT, "period": "day", "period_budget": 20},
        "The cap on each day is too low to spend the budget: it allows at most 280 in all, which leaves 720",
        "Expect it to spend about 280 in all.",
    ),
    "ended": (
        {"requests": 100, "mask": buys_until(30), "budget": 200, "until": START + timedelta(1)},
        "The run ended at 2030-01-08 00:00 (UTC), with 170 of 200 left.",
        "96 episodes",
    ),
    "ended since its last call": (
        {"requests": 50, "mask": buys_until(30), "start": PAST, "budget": 200, "until": PAST + timedelta(1)},
        "The run ended at 2020-01-07 00:00 (UTC), with 170 of 200 left.",
        "50 episodes",
    ),
    "all episodes played": (
        {"requests": 50, "mask": buys_until(30), "budget": 200, "episodes": 50},
        "The run ended after its 50 planned episodes, with 170 of 200 left.",
        "50 episodes",
    ),
}


@pytest.mark.parametrize(("run", "alert", "detail"), OPENINGS.values(), ids=OPENINGS)
def test_a_journal_opens_with_what_its_owner_must_not_miss(tmp_path, capsys, run, alert, detail):
    lead, rest = text_of(journal_page(tmp_path, **run)).split("</strong>", 1)
    assert alert in lead
    assert detail in rest
    assert main(["status", str(tmp_path / "agent.sqlite")]) == 0
    printed = capsys.readouterr().out
    assert alert in printed
    assert detail in printed


@pytest.mark.parametrize(("budget", "expected"), [(150, 150), (5000, 384)])
def test_a_sound_run_raises_no_alarm_and_foretells_its_spend(tmp_path, budget, expected):
    """Four days have 384 requests, and each is worth buying."""
    opening = text_of(journal_page(tmp_path, 200, budget=budget, until=START + timedelta(4)))
    assert "<strong>Every cap held.</strong>" in opening
    assert float(re.search(r"spend about (\d+) in all", opening)[1]) == pytest.approx(expected, rel=0.07)


@pytest.mark.parametrize(("adjust", "is_gone"), [({}, True), ({150: {"budget": 500}}, False)])
def test_an_ended_run_says_when_its_money_went_unless_more_came(tmp_path, adjust, is_gone):
    page = journal_page(
        tmp_path, 290, mask=buys_until(90), adjust=adjust, budget=90, until=START + timedelta(3)
    )
    assert bool(re.search("was gone by 2030-01-0(7 2[23]|8 00)", text_of(page))) == is_gone
    assert ("gone" in text_of(page)) == is_gone


@pytest.mark.parametrize(("cost_afterwards", "verdict"), [(0, "Every cap held"), (1, "Not every cap held")])
def test_lowering_a_cap_below_what_was_spent_is_no_breach(tmp_path, cost_afterwards, verdict):
    spec, clock = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(START)
    journal = tmp_path / "agent.sqlite"
    with brl.Agent(spec, period="day", period_budget=10, clock=clock, journal=journal) as agent:
        for _ in range(8):
            agent.act(0, mask=[False, True])
            agent.observe(1, 1, None)
        agent.adjust(period_budget=2)
        assert agent.act(0) == 0
        with contextlib.suppress(brl.InputError):
            agent.observe(0, cost_afterwards, None)
    assert main(["report", str(journal)]) == 0
    assert verdict in (tmp_path / "agent.sqlite.html").read_text()


def two_days(folder, afterwards):
    """Each day, five visitors buy for 1 under a cap of 8. The last of the first day is still pending."""
    spec, clock = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(START)
    caps = {"budget": 20, "until": FORTNIGHT, "period": "day", "period_budget": 8}
    with brl.Agent(spec, **caps, clock=clock, journal=folder / "agent.sqlite") as agent:
        for visit in range(10):
            clock.now = START + timedelta(visit // 5, hours=visit)
            agent.act(0, [False, True], f"visitor {visit}")
            if visit != 4:
                agent.observe(None if visit < 2 else 1, 1, None, episode=f"visitor {visit}")
        with contextlib.suppress(brl.InputError):
            afterwards(agent)
    assert main(["report", str(folder / "agent.sqlite")]) == 0
    return folder / "agent.sqlite.html"


def amending(*costs):
    return lambda agent: [agent.amend("visitor 0", cost=cost) for cost in costs]


LATER = {
    "amended down": (amending(0.5), 4.5, "Every cap held."),
    "a slip that was amended": (amending(20_000, 2), 6, "Every cap held."),
    "amended past the day's cap": (
        amending(6),
        10,
        "Not every cap held: see the budget of the tightest period.",
    ),
    "amended past the budget": (amending(16), 20, "period. The budget has been passed: 24 of 20 is spent."),
    "a late cost above its bound": (
        lambda agent: agent.observe(0, 5, None, episode="visitor 4"),
        9,
        "Not every cap held: see the budget of the tightest period.",
    ),
    "erased": (lambda agent: [agent.erase(f"visitor {visit}") for visit in (0, 4)], 5, "Every cap held."),
}


@pytest.mark.parametrize(("afterwards", "first_day", "verdict"), LATER.values(), ids=LATER)
def test_what_comes_after_a_period_counts_in_that_period(tmp_path, afterwards, first_day, verdict):
    page = two_days(tmp_path, afterwards)
    assert verdict in text_of(page)
    assert figure_of(page, "Spend in each period")["data"][0]["y"] == [first_day, 5]
    assert "visitor" not in page.read_text()


def test_a_page_lists_amendments_and_says_that_rewards_were_unknown(tmp_path):
    page = two_days(tmp_path, lambda agent: agent.amend("visitor 1", reward=0.5, cost=3))
    assert rows_of(page, "Amendments") == [
        ["2030-01-08 09:00 (UTC)", "2030-01-07 01:00 (UTC)", "cost", "1", "3"],
        ["2030-01-08 09:00 (UTC)", "2030-01-07 01:00 (UTC)", "reward", "unknown", "0.5"],
    ]
    assert re.search(
        r"which earned 7\.5\..*The reward of 2 steps was reported as unknown", text_of(page), re.S
    )


def test_what_a_restore_charges_to_earlier_periods_is_no_breach(tmp_path):
    journal_page(tmp_path, 50, mask=buys_until(6), period="day", period_budget=8)
    journal = tmp_path / "agent.sqlite"
    assert main(["backup", str(journal), str(tmp_path / "backup")]) == 0
    brl.Agent.restore(tmp_path / "backup", journal, spent=20, period_spent=1, clock=Clock(FORTNIGHT)).close()
    assert main(["report", str(journal)]) == 0
    assert "Every cap held" in text_of(tmp_path / "agent.sqlite.html")


@pytest.mark.slow
def test_a_lowered_cap_is_listed_with_its_time_and_drawn_as_a_step(browser, tmp_path):
    adjust = {2 * 96 + 50: {"period_budget": 20}, 300: {"budget": 150, "until": START + timedelta(5)}}
    caps = {"budget": 300, "until": START + timedelta(6), "period": "day", "period_budget": 50}
    page = opened(browser, journal_page(tmp_path, 320, adjust=adjust, **caps))
    assert table_under(page, "Adjustments") == [
        ["2030-01-10 03:00 (UTC)", "until", "2030-01-13 00:00 (UTC)", "2030-01-12 00:00 (UTC)"],
        ["2030-01-10 03:00 (UTC)", "budget", "300", "150"],
        ["2030-01-09 12:30 (UTC)", "period_budget", "50", "20"],
    ]
    cap = page.eval_on_selector("[aria-label='Spend in each period']", "p => [p.data[1].x, p.data[1].y]")
    assert [time[5:16] for time in cap[0]] == ["01-07 00:00", "01-09 12:30", "01-09 12:30", "01-11 00:00"]
    assert cap[1] == [50, 50, 20, 20]


@pytest.mark.slow
def test_a_journals_page_draws_each_day_and_each_action(browser, tmp_path):
    spec, clock = brl.Spec(1, [LABEL, "<i>mend</i>"], 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(START)
    caps = {"budget": 200, "until": START + timedelta(4), "period": "day", "period_budget": 60}
    by_day = [0] * 4
    with brl.Agent(spec, **caps, clock=clock, journal=tmp_path / "<b>.sqlite") as agent:
        for request in range(4 * 144):
            by_day[request // 144] += (bought := agent.act(0) != LABEL)
            agent.observe(bought, bought, None)
            clock.advance(minutes=10)
        assert main(["report", str(tmp_path / "<b>.sqlite")]) == 0
    page = opened(browser, tmp_path / "<b>.sqlite.html")
    assert (
        page.evaluate("document.querySelector('[aria-label=\"Spend in each period\"]').data[0].y") == by_day
    )
    # The money is gone, and the policy still spends as the run did: 200 on 576 requests.
    assert "<i>mend</i> at 34." in visible_rules(page)[0][-1]
    assert {LABEL, "<i>mend</i>"} <= set(page.locator("svg text").all_text_contents())


@pytest.mark.slow
def test_a_call_with_a_wrong_clock_does_not_stretch_the_figures(browser, tmp_path):
    spec, clock = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(START)
    with brl.Agent(spec, period="day", period_budget=9, clock=clock, journal=tmp_path / "a.sqlite") as agent:
        for minutes in [60] * 30 + [10**6, -(10**6)] + [60] * 10:
            clock.advance(minutes=minutes)
            agent.observe(bought := agent.act(0), bought, None)
    assert main(["report", str(tmp_path / "a.sqlite")]) == 0
    page = opened(browser, tmp_path / "a.sqlite.html")
    starts, times = (
        page.eval_on_selector(f"[aria-label='{heading}']", "plot => plot.data[0].x")
        for heading in ("Spend in each period", "Reward")
    )
    assert starts == ["2030-01-07 00:00:00", "2030-01-08 00:00:00"]
    assert (times, times[-1]) == (sorted(times), "2030-01-08 16:00:00")


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved", sorted(ROOT.glob("tests/saved/*/journal.sqlite")), ids=lambda p: p.parent.name
)
def test_a_releases_journal_gets_its_page(tmp_path, saved):
    assert main(["report", shutil.copy(saved, tmp_path)]) == 0
    assert "As of " in text_of(tmp_path / "journal.sqlite.html")


def test_an_adjustment_is_listed_even_if_its_release_recorded_no_time(tmp_path):
    assert main(["report", shutil.copy(ROOT / "tests/saved/v1/journal.sqlite", tmp_path)]) == 0
    assert rows_of(tmp_path / "journal.sqlite.html", "Adjustments") == [
        ["not recorded", "budget", "10", "20"]
    ]


@pytest.mark.slow
def test_the_memory_for_a_journals_page_does_not_grow_with_its_length(tmp_path):
    """The journal is lengthened by repeating its readings."""
    journal_page(tmp_path, 100, budget=100, until=FORTNIGHT)
    peaks = []
    for length in (1200, 4000):
        with contextlib.closing(sqlite3.connect(tmp_path / "agent.sqlite")) as journal, journal:
            readings = journal.execute("SELECT body FROM readings").fetchall()
            journal.executemany(
                "INSERT INTO readings (body) VALUES (?)", readings * (length // len(readings))
            )
        tracemalloc.start()
        assert main(["report", str(tmp_path / "agent.sqlite")]) == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2e6
