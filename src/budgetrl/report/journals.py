"""An agent's journal as a page."""

import itertools
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import numpy as np

from budgetrl.accounting.account_table import EARNED, REFUSALS, REQUESTS
from budgetrl.accounting.calendars import as_text
from budgetrl.agent.replanning import deploying
from budgetrl.agent.starting import step_sample
from budgetrl.agent.state import AgentState
from budgetrl.agent.status import Status, status_of
from budgetrl.agent.stores import replayed
from budgetrl.core.labels import as_label
from budgetrl.core.spec import Spec
from budgetrl.core.spec_change import SpecChange
from budgetrl.report import figures
from budgetrl.report.caps_held import Check, check, said
from budgetrl.report.figures import Series
from budgetrl.report.journal_history import MOST_KEPT, Past, Setting, time_of
from budgetrl.report.page import Opening, Section, fill, policy_sections
from budgetrl.report.policy_views import of_a_policy
from budgetrl.report.status_words import alerts, details, moment, spending_table
from budgetrl.report.words import counted, number, of_cost
from budgetrl.storage.archive import reading
from budgetrl.storage.atomic import write_bytes
from budgetrl.storage.journal_reader import JournalReader

_STRETCHES, _MOST_ACTIONS, _MOST_ACCOUNTS = 60, 20, 100


def write_journal_page(path: Path, page: Path) -> None:
    with JournalReader(path) as journal:
        agent, _, last_event = replayed(journal)
        last, sample = status_of(agent, agent.treasury.now), step_sample(agent.learner)
        with reading(path, "journal"):
            earlier = cast(Iterator[Status], journal.readings(last_event))
            past = Past(
                agent, itertools.chain(earlier, [last]), agent.read(journal.events(0, last_event)), sample
            )
    sample = sample and sample._replace(spellings=past.spellings)
    sections = [
        Section("Spending", table=spending_table(last)),
        *_accounts(agent),
        *_adjustments(past),
        *_spec_changes(past, agent.specs),
        *_account_adjustments(past),
        *_amendments(past),
        *policy_sections(of_a_policy(deploying(agent)(), sample, agent.spec.cost_names)),
        *_over_time(past),
    ]
    held, table = said([*_checks(past), *_account_checks(agent)])
    held = held if table else "It has no hard cap on the run or on a period."
    lines = [" ".join([held, *alerts(last, past.gone_at)]), *details(last)]
    if past.unknown_rewards:
        lines.append(
            f"The reward of {counted(past.unknown_rewards, 'step')} was reported as unknown. "
            "It is in the total only if a credit or an amendment has supplied it."
        )
    write_bytes(page, fill(Opening(f"The agent in {path.name}", lines, table), sections).encode())


def _checks(past: Past) -> Iterator[Check]:
    for name, uses in past.uses.items():
        periods = (use for period, use in uses.items() if period)
        fullest = max(periods, key=lambda each: each.spent - each.allowed, default=None)
        for cap, use in (("the budget", uses[None]), ("the fullest period's budget", fullest)):
            if use and use.allowed < math.inf:
                yield check(cap + of_cost(name, past.uses), use.allowed, use.spent)


def _account_checks(agent: AgentState) -> Iterator[Check]:
    """For each cost, the account that has used most of its total."""
    names, costs, ledgers = list(agent.accounts.rows), agent.spec.cost_names, agent.accounts.ledgers[:, 0]
    for cost, (budget, spent) in zip(costs, ledgers[:, :2].T, strict=True):
        if np.isfinite(budget).any():
            k = int(np.where(np.isfinite(budget), spent / budget.clip(1e-100), -1).argmax())
            yield check(
                f"the budget{of_cost(cost, costs)} of the fullest account, {names[k]!r}", budget[k], spent[k]
            )


