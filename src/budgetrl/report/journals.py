"""An agent's journal as a page."""

import itertools
import math
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import cast

import numpy as np

from budgetrl.agent.events import read
from budgetrl.agent.replanning import deploying
from budgetrl.agent.starting import step_sample
from budgetrl.agent.status import Status, status_of
from budgetrl.agent.stores import replayed
from budgetrl.report import figures
from budgetrl.report.caps_held import Check, check, said
from budgetrl.report.figures import Series
from budgetrl.report.journal_history import MOST_KEPT, Adjustment, Events, Readings, Setting
from budgetrl.report.page import Opening, Section, fill
from budgetrl.report.page_data import of_a_policy
from budgetrl.report.policy_sections import policy_sections
from budgetrl.report.status_words import alerts, details, moment, spending_table
from budgetrl.report.words import number
from budgetrl.storage.archive import reading
from budgetrl.storage.atomic import write_bytes
from budgetrl.storage.journal_reader import JournalReader

_STRETCHES, _MOST_ACTIONS = 60, 20


def write_journal_page(path: Path, page: Path) -> None:
    with JournalReader(path) as journal:
        agent, _, last_event = replayed(journal)
        last, sample = status_of(agent, agent.account.now), step_sample(agent.learner)
        with reading(path, "journal"):
            earlier = cast(Iterator[Status], journal.readings())
            # A running agent may have gone on since it was replayed.
            earlier = itertools.takewhile(lambda each: _actions(each) <= _actions(last), earlier)
            readings = Readings(itertools.chain(earlier, [last]))
            events = Events(read(journal.events(0, last_event)), agent, readings.first, sample)
    sample = sample and sample._replace(spellings=events.spellings)
    policy = of_a_policy(deploying(agent)(), sample, agent.spec.cost_names)
    zone = agent.account.calendar.zone if agent.account.calendar else None
    sections = [
        Section("Spending", table=spending_table(last)),
        *_adjustments(events.adjustments, len(last["costs"]), zone),
        *policy_sections(policy),
        *_over_time(readings, events.adjustments),
    ]
    checks = list(_checks(readings))
    held, table = said(checks)
    held = held if checks else "It has no hard cap on the run or on a period."
    lead = " ".join([held, *alerts(last, readings.gone_at)])
    write_bytes(
        page, fill(Opening(f"The agent in {path.name}", [lead, *details(last)], table), sections).encode()
    )


def _actions(status: Status) -> int:
    return sum(each["times"] for each in status["chosen"])


def _checks(readings: Readings) -> Iterator[Check]:
    fullest = readings.fullest_period
    for name, of_run in readings.of_run.items():
        of_cost = f" of {name}" * (len(readings.of_run) > 1)
        for cap, use in (("the budget", of_run), ("the fullest period's budget", fullest.get(name))):
            if use and use.allowed < math.inf:
                yield check(cap + of_cost, use.allowed, use.spent)


def _adjustments(adjustments: Sequence[Adjustment], costs: int, zone: tzinfo | None) -> Iterator[Section]:
    def shown(setting: Setting, value: float | None) -> str:
        if value is not None and setting.name == "until":
            return moment(datetime.fromtimestamp(value, zone).isoformat())
        return "none" if value is None else number(value)

    rows = [
        [
            moment(time) if time else "not recorded",
            setting.name + f" of {setting.cost}" * bool(setting.cost and costs > 1),
            *(shown(setting, value) for value in values),
        ]
        for time, setting, *values in adjustments
    ]
    if rows:
        text = "The latest first." + f" Only {MOST_KEPT:,} are listed." * (len(rows) == MOST_KEPT)
        yield Section("Adjustments", text, table=[["when", "setting", "from", "to"], *rows[::-1]])


def _steps(
    name: str, adjustments: Sequence[Adjustment], setting: Setting, last: float | None, times: Sequence[str]
) -> Series:
    """A cap from the first of the `times` to the last. Each change has a point before it and one after."""
    start, end = (times[i] for i in (0, -1))
    changes = [each for each in adjustments if each.setting == setting]
    points = [
        (_on_the_wall(time), value)
        for time, _, *values in changes
        if time and _on_the_wall(time) >= start
        for value in values
    ]
    if len(adjustments) == MOST_KEPT and adjustments[0].time:  # Earlier ones have been dropped.
        start = max(start, _on_the_wall(adjustments[0].time))
    x, y = zip((start, points[0][1] if points else last), *points, (end, last), strict=True)
    return Series(name, x, y)


