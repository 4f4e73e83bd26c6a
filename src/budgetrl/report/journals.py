"""An agent's journal as a page."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from budgetrl.live.replay import replayed
from budgetrl.live.status import status_of
from budgetrl.report import figures
from budgetrl.report.caps_held import Check, check, said
from budgetrl.report.figures import Series
from budgetrl.report.page import Opening, Section, fill
from budgetrl.report.page_data import of_a_policy
from budgetrl.report.policy_sections import policy_sections
from budgetrl.report.status_words import sentences, spending_table
from budgetrl.report.words import Result, number
from budgetrl.running.players import step_sample
from budgetrl.storage.archive import reading
from budgetrl.storage.atomic import write_bytes
from budgetrl.storage.journal_reader import JournalReader

if TYPE_CHECKING:
    from budgetrl.live.status import Spending, Status

_MOST_POINTS, _STRETCHES, _MOST_ACTIONS = 2000, 60, 20


def write_journal_page(path: Path, page: Path) -> None:
    with JournalReader(path) as journal:
        with reading(path, "journal"):
            readings = cast("list[Status]", list(journal.readings()))
        session = replayed(journal)[0]
    readings.append(status_of(session, session.now))
    policy = of_a_policy(
        session.deploying()(), step_sample(session.player.learner), session.task.spec.cost_names
    )
    write_bytes(page, render_journal(path.name, readings, policy).encode())


def render_journal(name: str, readings: Sequence["Status"], policy: Result) -> str:
    """`readings` are the agent's status over time, up to its last call. `policy` is from `page_data`."""
    last = readings[-1]
    sections = [
        Section("Spending", table=spending_table(last)),
        *policy_sections(policy),
        *_over_time(readings),
    ]
    checks = list(_checks(readings))
    held, table = said(checks)
    held = held if checks else "It has no hard cap on the run or on a period."
    return fill(Opening(f"The agent in {name}", [held, *sentences(last)], table), sections)


def _checks(readings: Sequence["Status"]) -> Iterator[Check]:
    costs = readings[-1]["costs"]
    periods = [
        list(group)
        for _, group in itertools.groupby(readings, lambda each: each["period"] and each["period"]["start"])
    ]
    for name, of_run in costs.items():
        of_cost = f" of {name}" * (len(costs) > 1)
        if of_run["budget"] is not None:
            yield check(f"the budget{of_cost}", *_allowed_and_spent(each["costs"][name] for each in readings))
        amounts = [_allowed_and_spent(each["costs"][name]["period"] for each in period) for period in periods]
        allowed, spent = max(amounts, key=lambda pair: pair[1] - pair[0])
        if allowed < math.inf:
            yield check(f"the fullest period's budget{of_cost}", allowed, spent)


def _allowed_and_spent(over_time: Iterable["Spending | None"]) -> tuple[float, float]:
    """A cap that is lowered below what is gone has not been passed, unless more money goes afterwards."""
    allowed = gone = spent = 0.0
    for each in over_time:
        if each is None:
            return math.inf, 0.0
        cap, spent = math.inf if each["budget"] is None else each["budget"], each["spent"]
        gone_before, gone = gone, spent + each["reserved"]
        if gone <= cap or gone > gone_before * (1 + 1e-9):
            allowed = cap
    return allowed, spent


def _over_time(readings: Sequence["Status"]) -> Iterator[Section]:
    shown = readings[:: -(len(readings) // _MOST_POINTS + 1)][::-1]
    times, names = [_on_the_wall(each["time"]) for each in shown], list(shown[-1]["costs"])

    def drawn(y: str, guides: Sequence[Series] = (), **columns: Sequence[float | None]) -> figures.Figure:
        series = [Series(name, times, values, style=i) for i, (name, values) in enumerate(columns.items())]
        return figures.lines(series, y, guides, x="time")

    for name in names:
        costs, of_cost = [each["costs"][name] for each in shown], f" of {name}" * (len(names) > 1)
        guides = [Series("plan", times, [each["planned"] for each in costs])]
        text = "The plan is an equal part of the budget for each request, by the forecast of that moment."
        yield Section(f"Spend{of_cost}", text, drawn(name, guides, spent=[each["spent"] for each in costs]))
        if costs[-1]["period"]:
            yield _by_period(readings, name, of_cost)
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
    changes = [
        b["time"] for a, b in itertools.pairwise(readings) if b["changes_noticed"] > a["changes_noticed"]
    ]
    if changes:
        yield Section("Changes noticed", table=[["noticed by"], *([each] for each in changes)])


def _by_period(readings: Sequence["Status"], name: str, of_cost: str) -> Section:
    last = {
        _on_the_wall(period["start"]): spending
        for each in readings
        if (period := each["period"]) and (spending := each["costs"][name]["period"])
    }
    spent = Series("spent", list(last), [each["spent"] + each["reserved"] for each in last.values()])
    cap = Series("cap", list(last), [each["budget"] for each in last.values()])
    text = "Actions that were pending at a period's end count at their worst case."
    return Section(f"Spend{of_cost} in each period", text, figures.bars(spent, "period", name, cap))


def _choices(readings: Sequence["Status"]) -> Section:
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
