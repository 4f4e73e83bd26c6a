"""A journal's figures over time, carried on to the end of the run by the forecast."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from budgetrl.agent.status import Status
from budgetrl.core.labels import as_label
from budgetrl.report import figures
from budgetrl.report.figures import Series
from budgetrl.report.journal_history import MOST_KEPT, Past, Setting, time_of
from budgetrl.report.page import Section
from budgetrl.report.status_words import ending, expected_spend, moment
from budgetrl.report.words import number, of_cost

_STRETCHES, _MOST_ACTIONS = 60, 20
_FURTHEST = 100 * 365 * 86400  # seconds


def _on_the_wall(past: Past, time: float) -> str:
    """In the agent's time zone, whatever the reader's is."""
    return f"{datetime.fromtimestamp(time, past.zone or UTC):%Y-%m-%d %H:%M:%S}"


def _steps(name: str, past: Past, setting: Setting, last: float | None, start: float, end: float) -> Series:
    """A cap over time. Each change has a point before it and one after."""
    changes = (each for each in past.adjustments if each.setting == setting and each.time >= start > 0)
    points = [(each.time, value) for each in changes for value in (each.before, each.after)]
    if len(past.adjustments) == MOST_KEPT:  # Earlier ones have been dropped.
        start = max(start, past.adjustments[0].time)
    times, caps = zip((start, points[0][1] if points else last), *points, (end, last), strict=True)
    return Series(name, [_on_the_wall(past, each) for each in times], caps, style=1)


def over_time(past: Past) -> Iterator[Section]:
    shown = past.sampled
    times = [_on_the_wall(past, time_of(each)) for each in shown]

    last, end = past.status, _end_of_the_run(past)
    ahead = [_on_the_wall(past, each) for each in (time_of(last), end)] if end else []

    def drawn(
        y: str,
        guides: Sequence[Series] = (),
        forecast: float | None = None,
        **columns: Sequence[float | None],
    ) -> figures.Figure:
        series = [Series(name, times, values, style=i) for i, (name, values) in enumerate(columns.items())]
        if ahead and forecast is not None:
            series.append(Series("forecast", ahead, [series[0].y[-1], forecast], style=len(series)))
        return figures.lines(series, y, guides, x="time")

    yield from _gain(past)
    for name in past.uses:
        costs, named = [each["costs"][name] for each in shown], of_cost(name, past.uses)
        budget = costs[-1]["budget"]
        guides = [
            Series(
                "plan", times + ahead[1:], [*(each["planned"] for each in costs), *[budget] * bool(ahead)]
            ),
            _steps("budget", past, Setting("budget", name), budget, past.start, end or past.end),
        ]
        guides = [each for each in guides if any(value is not None for value in each.y)]
        text = "The plan is an equal part of the budget for each request, by the forecast of that moment."
        text = text * bool(guides) + " The curve has an amendment from when it was made." * bool(
            past.amendments
        )
        text += " The time of the end assumes that requests keep coming as fast." * bool(
            end and not last["until"]
        )
        figure = drawn(name, guides, expected_spend(last, name), spent=[each["spent"] for each in costs])
        yield Section(f"Spend{named}", text, figure)
        yield from _by_period(past, name)
        if any(prices := [each["price"] for each in costs]):
            text = "The reward that one more unit would buy. A steady price means well-spread money."
            yield Section(f"Price{named}", text, drawn("price", price=prices))
    text = "The total so far. A late reward counts when it is credited."
    text += " The forecast goes on at the reward per episode of the last quarter of the run so far." * bool(
        ahead
    )
    yield Section(
        "Reward", text, drawn("reward", (), _expected_reward(past), reward=[each["reward"] for each in shown])
    )
    yield _choices(shown, times)
    expected = [None if each["forecast"] is None else each["episodes"] + each["forecast"] for each in shown]
    episodes: dict[str, Sequence[float | None]] = {"so far": [each["episodes"] for each in shown]}
    episodes["expected in all"] = expected
    yield Section("Episodes", "", drawn("episodes", (), expected[-1], **episodes))
    waiting = {"pending": [each["pending"] for each in shown], "expired": [each["expired"] for each in shown]}
    text = "Pending actions await their outcome. Expired ones never got one, and cost their worst case."
    if max(waiting["pending"]) > 1 or last["expired"]:
        yield Section("Pending actions", text, drawn("actions", (), None, **waiting))
    if changes := past.changes_noticed:
        yield Section("Changes noticed", table=[["noticed by"], *([moment(each)] for each in changes)])


def _end_of_the_run(past: Past) -> float | None:
    """If that is to come. With no calendar, requests are taken to go on at their rate so far."""
    last, first = past.status, past.sampled[0]
    if ending(last) or not last["forecast"]:
        return None
    if last["until"]:
        return datetime.fromisoformat(last["until"]).timestamp()
    if (played := last["episodes"] - first["episodes"]) <= 0 or past.end <= past.start:
        return None
    return past.end + min((past.end - past.start) * last["forecast"] / played, _FURTHEST)


def _expected_reward(past: Past) -> float | None:
    last = past.status
    earlier = [each for each in past.sampled if each["episodes"] <= 0.75 * last["episodes"]]
    if not (earlier and last["episodes"]) or last["reward"] is None or earlier[-1]["reward"] is None:
        return None
    rate = (last["reward"] - earlier[-1]["reward"]) / (last["episodes"] - earlier[-1]["episodes"])
    return last["reward"] + rate * (last["forecast"] or 0)


def _gain(past: Past) -> Iterator[Section]:
    if judged := past.judged():
        times = [_on_the_wall(past, time_of(each)) for each in judged]
        episodes = np.array([each["episodes"] for each in judged])
        low, high = np.array([each["gain"]["interval"] for each in judged]).T * episodes
        totals = np.array([each["gain"]["reward"] for each in judged]) * episodes
        series = Series(
            "gain so far", times, totals.tolist(), np.maximum(high - totals, totals - low).tolist()
        )
        text = (
            "The reward so far, less what the rule alone would have earned. The band is the 95% interval: "
            "a gain is proven where all of it is above 0."
        )
        yield Section("Gain over the rule", text, figures.lines([series], "reward", floor=-np.inf, x="time"))
    launches = [(each, launch) for each in past.sampled if (launch := each.get("launch"))]
    if launches and launches[-1][1]["max_loss"] is not None:
        times = [_on_the_wall(past, time_of(each)) for each, _ in launches]
        shares = np.array([launch["share"] for _, launch in launches])
        sides = (
            Series("the learner", times, shares.tolist()),
            Series("the rule", times, (1 - shares).tolist(), style=1),
        )
        text = "The learner's share of the episodes grows with its evidence, and is cut when it loses."
        yield Section("Who decides", text, figures.shares(sides, "time"))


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