def _accounts(agent: AgentState) -> Iterator[Section]:
    if not (names := list(agent.accounts.rows)):
        return
    costs, ledgers, records = (
        agent.spec.cost_names,
        agent.accounts.ledgers[:, 0],
        agent.accounts.table.records,
    )
    parts = ledgers[:, 1] / ledgers[:, 1].sum(axis=0).clip(1e-100)
    rows = [["account", "requests", "refused", "reward"]]
    rows[0] += [word + of_cost(cost, costs) for cost in costs for word in ("spending", "budget")]
    for k in np.argsort(-parts.sum(axis=1), kind="stable")[:_MOST_ACCOUNTS]:
        figures = *records[k, [REQUESTS, REFUSALS, EARNED]], *ledgers[k, [1, 0]].T.ravel()
        rows.append([names[k], *(number(each) if each < math.inf else "none" for each in figures)])
    some = f" Only {_MOST_ACCOUNTS} of {len(names):,} are listed." * (len(names) > _MOST_ACCOUNTS)
    yield Section("Accounts", f"Those that have spent most come first.{some}", table=rows)


def _account_adjustments(past: Past) -> Iterator[Section]:
    rows = [
        [
            _moment(past, each.time),
            each.account,
            cost,
            *("none" if cap is None else number(cap) for cap in caps),
        ]
        for each in reversed(past.account_adjustments)
        for cost, *caps in zip(past.uses, each.budget, each.period_budget, strict=True)
    ]
    if rows:
        text = "The latest first." + f" Only {MOST_KEPT:,} are listed." * (
            len(past.account_adjustments) == MOST_KEPT
        )
        header = ["when", "account", "of", "budget", "period_budget"]
        yield Section("Accounts that were opened or changed", text, table=[header, *rows])


def _moment(past: Past, time: float) -> str:
    return moment(as_text(time, past.zone)) if time else "not recorded"


def _on_the_wall(past: Past, time: float) -> str:
    """In the agent's time zone, whatever the reader's is."""
    return f"{datetime.fromtimestamp(time, past.zone or UTC):%Y-%m-%d %H:%M:%S}"


def _latest_first(heading: str, header: list[str], rows: list[list[str]], kept: int) -> Iterator[Section]:
    if rows:
        text = "The latest first." + f" Only {MOST_KEPT:,} are listed." * (kept == MOST_KEPT)
        yield Section(heading, text, table=[[*header, "from", "to"], *rows[::-1]])


def _adjustments(past: Past) -> Iterator[Section]:
    def shown(name: str, value: float | None) -> str:
        return "none" if value is None else _moment(past, value) if name == "until" else number(value)

    rows = [
        [_moment(past, time), name + (cost and of_cost(cost, past.uses)), shown(name, old), shown(name, new)]
        for time, (name, cost), old, new in past.adjustments
    ]
    return _latest_first("Adjustments", ["when", "setting"], rows, len(past.adjustments))


def _spec_changes(past: Past, specs: Sequence[Spec]) -> Iterator[Section]:
    latest_first = zip(past.spec_changes[::-1], specs[-2::-1], specs[::-1], strict=False)
    if rows := [[_moment(past, time), SpecChange(old, new).in_words()] for time, old, new in latest_first]:
        yield Section("Changes of the spec", "The latest first.", table=[["when", "what"], *rows])


def _amendments(past: Past) -> Iterator[Section]:
    rows = [
        [_moment(past, each.time), _moment(past, each.acted_at), name]
        + ["unknown" if amount is None else number(amount) for amount in (old, new)]
        for each in past.amendments
        for name, old, new in zip(
            ["reward", *past.uses], [each.old_reward, *each.old_cost], [each.reward, *each.cost], strict=True
        )
        if old != new
    ]
    return _latest_first("Amendments", ["when", "of the action at", "amount"], rows, len(past.amendments))


def _steps(name: str, past: Past, setting: Setting, last: float | None, start: float, end: float) -> Series:
    """A cap over time. Each change has a point before it and one after."""
    changes = (each for each in past.adjustments if each.setting == setting and each.time >= start > 0)
    points = [(each.time, value) for each in changes for value in (each.before, each.after)]
    if len(past.adjustments) == MOST_KEPT:  # Earlier ones have been dropped.
        start = max(start, past.adjustments[0].time)
    times, caps = zip((start, points[0][1] if points else last), *points, (end, last), strict=True)
    return Series(name, [_on_the_wall(past, each) for each in times], caps, style=1)