def _over_time(readings: Readings, adjustments: Sequence[Adjustment]) -> Iterator[Section]:
    shown = readings.sampled
    times, names = [_on_the_wall(each["time"]) for each in shown], list(shown[-1]["costs"])

    def drawn(y: str, guides: Sequence[Series] = (), **columns: Sequence[float | None]) -> figures.Figure:
        series = [Series(name, times, values, style=i) for i, (name, values) in enumerate(columns.items())]
        return figures.lines(series, y, guides, x="time")

    for name in names:
        costs, of_cost = [each["costs"][name] for each in shown], f" of {name}" * (len(names) > 1)
        guides = [
            Series("plan", times, [each["planned"] for each in costs]),
            _steps("budget", adjustments, Setting("budget", name), costs[-1]["budget"], times)._replace(
                style=1
            ),
        ]
        guides = [each for each in guides if any(value is not None for value in each.y)]
        text = "The plan is an equal part of the budget for each request, by the forecast of that moment."
        spent = drawn(name, guides, spent=[each["spent"] for each in costs])
        yield Section(f"Spend{of_cost}", text if guides else "", spent)
        if readings.periods:
            yield _by_period(readings.periods, adjustments, name, of_cost)
        if any(prices := [each["price"] for each in costs]):
            text = "The reward that one more unit would buy. A steady price means well-spread money."
            yield Section(f"Price{of_cost}", text, drawn("price", price=prices))
    text = "The total so far. A late reward counts when it is credited."
    yield Section("Reward", text, drawn("reward", reward=[each["reward"] for each in shown]))
    yield _choices(shown)
    expected = [None if each["forecast"] is None else each["episodes"] + each["forecast"] for each in shown]
    episodes: dict[str, Sequence[float | None]] = {
        "so far": [each["episodes"] for each in shown],
        "expected in all": expected,
    }
    yield Section("Episodes", "", drawn("episodes", (), **episodes))
    waiting = {"pending": [each["pending"] for each in shown], "expired": [each["expired"] for each in shown]}
    text = "Pending actions await their outcome. Expired ones never got one, and cost their worst case."
    yield Section("Pending actions", text, drawn("actions", (), **waiting))
    if changes := readings.changes_noticed:
        yield Section("Changes noticed", table=[["noticed by"], *([moment(each)] for each in changes)])


def _by_period(
    readings: Sequence[Status], adjustments: Sequence[Adjustment], name: str, of_cost: str
) -> Section:
    """`readings` are the last of each period."""
    periods = [
        (_on_the_wall(period["start"]), _on_the_wall(period["end"]), spending)
        for each in readings
        if (period := each["period"]) and (spending := each["costs"][name]["period"])
    ]
    starts, ends, amounts = zip(*periods, strict=True)
    spent = Series("spent", starts, [each["spent"] + each["reserved"] for each in amounts])
    cap = _steps("cap", adjustments, Setting("period_budget", name), amounts[-1]["budget"], starts + ends)
    text = "Actions that were pending at a period's end count at their worst case."
    text += f" Only the last {MOST_KEPT:,} periods are drawn." * (len(periods) == MOST_KEPT)
    return Section(f"Spend{of_cost} in each period", text, figures.bars(spent, ends, "period", name, cap))


def _choices(readings: Sequence[Status]) -> Section:
    """In stretches of about equally many actions."""
    labels = [str(each["action"]) for each in readings[-1]["chosen"]]
    totals = np.array([[each["times"] for each in reading["chosen"]] for reading in readings])
    so_far = totals.sum(axis=1)
    ends = np.unique(so_far.searchsorted(np.linspace(0, so_far[-1], _STRETCHES + 1)[1:]))
    counts = np.diff(totals[ends], axis=0, prepend=0)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    times = [_on_the_wall(readings[i]["time"]) for i in ends]
    kept = np.sort(np.argsort(-totals[-1], kind="stable")[:_MOST_ACTIONS])
    series = [Series(labels[a], times, shares[:, a].tolist(), style=i) for i, a in enumerate(kept)]
    if len(kept) < len(labels):
        series.append(
            Series("all others", times, (1 - shares[:, kept].sum(axis=1)).tolist(), style=len(kept))
        )
    rows = ([labels[a], number(totals[-1, a]), f"{shares[-1, a]:.0%}"] for a in kept)
    table = [["action", "times in all", f"share of the last {counts[-1].sum():,}"], *rows]
    return Section("What it is choosing", "Each action's share.", figures.shares(series, "time"), table)


def _on_the_wall(time: str) -> str:
    """In the agent's time zone, whatever the reader's is."""
    return datetime.fromisoformat(time).replace(tzinfo=None).isoformat(" ")