def _over_time(past: Past) -> Iterator[Section]:
    shown = past.sampled
    times = [_on_the_wall(past, time_of(each)) for each in shown]

    def drawn(y: str, guides: Sequence[Series] = (), **columns: Sequence[float | None]) -> figures.Figure:
        series = [Series(name, times, values, style=i) for i, (name, values) in enumerate(columns.items())]
        return figures.lines(series, y, guides, x="time")

    for name in past.uses:
        costs, named = [each["costs"][name] for each in shown], of_cost(name, past.uses)
        guides = [
            Series("plan", times, [each["planned"] for each in costs]),
            _steps("budget", past, Setting("budget", name), costs[-1]["budget"], past.start, past.end),
        ]
        guides = [each for each in guides if any(value is not None for value in each.y)]
        text = "The plan is an equal part of the budget for each request, by the forecast of that moment."
        text = text * bool(guides) + " The curve has an amendment from when it was made." * bool(
            past.amendments
        )
        yield Section(f"Spend{named}", text, drawn(name, guides, spent=[each["spent"] for each in costs]))
        yield from _by_period(past, name)
        if any(prices := [each["price"] for each in costs]):
            text = "The reward that one more unit would buy. A steady price means well-spread money."
            yield Section(f"Price{named}", text, drawn("price", price=prices))
    text = "The total so far. A late reward counts when it is credited."
    yield Section("Reward", text, drawn("reward", reward=[each["reward"] for each in shown]))
    yield _choices(shown, times)
    expected = [None if each["forecast"] is None else each["episodes"] + each["forecast"] for each in shown]
    episodes: dict[str, Sequence[float | None]] = {"so far": [each["episodes"] for each in shown]}
    episodes["expected in all"] = expected
    yield Section("Episodes", "", drawn("episodes", (), **episodes))
    waiting = {"pending": [each["pending"] for each in shown], "expired": [each["expired"] for each in shown]}
    text = "Pending actions await their outcome. Expired ones never got one, and cost their worst case."
    yield Section("Pending actions", text, drawn("actions", (), **waiting))
    if changes := past.changes_noticed:
        yield Section("Changes noticed", table=[["noticed by"], *([moment(each)] for each in changes)])


def _by_period(past: Past, name: str) -> Iterator[Section]:
    uses = past.uses[name]
    periods = sorted(each for each in uses if each and past.start <= each[1] and each[0] <= past.end)
    if not (periods := periods[-MOST_KEPT:]):
        return
    starts, ends = ([_on_the_wall(past, each[i]) for each in periods] for i in (0, 1))
    spent = Series("spent", starts, [uses[each].gone for each in periods])
    cap = _steps(
        "cap", past, Setting("period_budget", name), uses[periods[-1]].cap, periods[0][0], periods[-1][1]
    )
    text = "An action counts in the period in which it was taken, and at its worst case while it is pending."
    text += f" Only the last {MOST_KEPT:,} periods are drawn." * (len(periods) == MOST_KEPT)
    figure = figures.bars(spent, ends, "period", name, cap)
    yield Section(f"Spend{of_cost(name, past.uses)} in each period", text, figure)


def _choices(readings: Sequence[Status], times: Sequence[str]) -> Section:
    """In stretches of about equally many actions."""
    chosen = [{str(as_label(each["action"])): each["times"] for each in one["chosen"]} for one in readings]
    labels = list(dict.fromkeys(label for each in reversed(chosen) for label in each))
    # A reading lacks the actions that have been retired, and the candidates that are seldom chosen.
    totals = np.maximum.accumulate([[each.get(label, 0) for label in labels] for each in chosen])
    so_far = totals.sum(axis=1)
    ends = np.unique(so_far.searchsorted(np.linspace(0, so_far[-1], _STRETCHES + 1)[1:]))
    counts = np.diff(totals[ends], axis=0, prepend=0)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    times = [times[i] for i in ends]
    kept = np.sort(np.argsort(-totals[-1], kind="stable")[:_MOST_ACTIONS])
    series = [Series(labels[a], times, shares[:, a].tolist(), style=i) for i, a in enumerate(kept)]
    if len(kept) < len(labels):
        series.append(
            Series("all others", times, (1 - shares[:, kept].sum(axis=1)).tolist(), style=len(kept))
        )
    rows = ([labels[a], number(totals[-1, a]), f"{shares[-1, a]:.0%}"] for a in kept)
    table = [["action", "times in all", f"share of the last {counts[-1].sum():,}"], *rows]
    return Section("What it is choosing", "Each action's share.", figures.shares(series, "time"), table)
